from surefoot.models.anthropic.model import Anthropic

__all__ = ["Anthropic"]
