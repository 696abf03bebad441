"""The agent loop: ask the model, run its calls, judge the step. All state comes from the log."""

from __future__ import annotations

import functools
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from surefoot.core import records
from surefoot.core.batch import BatchRunner, waiting
from surefoot.core.context import Context, RunState, charge_for, state_of
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ModelError, PolicyError, RunIncomplete, StoreError, SurefootError, require
from surefoot.core.events import Intervention, Retraction, StepStarted, TextDelta
from surefoot.core.extension import Continue, Step, Stop, hooks, settle
from surefoot.core.messages import Message, ToolCall, new_id
from surefoot.core.model import ModelEvent, Profile, Request, Response, Settings, complete, load
from surefoot.core.recording import Recorder, dump_failure
from surefoot.core.result import HelpRequest, Result, Status
from surefoot.core.store import Entry
from surefoot.core.tools import Tool, ToolOptions, toolbox

MAX_FAILURES_IN_A_ROW = 12  # Failed calls are not steps, so they need a bound of their own.


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    instructions: str
    settings: Settings
    tools: Mapping[str, Tool]
    tool_options: ToolOptions
    extensions: Sequence[Any]
    record_raw: bool


class Loop:
    def __init__(self, setup: Setup, state: RunState) -> None:
        self._setup = setup
        self._state = state
        self._log = state.conversation
        self._context = Context(state)
        self._batches = BatchRunner(state, setup.extensions, setup.tool_options)
        self._prepare = hooks(setup.extensions, "prepare")
        self._after_step = hooks(setup.extensions, "after_step")[::-1]
        self._tool_sources = [
            source if callable(source) else toolbox(source).values()
            for extension in sorted(setup.extensions, key=lambda e: getattr(e, "tools_last", False) is True)
            if (source := getattr(extension, "tools", None))
        ]
        self._shown = 0  # Characters of the current reply that went out as deltas.
        self._shown_answer: str | None = None
        self._recorder = Recorder(self._log, lambda: (state.instructions, state.tools))
        if setup.record_raw:
            state.recorder, state.model = self._recorder, self._recorder.watch(state.model)
        for wrap in reversed(hooks(setup.extensions, "wrap_model")):
            state.model = wrap(self._context, state.model)

    async def run(self, *, until: Callable[[], bool]) -> Result | None:
        """Take steps until there is a result, or `until` says so after one."""

        async def advance() -> Result | None:
            while (result := await self._step()) is None and not until():
                pass
            return result

        proceed: Callable[[], Awaitable[Result | None]] = advance
        for wrap in reversed(hooks(self._setup.extensions, "wrap_run")):
            proceed = functools.partial(wrap, self._context, proceed)
        try:
            result = await proceed()
        except (ModelError, PolicyError) as error:
            self._log.add("failure", {"error": dump_failure(error)})
            await self._log.flush()
            raise
        except Exception as error:
            if not isinstance(error, StoreError) and self._log.turn.ending is None:
                with suppress(StoreError):  # It must not hide what ended the run.
                    await self._log.store_alone(Entry("failure", {"error": dump_failure(error)}))
            raise
        if result and result.error and self._log.turn.ending is None:
            self._log.add("failure", {"error": dump_failure(result.error), "text": result.text})
        await self._log.flush()
        if result and result.status not in (Status.NEEDS_APPROVAL, Status.NEEDS_RESULTS):
            self._show(result.text)
        return result

    async def _step(self) -> Result | None:
        log, turn = self._log, self._log.turn
        if turn.ending is None and turn.step is None:
            await self._ask_model()
        if step := turn.step:
            if step.pending:
                await log.take_inbox()  # A change of mode must reach the gates.
                await self._gather_tools()
                if paused := await self._batches.run(step):
                    return paused
            await self._conclude(
                Step(response=step.response, results=step.ordered_results, is_answer=not step.calls)
            )
        return None if turn.ending is None else result_in(self._context)

    async def _ask_model(self) -> None:
        """Add a reply to the log, unless the run ends first."""
        if self._log.turn.steps >= self._state.max_steps:
            return self._end(self._out_of_steps())
        await self._log.flush()
        await load(self._state.model)
        for attempt in range(1, MAX_FAILURES_IN_A_ROW + 1):
            try:
                return await self._call_model(await self._request())
            except ModelError as error:
                verdict = await self._judge(Step(error=error))
                if isinstance(verdict, Stop):
                    return self._end(verdict)
                if verdict is None or attempt == MAX_FAILURES_IN_A_ROW:
                    raise

    async def _request(self) -> Request:
        await self._log.take_inbox()
        await self._gather_tools()
        settings = self._setup.settings
        if self._log.turn.called_tools and settings.tool_choice not in (None, "auto", "none"):
            # A forced choice would never let the model answer.
            settings = replace(settings, tool_choice=None)
        request = Request(
            messages=self._context.messages,
            tools=tuple(tool.spec for tool in self._state.tools.values()),
            instructions=self._setup.instructions,
            settings=settings,
        )
        for prepare in self._prepare:
            request = await settle(prepare(self._context, request))
            require(isinstance(request, Request), f"{prepare.__qualname__}() must return the request.")
        self._state.instructions = request.instructions
        await self._log.flush()
        return request

    async def _call_model(self, request: Request) -> None:
        self._shown, self._shown_answer = 0, None
        self._state.emit(StepStarted(self._log.turn.steps + 1))
        interventions: list[Intervention] = []

        def forward(event: ModelEvent) -> None:
            if isinstance(event, TextDelta):
                self._shown += len(event.text)
            elif isinstance(event, Retraction):
                self._shown -= event.length
            elif isinstance(event, Intervention):
                interventions.append(event)
            self._state.emit(event)

        began = time.monotonic()
        try:
            with self._recorder.step() as record:
                response = await complete(self._state.model, request, on_event=forward)
        except Exception as error:
            self._retract()
            for intervention in interventions:
                self._log.add("intervention", asdict(intervention))
            if isinstance(error, PolicyError) and (paid := getattr(error, "response", None)):
                self._log.add_charges([charge_for(paid, self._state.model.profile)])
            if isinstance(error, SurefootError | AssertionError):  # The latter is a test that fails.
                raise
            raise _as_model_error(error, self._state.model.profile.name) from error
        if self._shown == len(response.text):
            self._shown_answer = response.text
        record(response)
        log_reply(self._log, response, self._state.model.profile, seconds=time.monotonic() - began)
        await self._log.flush()

    async def _conclude(self, step: Step) -> None:
        assert step.response
        if not self._state.tools:
            await self._gather_tools()
        verdict = await self._judge(step)
        if isinstance(verdict, Stop):
            if self._log.turn.steps >= self._state.max_steps or not await self._has_new_message():
                return self._end(verdict)
        elif step.is_answer and verdict:
            self._retract()
        elif step.is_answer:
            await self._log.take_inbox()
            if not self._log.owes_reply:
                return self._end(Stop(step.response.text))
        self._log.add("step", {})

    async def _has_new_message(self) -> bool:
        before = len(self._log.messages)
        await self._log.take_inbox()
        return len(self._log.messages) > before

    async def _judge(self, step: Step) -> Continue | Stop | None:
        verdicts: list[Continue] = []
        for after_step in self._after_step:
            verdict = await settle(after_step(self._context, step))
            if isinstance(verdict, Stop):
                return verdict
            if verdict is not None:
                require(
                    isinstance(verdict, Continue),
                    f"after_step() returned {verdict!r}. Return Continue(), Stop() or None.",
                )
                verdicts.append(verdict)
                step = replace(step, is_answer=False)
        if message := "\n\n".join(verdict.message for verdict in verdicts if verdict.message):
            self._log.add_message(Message.harness(message))
        return verdicts[0] if verdicts else None

    async def _gather_tools(self) -> None:
        tools: list[Any] = list(self._setup.tools.values())
        for source in self._tool_sources:
            if callable(source):
                self._state.tools = toolbox(tools)  # It may need to know which names are taken.
            tools += await settle(source(self._context)) if callable(source) else source
        self._state.tools = toolbox(tools)

    def _out_of_steps(self) -> Stop:
        notice = f"The run reached its limit of {self._state.max_steps} steps, so this answer is partial."
        said = next((m.text for m in reversed(self._context.turn) if m.role == "assistant" and m.text), "")
        error = RunIncomplete(f"{notice} Raise max_steps, or send another prompt to go on.")
        return Stop(f"{said}\n\n{notice}".strip(), status=Status.PARTIAL, error=error)

    def _end(self, stop: Stop) -> None:
        self._log.add(
            "end",
            {
                "status": str(stop.status),
                "text": stop.text,
                "help": stop.help and asdict(stop.help),
                "error": stop.error and records.dump_error(stop.error),
            },
        )

    def _retract(self) -> None:
        if self._shown:
            self._state.emit(Retraction(self._shown))
        self._shown, self._shown_answer = 0, None

    def _show(self, text: str) -> None:
        """Make the streamed text of the last step equal the result's, wherever that came from."""
        if text != self._shown_answer:
            self._retract()
            self._state.emit(TextDelta(text))


