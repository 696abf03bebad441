from surefoot.models.openai_chat.model import OpenAIChat

__all__ = ["OpenAIChat"]
