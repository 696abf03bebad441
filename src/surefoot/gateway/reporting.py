"""The log and the metrics. Neither holds content, unless the log is told to."""

from __future__ import annotations

import json
import logging
import traceback
from dataclasses import dataclass, field
from time import perf_counter

from surefoot.core.errors import import_extra
from surefoot.core.model import Response
from surefoot.gateway.asking import Tally
from surefoot.gateway.protocol import JSON

log = logging.getLogger("surefoot.gateway")

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)


@dataclass(slots=True)
class Visit:
    """One request, for the record. `route` is one of the gateway's own, never the client's text."""

    route: str = "other"
    outcome: str = "ok"
    started: float = field(default_factory=perf_counter)
    tally: Tally = field(default_factory=Tally)
    body: JSON | None = None
    response: Response | None = None
    error: Exception | None = None


class Reporter:
    def __init__(self, *, log_content: bool) -> None:
        client = self._client = import_extra("prometheus_client", "gateway")
        self._log_content = log_content
        self._registry = client.CollectorRegistry()
        client.ProcessCollector(registry=self._registry)
        common = {"namespace": "surefoot_gateway", "registry": self._registry}
        self._requests = client.Counter("requests", "Requests.", ["route", "status", "outcome"], **common)
        self._seconds = client.Histogram(
            "request_seconds", "Duration.", ["route"], buckets=_SECONDS, **common
        )
        self._interventions = client.Counter("interventions", "Interventions.", ["kind"], **common)
        self._attempts = client.Counter("attempts", "Replies asked of the model.", **common)
        tokens = client.Counter("tokens", "Tokens of all attempts.", ["direction"], **common)
        self._input, self._output = tokens.labels("input"), tokens.labels("output")
        self.in_flight = client.Gauge("in_flight", "Requests in progress.", **common)

    def metrics(self) -> bytes:
        return bytes(self._client.generate_latest(self._registry))

    def record(self, visit: Visit, status: int) -> None:
        seconds, tally = perf_counter() - visit.started, visit.tally
        self._requests.labels(visit.route, status, visit.outcome).inc()
        if tally.attempts:
            self._seconds.labels(visit.route).observe(seconds)
            self._attempts.inc(tally.attempts)
            self._input.inc(max(0, tally.usage.input_tokens))
            self._output.inc(max(0, tally.usage.output_tokens))
        for item in tally.interventions:
            self._interventions.labels(item.kind).inc()
        level = logging.ERROR if visit.outcome == "internal_error" else logging.INFO
        if (tally.attempts or visit.outcome != "ok") and log.isEnabledFor(level):
            log.log(
                level,
                "%s %d %s %.0f ms%s",
                visit.route,
                status,
                visit.outcome,
                seconds * 1e3,
                self._rest(visit),
            )

    def _rest(self, visit: Visit) -> str:
        tally, text = visit.tally, ""
        if tally.attempts:
            text = f" attempts={tally.attempts} tokens={tally.usage.input_tokens}+{tally.usage.output_tokens}"
        if tally.interventions:
            text += " interventions=" + ",".join(item.kind for item in tally.interventions)
        if error := visit.error:
            text += f" error={type(error).__name__}"  # Its message may quote the request.
            if visit.outcome == "internal_error":
                frame = traceback.extract_tb(error.__traceback__)[-1]
                text += f" at={frame.filename}:{frame.lineno}"
        if self._log_content:
            reply = visit.response
            content = {
                "request": visit.body,
                "text": reply and reply.text,
                "calls": reply and [[call.name, call.arguments] for call in reply.calls],
                "interventions": [item.detail for item in tally.interventions],
                "error": error and str(error),
            }
            text += f" content={json.dumps(content)}"
        return text
