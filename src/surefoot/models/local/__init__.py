"""The embedded llama.cpp model.

`model`, `engine` and `source` run in the caller's process and import nothing from the `local` extra until
they draw a progress bar. The other modules run in the worker process.
"""

from surefoot.models.local.model import Local

__all__ = ["Local"]
