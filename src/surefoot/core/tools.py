"""Tools: plain functions with a schema and a few flags."""

from __future__ import annotations

import copy
import inspect
import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, overload

from surefoot.core import signature
from surefoot.core.errors import ConfigurationError, require
from surefoot.core.model import ToolSpec
from surefoot.core.options import require_count, require_flag, require_seconds
from surefoot.core.threads import in_thread

FEW_TOOLS = 3  # So few are always listed, whatever their size.
_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


def _require_timeout(value: object) -> None:
    if value != math.inf:
        require_seconds("timeout", value)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolOptions:
    """How an agent runs its tools.

    Read-only calls of a batch run together, `concurrency` at a time; `parallel` extends that to all calls.
    `hide_errors` shows the model an exception's type but not its message.
    Past `max_listed` tools, the model is shown those that fit the task and searches for the rest.
    `None` goes by the model, and `False` always lists all.
    """

    timeout: float = 120.0
    concurrency: int = 8
    parallel: bool = False
    hide_errors: bool = False
    max_result_length: int = 20_000
    max_listed: int | Literal[False] | None = None

    def __post_init__(self) -> None:
        _require_timeout(self.timeout)
        require_count("concurrency", self.concurrency)
        require_flag("parallel", self.parallel)
        require_flag("hide_errors", self.hide_errors)
        require_count("max_result_length", self.max_result_length, least=500)
        if self.max_listed is not None and self.max_listed is not False:
            require_count("max_listed", self.max_listed, least=FEW_TOOLS)


class FromTheRun:
    """The base of `ToolContext`. The run fills a parameter of this type, and the model never sees it."""


class Tool:
    """A function that a model may call. `tool` makes one from a function's signature.

    Given a `spec`, arguments are checked against its schema and passed as keywords. Without a
    function, the run ends with `needs_results` and the caller runs the call.
    """

    def __init__(
        self,
        function: Callable[..., Any] | None = None,
        *,
        spec: ToolSpec | None = None,
        name: str | None = None,
        description: str | None = None,
        approval: bool | Callable[..., Any] = False,
        read_only: bool = False,
        idempotent: bool = False,
        timeout: float | None = None,
        preview: Callable[..., str] | None = None,
        polls: bool = False,
        requires: Sequence[str | Callable[..., Any]] = (),
    ) -> None:
        require(
            callable(function) or (function is None and spec is not None),
            f"A tool is a function or a ToolSpec, not {type(function).__name__}. "
            "A Workspace, an MCPServer and the like go in extensions=. For an Agent, pass its as_tool().",
        )
        require(
            isinstance(approval, bool) or callable(approval),
            "approval must be True or False, or a function of the tool's arguments.",
        )
        require_flag("read_only", read_only)
        require_flag("idempotent", idempotent)
        require_flag("polls", polls)
        if timeout is not None:
            _require_timeout(timeout)
        require(preview is None or callable(preview), "preview takes a function of the tool's arguments.")
        self.function = function
        self.preview = preview
        self.approval = approval
        self.read_only = read_only
        self.idempotent = idempotent
        self.timeout = timeout
        self.polls = polls
        self.requires = tool_names("requires", requires)

        arguments = signature.parameters(function) if function else []
        self._contexts = [item.name for item in arguments if signature.is_annotated_as(item, FromTheRun)]
        if spec is not None:
            self._validate = signature.foreign_validator(spec.name, spec.parameters)
        else:
            assert function is not None
            own_name, (summary, details) = signature.function_name(function), signature.describe(function)
            arguments = [item for item in arguments if item.name not in self._contexts]
            schema, self._validate = signature.typed_schema(own_name, arguments, details)
            spec = ToolSpec(own_name, summary, schema)
        self.spec = ToolSpec(name or spec.name, description or spec.description, spec.parameters)
        require(
            re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name),
            f"Providers refuse the tool name {self.name!r}. "
            "Give it one of up to 64 letters, digits, _ and - with tool(function, name=...).",
        )
        self._defaults = {item.name: item.default for item in arguments if item.default is not item.empty}
        wanted = _names_in(approval) if callable(approval) else None
        for asked in wanted or ():
            known = [*self.spec.parameters.get("properties", ()), *self._contexts]
            require(
                asked in known,
                f"The approval function of {self.name} takes {asked!r}, which is not among its arguments: "
                f"{', '.join(known) or 'none'}. Name its parameters after those.",
            )

    @property
    def name(self) -> str:
        return self.spec.name

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function directly, as if it had not been decorated."""
        require(self.function, f"Tool {self.name!r} has no function to call.")
        return self.function(*args, **kwargs)  # type: ignore[misc]

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """Bind a decorated method to its object."""
        function = self.function
        if instance is None or not inspect.isfunction(function):
            return self
        if function.__code__.co_varnames[:1] != ("self",) and not hasattr(function, "__wrapped__"):
            return self
        bound = copy.copy(self)
        bound.function = function.__get__(instance, owner)
        if inspect.isfunction(self.preview) and self.preview.__code__.co_varnames[:1] == ("self",):
            bound.preview = self.preview.__get__(instance, owner)
        return bound


def tool_names(option: str, tools: Sequence[str | Callable[..., Any]]) -> tuple[str, ...]:
    require(
        isinstance(tools, list | tuple) and all(isinstance(one, str) or callable(one) for one in tools),
        f'{option} takes a list of tools or their names, as in {option}=["verify"].',
    )
    return tuple(
        one if isinstance(one, str) else one.name if isinstance(one, Tool) else signature.function_name(one)
        for one in tools
    )


def check_arguments(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """The keywords to call the tool's function with. Raises `InvalidArguments`."""
    # A copy, so that a function that changes its arguments does not change the history.
    is_flat = _IMMUTABLE.issuperset(map(type, arguments.values()))
    return tool._validate(dict(arguments) if is_flat else copy.deepcopy(arguments))


