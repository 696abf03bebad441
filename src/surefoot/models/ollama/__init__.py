from surefoot.models.ollama.model import Ollama

__all__ = ["Ollama"]
