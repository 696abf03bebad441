"""The extension that traces runs, model calls and tool calls, and the counters under `surefoot.*`."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import cache
from typing import TYPE_CHECKING, Any

from surefoot.core.context import Context
from surefoot.core.errors import require
from surefoot.core.events import Intervention
from surefoot.core.extension import OUTERMOST
from surefoot.core.messages import Message, ToolCall, ToolResult
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request, Response
from surefoot.core.money import cost_of, cost_of_reply
from surefoot.core.result import Result, Status
from surefoot.telemetry import conventions

if TYPE_CHECKING:
    from opentelemetry.metrics import Counter, MeterProvider
    from opentelemetry.trace import TracerProvider

    from surefoot.telemetry.recorder import Operation, Recorder


class Tracing:
    """Reports runs to OpenTelemetry, through the global providers unless others are given.

    `model_spans=False` drops the `chat` spans and keeps all else. `capture_content` adds prompts, replies,
    arguments and results to the spans.
    """

    extension_order = OUTERMOST  # There it sees how a run really ends.

    def __init__(
        self,
        *,
        model_spans: bool = True,
        capture_content: bool = False,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        for name, switch in (("model_spans", model_spans), ("capture_content", capture_content)):
            require(isinstance(switch, bool), f"{name} must be True or False, not {switch!r}.")
        for kind, provider in (("tracer", tracer_provider), ("meter", meter_provider)):
            require(
                provider is None or hasattr(provider, f"get_{kind}"),
                f"{kind}_provider takes an OpenTelemetry {kind.title()}Provider.",
            )
        self._model_spans = model_spans
        self._content = capture_content
        self._tracer_provider = tracer_provider
        self._meter_provider = meter_provider
        self._latest: tuple[object, Recorder | None] = (None, None), None

    def _recorder(self) -> Recorder | None:
        """Looked up each time, as an application may set up its SDK after it has built its agents."""
        providers = (
            self._tracer_provider or _global_provider("opentelemetry.trace", "tracer"),
            self._meter_provider or _global_provider("opentelemetry.metrics", "meter"),
        )
        if providers != self._latest[0]:
            from surefoot.telemetry.recorder import Recorder

            self._latest = providers, Recorder(*providers, content=self._content)
        return self._latest[1]

    async def wrap_run(
        self, context: Context, proceed: Callable[[], Awaitable[Result | None]]
    ) -> Result | None:
        if (recorder := self._recorder()) is None:
            return await proceed()
        profile, agent = context.model.profile, {"gen_ai.agent.name": context.name}
        labels = agent | conventions.of_model(profile.provider, profile.name)
        # A result counts from the prompt, and earlier runs or steps have reported their part of that.
        before = context.result(Status.PARTIAL, "")
        status: str | None = "cancelled"
        with recorder.operation("invoke_agent", context.name, labels, _session(context)) as run:
            try:
                with run.current():
                    result = await proceed()
                status = str(result.status) if result else None
                if result:
                    self._describe(run, context, result)
                return result
            except Exception:
                status = "error"
                raise
            finally:
                after = context.result(Status.PARTIAL, "")
                run.span.set_attributes(conventions.of_usage(after.usage, since=before.usage))
                if run.span.is_recording():  # Else the list prices need not be loaded.
                    cost = cost_of(after._charges[len(before._charges) :])
                    run.span.set_attributes(conventions.of_cost(cost))
                if kinds := [
                    item.kind for item in after.interventions[len(before.interventions) :] if not item.path
                ]:
                    run.span.set_attribute("surefoot.interventions", kinds)
                for kind in kinds:
                    recorder.interventions.add(1, agent | {"surefoot.intervention.kind": kind})
                if status:
                    run.span.set_attribute("surefoot.run.status", status)
                    recorder.runs.add(1, agent | {"surefoot.run.status": status})

    def _describe(self, run: Operation, context: Context, result: Result) -> None:
        if result.error:
            run.fail(result.error)
        if self._content and run.span.is_recording():
            run.span.set_attributes(conventions.of_input(context.turn[:1]))
            if result.error:
                reason = "error"
            elif result.calls or result.approvals:
                reason = "tool_call"
            else:
                reason = "stop"
            run.span.set_attributes(conventions.of_output(Message.assistant(result.text), reason))

    async def wrap_tool(
        self, context: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        if (recorder := self._recorder()) is None:
            return await proceed(call)
        labels = {"gen_ai.tool.name": call.name, "gen_ai.tool.type": "function"}
        attributes = _session(context) | {"gen_ai.tool.call.id": conventions.encodable(call.id)}
        if self._content:
            attributes["gen_ai.tool.call.arguments"] = conventions.encodable(call.raw_arguments)
        with recorder.operation("execute_tool", call.name, labels, attributes) as tool, tool.current():
            result = await proceed(call)
            if result.error:
                tool.fail(result.error)
            if self._content:
                tool.span.set_attribute("gen_ai.tool.call.result", conventions.encodable(result.content))
            return result

    def wrap_model(self, context: Context, model: Model) -> Model:
        recorder = self._recorder()
        return _Traced(model, self, recorder, _session(context)) if recorder else model


class _Traced(ModelWrapper):
    def __init__(
        self, model: Model, tracing: Tracing, recorder: Recorder, attributes: conventions.Attributes
    ) -> None:
        super().__init__(model)
        self._has_span, self._content = tracing._model_spans, tracing._content
        self._recorder = recorder
        self._attributes = attributes

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        profile, has_fallen_back = self.profile, False
        labels = conventions.of_model(profile.provider, profile.name)
        with self._recorder.operation(
            "chat", profile.name, labels, self._attributes, has_span=self._has_span
        ) as chat:
            if chat.span.is_recording():
                chat.span.set_attributes(conventions.of_request(request, content=self._content))
            async with aclosing(self.model.stream(request)) as events:
                while True:
                    with chat.current():
                        event = await anext(events, None)
                    if event is None:
                        return
                    if isinstance(event, Intervention):
                        chat.span.add_event(
                            "surefoot.intervention", {"surefoot.intervention.kind": event.kind}
                        )
                        has_fallen_back = has_fallen_back or event.kind == "fallback_model"
                    elif isinstance(event, Response):
                        self._record(chat, event, has_fallen_back)
                    yield event

    def _record(self, chat: Operation, response: Response, has_fallen_back: bool) -> None:
        provider, _, name = (response.message.origin or "").partition(":")
        if has_fallen_back and name:  # The tokens belong to the model that answered.
            chat.labels.update(conventions.of_model(provider, name))
            chat.span.update_name(f"chat {name}")
        if response.model:
            chat.labels["gen_ai.response.model"] = conventions.encodable(response.model)
        chat.usage = conventions.of_usage(response.usage)
        if chat.span.is_recording():
            chat.span.set_attributes(chat.usage | conventions.of_response(response, content=self._content))
            chat.span.set_attributes(conventions.of_cost(cost_of_reply(response, self.profile)))


def _session(context: Context) -> conventions.Attributes:
    return {"gen_ai.conversation.id": context.session}


def _global_provider(module: str, kind: str) -> Any:
    """The provider that the application set up, if any. That takes the API's import, or a variable."""
    if module not in sys.modules and f"OTEL_PYTHON_{kind.upper()}_PROVIDER" not in os.environ:
        return None
    provider = getattr(importlib.import_module(module), f"get_{kind}_provider")()
    # The API's own providers are stand-ins that record nothing.
    return None if type(provider).__module__.startswith(module) else provider


def count(name: str, attributes: Mapping[str, str]) -> None:
    """Add one to the counter `surefoot.{name}`."""
    # Nobody can have set up a meter provider without importing this, so skip the cost of importing it.
    if "opentelemetry.metrics" in sys.modules:
        _counter(name).add(1, attributes)


@cache
def _counter(name: str) -> Counter:
    from opentelemetry.metrics import get_meter

    return get_meter("surefoot").create_counter(f"surefoot.{name}")
