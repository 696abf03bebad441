"""Models: the providers' APIs, and the embedded one."""

from surefoot.core.model import complete
from surefoot.models.anthropic import Anthropic
from surefoot.models.local import Local
from surefoot.models.names import resolve_model
from surefoot.models.ollama import Ollama
from surefoot.models.openai_chat import OpenAIChat
from surefoot.models.openai_responses import OpenAIResponses

__all__ = ["Anthropic", "Local", "Ollama", "OpenAIChat", "OpenAIResponses", "complete", "resolve_model"]
