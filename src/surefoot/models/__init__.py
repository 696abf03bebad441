"""Models: the providers' APIs, and the embedded one."""

from surefoot.core.model import complete
from surefoot.models.local import Local
from surefoot.models.names import resolve_model
from surefoot.models.openai_chat import OpenAIChat

__all__ = ["Local", "OpenAIChat", "complete", "resolve_model"]
