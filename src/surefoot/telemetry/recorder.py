"""The calls into OpenTelemetry. This module is imported only once there is an SDK to record for."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, metrics, trace

from surefoot.core.errors import SurefootError
from surefoot.core.result import ApprovalRequired
from surefoot.telemetry.conventions import Attributes, encodable

# The buckets that the conventions advise.
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
_DURATIONS = {
    "chat": ("gen_ai.client.inference.duration", "gen_ai.client.operation.duration"),  # And its former name.
    "execute_tool": ("gen_ai.execute_tool.duration",),
    "invoke_agent": ("gen_ai.invoke_agent.duration",),
}
_COUNTED = ("input", "output", "cache_read.input", "cache_write.input", "reasoning.output")


class Operation:
    """One span. `labels` are its attributes with few distinct values, which the metrics carry too."""

    def __init__(self, span: trace.Span, labels: Attributes, *, content: bool) -> None:
        self.span = span
        self.labels = labels
        self.usage: Attributes = {}
        self._content = content
        self._context = trace.set_span_in_context(span) if span is not trace.INVALID_SPAN else None

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the parent of new spans. A generator must not yield inside the block."""
        token = None if self._context is None else context.attach(self._context)
        try:
            yield
        finally:
            if token is not None:
                context.detach(token)

    def fail(self, error: BaseException | str) -> None:
        self.labels["error.type"] = error if isinstance(error, str) else type(error).__name__
        # A message may quote content, and one that Surefoot did not write may hold a key.
        is_shown = self._content and isinstance(error, SurefootError)
        self.span.set_status(trace.StatusCode.ERROR, encodable(str(error)) if is_shown else None)


class Recorder:
    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None,
        meter_provider: metrics.MeterProvider | None,
        *,
        content: bool,
    ) -> None:
        self._content = content
        self._tracer = tracer_provider.get_tracer("surefoot") if tracer_provider else None
        meter = (meter_provider or metrics.NoOpMeterProvider()).get_meter("surefoot")

        def histogram(name: str, unit: str, description: str) -> metrics.Histogram:
            buckets = _SECONDS if unit == "s" else _TOKENS
            return meter.create_histogram(
                name, unit, description, explicit_bucket_boundaries_advisory=buckets
            )

        self._durations = {
            operation: [histogram(name, "s", "GenAI operation duration.") for name in names]
            for operation, names in _DURATIONS.items()
        }
        self._tokens = histogram(
            "gen_ai.client.token.usage", "{token}", "Number of input and output tokens used."
        )
        self._sizes = {
            kind: histogram(
                f"gen_ai.client.inference.operation.{kind}_tokens", "{token}", "Tokens of a call."
            )
            for kind in ("input", "output")
        }
        self._totals = {
            kind: meter.create_counter(
                f"gen_ai.client.inference.usage.{kind}_tokens", "{token}", "Tokens used."
            )
            for kind in _COUNTED
        }
        self.runs = meter.create_counter("surefoot.runs", "{run}", "Runs, by how they ended.")
        self.interventions = meter.create_counter(
            "surefoot.interventions", "{intervention}", "What was done to keep runs on course, by kind."
        )

    @contextmanager
    def operation(
        self, name: str, target: str, labels: Attributes, attributes: Attributes, *, has_span: bool = True
    ) -> Iterator[Operation]:
        """Time an operation, and end its span. The span is not made the current one."""
        labels = {"gen_ai.operation.name": name, **labels}
        span: trace.Span = trace.INVALID_SPAN
        if self._tracer and has_span:
            kind = trace.SpanKind.CLIENT if name == "chat" else trace.SpanKind.INTERNAL
            span = self._tracer.start_span(f"{name} {target}", kind=kind, attributes=labels | attributes)
        operation, began = Operation(span, labels, content=self._content), time.perf_counter()
        try:
            yield operation
        except Exception as error:
            if not isinstance(error, ApprovalRequired):  # That is a pause.
                operation.fail(error)
            raise
        finally:
            seconds = time.perf_counter() - began
            for duration in self._durations[name]:
                duration.record(seconds, labels)
            if name == "chat":
                self._count(operation.usage, labels)
            span.set_attributes(labels)
            span.end()

    def _count(self, usage: Attributes, labels: Attributes) -> None:
        for kind, total in self._totals.items():
            count = usage.get(f"gen_ai.usage.{kind}_tokens", 0)
            if count:
                is_thought = kind.startswith("reasoning")
                total.add(count, labels if is_thought else labels | {"gen_ai.token.modality": "unknown"})
            if kind in self._sizes:
                self._sizes[kind].record(count, labels)  # The conventions want every call here, if only as 0.
                if usage:
                    self._tokens.record(count, labels | {"gen_ai.token.type": kind})
