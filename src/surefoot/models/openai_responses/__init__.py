from surefoot.models.openai_responses.model import OpenAIResponses

__all__ = ["OpenAIResponses"]
