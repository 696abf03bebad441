"""Models: the providers' APIs, and the embedded one."""

from typing import TYPE_CHECKING

from surefoot.core import lazy
from surefoot.core.model import complete
from surefoot.models.providers import resolve_model

if TYPE_CHECKING:
    from surefoot.models.anthropic import Anthropic
    from surefoot.models.bedrock import Bedrock
    from surefoot.models.local import Local
    from surefoot.models.ollama import Ollama
    from surefoot.models.openai_chat import OpenAIChat
    from surefoot.models.openai_responses import OpenAIResponses
    from surefoot.models.vertex import Vertex
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        anthropic="Anthropic",
        bedrock="Bedrock",
        local="Local",
        ollama="Ollama",
        openai_chat="OpenAIChat",
        openai_responses="OpenAIResponses",
        vertex="Vertex",
    )

__all__ = [
    "Anthropic",
    "Bedrock",
    "Local",
    "Ollama",
    "OpenAIChat",
    "OpenAIResponses",
    "Vertex",
    "complete",
    "resolve_model",
]
