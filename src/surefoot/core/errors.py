"""The errors that reach a caller. Each message names the cause and, where there is one, the remedy."""

from __future__ import annotations

import errno
import importlib
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any


class SurefootError(Exception):
    """The base of every error that Surefoot raises."""

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """`dict(error)` has its type, message and plain fields, which is how JSON encoders find them."""
        yield from (("type", type(self).__name__), ("message", str(self)))
        for name, value in vars(self).items():
            is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
            if not name.startswith("_") and (isinstance(value, str | int | float | None) or is_texts):
                yield name, value

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take keyword arguments, which the default would lose between processes.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class ConfigurationError(SurefootError, ValueError):
    """Surefoot was set up or called wrongly."""


class MissingRequirement(ConfigurationError):
    """The call is right, but this machine lacks something for it, such as a key or an extra."""


class ModelError(SurefootError):
    """A model call failed.

    `retryable` says whether the same request could succeed later. `interrupted` is set by a retry
    policy that had to give up because deltas had gone out; a caller that can retract them may redo the call.
    """

    retryable = False
    interrupted = False

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        retryable: bool | None = None,
    ) -> None:
        super().__init__(message)
        if retryable is not None:
            self.retryable = retryable
        self.status = status
        self.retry_after = retry_after


class AuthenticationError(ModelError):
    """The key is wrong or lacks permission."""


class NoCreditError(ModelError):
    """The account has run out of credit or quota."""


class BadRequestError(ModelError):
    """The provider refuses this request, and would refuse it again."""


class ContextLengthError(BadRequestError):
    """The request does not fit the model's context window."""


class ToolCallingUnsupported(BadRequestError):
    """The request offers native tools to a model that has none."""


class ProviderRateLimitError(ModelError):
    """The provider asks for fewer requests. `retry_after` is its advice, in seconds."""

    retryable = True


class ServerError(ModelError):
    """The provider failed, or sent something that is not a reply."""

    retryable = True


class ModelConnectionError(ModelError):
    """The server could not be reached, or the connection broke before the reply ended."""

    retryable = True


class ModelTimeoutError(ModelError):
    """The model took too long."""

    retryable = True


class PolicyError(SurefootError):
    """One of the caller's own policies rejected a model call."""


class StoreError(SurefootError):
    """The conversation could not be read or written."""


class ConflictError(StoreError):
    """Another writer appended to the conversation first."""


class RunIncomplete(SurefootError):
    """A run ended without a full answer."""


class OutputError(RunIncomplete):
    """The model's answer never fitted the output type."""


class UnsupportedAnswer(RunIncomplete):
    """The conversation does not back the answer. `unsupported` has each claim, value or missing call."""

    def __init__(self, message: str, *, unsupported: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.unsupported = list(unsupported)


def names_of(error: BaseException | type[BaseException]) -> list[str]:
    """The names of an error's class and its telling bases, and then of its code, such as "ENOSPC"."""
    kind = error if isinstance(error, type) else type(error)
    names = [kind.__name__, *(base.__name__ for base in kind.__mro__[1:] if base not in Exception.__mro__)]
    if isinstance(error, OSError) and isinstance(error.errno, int) and error.errno in errno.errorcode:
        names.append(errno.errorcode[error.errno])
    return names


def require(condition: object, message: str) -> None:
    """Fail on bad configuration."""
    if not condition:
        raise ConfigurationError(message)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingRequirement(
            f"This needs Surefoot's '{extra}' extra ({error}). Install Surefoot again with it: "
            f'pip install ".[{extra}]" in its checkout, or pip install "surefoot[{extra}] @ git+URL".'
        ) from error