def _names_in(predicate: Callable[..., Any]) -> list[str] | None:
    """The arguments that a function asks for by name, or `None` if it takes all."""
    found = inspect.signature(predicate).parameters.values()
    if any(item.kind is item.VAR_KEYWORD for item in found):
        return None
    return [item.name for item in found if item.default is item.empty]


async def needs_approval(tool: Tool, arguments: dict[str, Any], context: FromTheRun) -> bool:
    """Only a plain `False` from the tool's function lets a call through unasked."""
    if not callable(predicate := tool.approval):
        return predicate
    values = tool._defaults | check_arguments(tool, arguments) | dict.fromkeys(tool._contexts, context)
    names, wanted = _names_in(predicate), inspect.signature(predicate).parameters
    if names is not None:
        values = dict.fromkeys(names) | {name: value for name, value in values.items() if name in wanted}
    try:
        verdict = predicate(**values)
        return (await verdict if inspect.isawaitable(verdict) else verdict) is not False
    except Exception:
        logging.getLogger("surefoot.tools").warning(
            "The approval function of %s failed", tool.name, exc_info=True
        )
        return True


async def invoke(tool: Tool, keywords: dict[str, Any], context: FromTheRun) -> Any:
    function = tool.function
    assert function is not None
    keywords = keywords | dict.fromkeys(tool._contexts, context)
    if signature.is_async(function):
        return await function(**keywords)
    value = await in_thread(lambda: _gathered(function(**keywords)))
    if inspect.isasyncgen(value):
        return [item async for item in value]
    return await value if inspect.isawaitable(value) else value


def _gathered(value: Any) -> Any:
    """A generator's body runs as it is read, which must happen off the event loop and within the timeout."""
    return list(value) if inspect.isgenerator(value) else value


async def preview_of(tool: Tool, arguments: dict[str, Any]) -> str:
    """What the call would do, for whoever has to approve it."""
    if (preview := tool.preview) is None:
        return ""
    text = await in_thread(lambda: preview(**check_arguments(tool, arguments)))
    return str(await text if inspect.isawaitable(text) else text)


ToolLike: TypeAlias = Tool | ToolSpec | Callable[..., Any]


@overload
def tool(
    function: Callable[..., Any] | ToolSpec,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool | Callable[..., Any] = False,
    read_only: bool = False,
    idempotent: bool = False,
    timeout: float | None = None,
    preview: Callable[..., str] | None = None,
    polls: bool = False,
    requires: Sequence[str | Callable[..., Any]] = (),
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool | Callable[..., Any] = False,
    read_only: bool = False,
    idempotent: bool = False,
    timeout: float | None = None,
    preview: Callable[..., str] | None = None,
    polls: bool = False,
    requires: Sequence[str | Callable[..., Any]] = (),
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool from a typed function, sync or async, or from a `ToolSpec` that the caller runs itself.

    `approval` pauses the run until the caller agrees. It may be a function that takes some of the tool's
    arguments by name, and returns whether to ask. `read_only` calls run concurrently. After a
    crash, only `read_only` and `idempotent` calls run again. `timeout` is in seconds.
    `preview` gets the arguments and says what the call would do, for the approval request. If it
    raises, the call fails with that error and nobody is asked.
    `polls` marks a tool for waiting, whose calls may give the same result any number of times.
    `requires` names tools that must have succeeded in the conversation before this one may run.
    """
    if function is None:
        return lambda decorated: tool(decorated, **options)
    if isinstance(function, ToolSpec):
        return Tool(spec=function, **options)
    require(
        not isinstance(function, Tool), f"{function!r} is a tool already: set its options where it is made."
    )
    return Tool(function, **options)


def toolbox(tools: Iterable[ToolLike]) -> dict[str, Tool]:
    """Index tools by name."""
    box: dict[str, Tool] = {}
    for item in tools:
        made = item if isinstance(item, Tool) else tool(item)
        if (name := made.spec.name) in box:
            raise ConfigurationError(
                f"Two tools are named {name!r}. Rename one with tool(function, name=...)."
            )
        box[name] = made
    return box