def result_in(context: Context) -> Result | None:
    """How the log says that the run stopped, or `None` if it is under way. A failed run raises its error."""
    turn = state_of(context).conversation.turn
    if ending := turn.ending:
        return context.result(
            Status(ending["status"]),
            ending["text"],
            help=ending["help"] and HelpRequest(**ending["help"]),
            error=ending["error"] and records.load_error(ending["error"]),
        )
    if turn.failure:
        error = records.load_error(turn.failure["error"])
        if "text" not in turn.failure:
            raise error
        return context.result(Status.PARTIAL, turn.failure["text"], error=error)
    return waiting(context)


def log_reply(log: Conversation, response: Response, profile: Profile, *, seconds: float | None) -> None:
    reply = records.dump_response(_with_unique_ids(response, log.call_ids))
    reply["model"] = response.model or profile.name
    if response.usage and not response.message.origin:
        reply["provider"] = profile.provider
    if seconds is not None:
        reply["seconds"] = round(seconds, 3)
    log.add("reply", reply)


def _as_model_error(error: Exception, model: str) -> ModelError:
    """The message is stored, so it leaves out the other error's text, which may hold a key."""
    typed = ModelError(f"The call to {model} failed with {type(error).__name__}. See this error's __cause__.")
    typed.interrupted = getattr(error, "interrupted", False) is True
    return typed


def _with_unique_ids(response: Response, used: set[str]) -> Response:
    """Providers send empty ids and reuse them, but the log finds calls by id."""
    ids = [call.id for call in response.calls]
    if len(set(ids)) == len(ids) and all(key and key not in used and "/" not in key for key in ids):
        return response
    parts, seen = list(response.message.parts), set()
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            if not part.id or part.id in used or part.id in seen or "/" in part.id:
                part = parts[index] = replace(part, id=new_id("call"))
            seen.add(part.id)
    return replace(response, message=replace(response.message, parts=tuple(parts)))
