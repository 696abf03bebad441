"""Modes: what the model is told to do, and which tools it may run meanwhile."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

from surefoot.core import Context, Deny, Entry, Pause, ToolResult
from surefoot.core.context import ToolContext
from surefoot.core.errors import require
from surefoot.core.messages import Message, ToolCall
from surefoot.core.model import Request, ToolSpec
from surefoot.core.tools import Tool
from surefoot.harness.memory import FileMemory
from surefoot.harness.todo import Todo
from surefoot.harness.views import HasStore, offset, replay, store_of
from surefoot.harness.workspace.commands import can_change_nothing, must_change_nothing

SWITCH = "set_mode"


@dataclass(frozen=True, slots=True)
class Mode:
    """The model is told `instructions` when the mode begins.

    In a `read_only` mode only read-only, todo and memory tools run, and those named in `allow`.
    Commands run too if they have a sandbox, which is then read-only.
    The model cannot leave such a mode without approval.
    """

    name: str
    instructions: str = ""
    _: KW_ONLY
    read_only: bool = False
    allow: Sequence[str] = ()

    def __post_init__(self) -> None:
        require(isinstance(self.name, str) and self.name.strip(), "A mode needs a name.")
        require(not isinstance(self.allow, str), "allow takes a list of tool names.")
        require(self.read_only or not self.allow, "allow makes exceptions to read_only=True: set that too.")
        object.__setattr__(self, "allow", tuple(self.allow))


_PLAN = Mode(
    "plan",
    f"Change nothing: only read-only tools run. Look, then give a plan. To carry it out, call {SWITCH}.",
    read_only=True,
)


class ModeState:
    def __init__(self) -> None:
        self.name: str | None = None
        self.told: str | None = None
        self.notice = ""
        self.is_read_only = False

    def apply(self, entry: Entry) -> None:
        if entry.kind == "mode.set":
            self.name = entry.data["mode"]
        elif entry.kind == "mode.told":
            self.told, self.notice = entry.data["mode"], entry.data["notice"]
            self.is_read_only = entry.data["read_only"]


class Modes:
    """`execute` and `plan`, or the given modes. A conversation begins in `default`, or else in the first."""

    def __init__(self, *modes: Mode, default: str | None = None) -> None:
        require(all(isinstance(mode, Mode) for mode in modes), 'Pass each mode as Mode("name", ...).')
        modes = modes or (Mode("execute"), _PLAN)
        self._modes = {mode.name: mode for mode in modes}
        require(len(self._modes) == len(modes), "Two modes have the same name. Rename one.")
        self._default = self._known(modes[0].name if default is None else default)

    @property
    def names(self) -> list[str]:
        return list(self._modes)

    @cached_property
    def tools(self) -> list[Tool]:
        schema = {
            "type": "object",
            "properties": {"mode": {"type": "string", "enum": self.names}},
            "required": ["mode"],
            "additionalProperties": False,
        }
        spec = ToolSpec(SWITCH, "Switch mode, when the user asks or a plan is ready.", schema)
        return [Tool(self._switch, spec=spec, idempotent=True)]

    async def mode(self, agent: HasStore, session: str) -> str:
        """The name of a conversation's mode."""
        return (await replay(agent, session, ModeState)).name or self._default

    async def set_mode(self, agent: HasStore, session: str, mode: str) -> None:
        """Set the mode before, during or between runs, from any process. It binds the next tool call."""
        await store_of(agent, session).post(session, Entry("mode.set", {"mode": self._known(mode)}))

    def prepare(self, context: Context, request: Request) -> Request:
        mode, told = self._current(context), context.view(ModeState).told
        is_plain = mode.name == self._default and not (mode.instructions or mode.read_only)
        if mode.name == told or (told is None and is_plain):
            return request
        history, shown = context.messages, request.messages
        end = len(history) + offset(history, shown)
        notice = f"The mode is now {mode.name}. {mode.instructions}".strip()
        context.record("mode.told", {"mode": mode.name, "notice": notice, "read_only": mode.read_only})
        context.send(Message.harness(notice))
        return replace(request, messages=[*shown[:end], context.messages[-1], *shown[end:]])

    def gate(self, context: Context, call: ToolCall) -> Deny | Pause | None:
        # A batch is judged before it runs, so it answers to every mode that it may switch to.
        batch = context.messages[-1].calls
        wanted = [other.arguments.get("mode") for other in batch if other.name == SWITCH]
        modes = [self._current(context), *(mode for mode in self._modes.values() if mode.name in wanted)]
        if call.name != SWITCH:
            return next(filter(None, (_refusal(mode, context.tools[call.name]) for mode in modes)), None)
        target = call.arguments["mode"]
        left = next((mode for mode in modes if mode.read_only and mode.name != target), None)
        # Unlike a tool's own need for approval, a pause yields to no rule.
        return Pause(f"Leave {left.name} mode for {target}.") if left else None

    async def wrap_tool(
        self, context: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Catches a mode that was set after the batch was judged, while its earlier calls ran."""
        tool = context.tools.get(call.name)
        if not tool or tool.read_only or call.name == SWITCH:
            return await proceed(call)
        posted = [e.data["mode"] for e in await context.store.inbox(context.session) if e.kind == "mode.set"]
        mode = self._named(posted[-1]) if posted else self._current(context)
        if refusal := _refusal(mode, tool):
            content = f"Denied: {refusal.reason}"
            return ToolResult(call_id=call.id, name=call.name, content=content, error="Denied")
        is_bound = mode.read_only and call.name not in mode.allow
        token = must_change_nothing.set(is_bound or must_change_nothing.get())
        try:
            return await proceed(call)
        finally:
            must_change_nothing.reset(token)

    async def _switch(self, context: ToolContext, mode: str) -> str:
        context.record("mode.set", {"mode": mode})
        return f"Switched to {mode}."

    def _current(self, context: Context) -> Mode:
        return self._named(context.view(ModeState).name or self._default)

    def _named(self, name: str) -> Mode:
        # A mode that another configuration stored may have forbidden writing.
        return self._modes.get(name) or Mode(name, read_only=True)

    def _known(self, name: str) -> str:
        require(name in self.names, f"There is no mode {name!r}. The modes are: {', '.join(self.names)}.")
        return name


def _refusal(mode: Mode, tool: Tool) -> Deny | None:
    if not mode.read_only or tool.read_only or tool.name in mode.allow:
        return None
    if _keeps_notes(tool) or can_change_nothing(tool):
        return None
    return Deny(f"{tool.name} cannot run in {mode.name} mode. Call {SWITCH} on its own to leave that mode.")


def _keeps_notes(tool: Tool) -> bool:
    # By owner, as any tool might be named "todo".
    return isinstance(getattr(tool.function, "__self__", None), Todo | FileMemory)
