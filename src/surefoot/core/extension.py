"""The Extension protocol: the one way to change how a run goes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from surefoot.core.context import Context
from surefoot.core.errors import ModelError, SurefootError, require
from surefoot.core.messages import ToolCall, ToolResult
from surefoot.core.model import Model, Request, Response
from surefoot.core.result import HelpRequest, Result, Status

T = TypeVar("T")
Either: TypeAlias = T | Awaitable[T]


@dataclass(frozen=True, slots=True)
class Approve:
    """Give the approval that a tool asks for, on the caller's behalf. A `Pause` still pauses."""


@dataclass(frozen=True, slots=True)
class Pause:
    """Ask the caller before this call runs."""

    reason: str = ""


@dataclass(frozen=True, slots=True)
class Deny:
    """Refuse this call. The model is told the reason."""

    reason: str = ""


@dataclass(frozen=True, slots=True)
class Unfounded(Deny):
    """Refuse a call for its arguments, and not for what it would do."""


@dataclass(frozen=True, slots=True)
class Caveat:
    """Let the other gates decide, and add this to the reason if the caller is asked."""

    reason: str


@dataclass(frozen=True, slots=True)
class Continue:
    """Call the model again, after telling it `message` if there is one."""

    message: str = ""


@dataclass(frozen=True, slots=True)
class Stop:
    """End the run with this text. A queued message is answered first, if a step is left for that."""

    text: str
    _: KW_ONLY
    status: Status = Status.ANSWERED
    help: HelpRequest | None = None
    error: SurefootError | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.text, str), "Stop takes the text that the run ends with.")
        require(
            self.status in (Status.ANSWERED, Status.PARTIAL, Status.NEEDS_HELP),
            "Stop ends a run as answered, partial or needs_help. To wait for the caller, pause in gate().",
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """A model call and what came of it: a `response` with its calls' `results`, or an `error`.

    `is_answer` says that the run would end with this reply: it has no calls, and no extension further
    in has objected. An error that no extension answers with `Continue` or `Stop` is raised.
    """

    response: Response | None = None
    results: Sequence[ToolResult] = ()
    error: ModelError | None = None
    is_answer: bool = False


class Extension(Protocol):
    """Any object with some of these methods, sync or async. Subclassing is optional.

    It may also have `tools` (a list, or a method from the context to a list), `extensions` (parts that
    follow it in the list), and `__aenter__` with `__aexit__`. The first extension is the outermost,
    unless an `extension_order` says otherwise: a lower number goes further out, and the default is 0.
    In a `tools` method, `context.tools` holds the tools of the agent and of the extensions before it,
    or of all the others if it has `tools_last = True`.
    One instance serves many runs at once, so run state belongs in the log: see `Context.record`.
    """

    def prepare(self, context: Context, request: Request, /) -> Either[Request]:
        """Change the request. The log stays as it is."""
        return request

    def gate(self, context: Context, call: ToolCall, /) -> Either[Approve | Pause | Deny | None]:
        """Judge a call before any of its batch runs. `None` allows it. Deny beats pause beats allow."""
        return None

    def wrap_model(self, context: Context, model: Model, /) -> Model:
        """Put a model around the model, once per run. This one cannot be async."""
        return model

    async def wrap_tool(
        self, context: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]], /
    ) -> ToolResult:
        return await proceed(call)

    async def wrap_run(
        self, context: Context, proceed: Callable[[], Awaitable[Result | None]], /
    ) -> Result | None:
        """Wrap a run, or one `agent.step()`, which gives `None` while there is more to do."""
        return await proceed()

    def after_step(self, context: Context, step: Step, /) -> Either[Continue | Stop | None]:
        """Judge a step, innermost extension first. Stop beats continue."""
        return None


HOOKS = tuple(name for name in vars(Extension) if not name.startswith("_"))


# Values of `extension_order`. In an agent's own list, `innermost = True` stands for the last.
OUTERMOST, INNERMOST = -100, 100


def in_order(extensions: Sequence[Any]) -> list[Any]:
    """The extensions and their parts, the outermost first."""
    return [extension for _, extension in sorted(_numbered(extensions, None), key=lambda pair: pair[0])]


def _numbered(extensions: Sequence[Any], owners_order: int | None) -> Iterator[tuple[int, Any]]:
    for extension in sorted(extensions, key=_is_innermost):
        require(
            not isinstance(extension, type)
            and any(hasattr(extension, name) for name in (*HOOKS, "tools", "extensions", "__aenter__")),
            f"{extension!r} is not an extension: pass an instance with tools or any of {', '.join(HOOKS)}.",
        )
        order = getattr(extension, "extension_order", None)
        if type(order) is not int:
            order = owners_order
        if order is None:
            order = INNERMOST if _is_innermost(extension) else 0
        yield order, extension
        yield from _numbered(getattr(extension, "extensions", ()), order)


def _is_innermost(extension: object) -> bool:
    return getattr(extension, "innermost", False) is True


def hooks(extensions: Sequence[Any], name: str) -> list[Callable[..., Any]]:
    """The methods of this name, without the defaults that do nothing."""
    methods = [getattr(extension, name, None) for extension in extensions]
    return [m for m in methods if m and getattr(m, "__func__", None) is not getattr(Extension, name)]


async def settle(value: Either[T]) -> T:
    """The value of a hook that may be sync or async."""
    return await value if hasattr(value, "__await__") else value
