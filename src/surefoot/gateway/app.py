"""The gateway, as an ASGI application."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from surefoot.control import IntentClassifier
from surefoot.control.decision import Rules
from surefoot.core.model import Model, load
from surefoot.core.options import require_count, require_flag
from surefoot.evidence.checks import Checks
from surefoot.gateway.access import Access
from surefoot.gateway.asking import Asker, Hardening
from surefoot.gateway.chat.read import ChatInbound
from surefoot.gateway.chat.write import ChatWriter
from surefoot.gateway.connection import ClientLeft, Connection, Receive, Scope, Send
from surefoot.gateway.failures import Refusal, invalid, refusal_for
from surefoot.gateway.holding import Holding
from surefoot.gateway.inbound import JSON, Inbound
from surefoot.gateway.messages.read import MessagesInbound
from surefoot.gateway.messages.write import MessagesWriter
from surefoot.gateway.outbox import Outbox
from surefoot.gateway.relay import Passthrough, api_of, untranslatable
from surefoot.gateway.reporting import Reporter, Visit
from surefoot.gateway.responses.read import ResponsesInbound
from surefoot.gateway.responses.write import ResponsesWriter
from surefoot.gateway.writer import Writer
from surefoot.models import resolve_model
from surefoot.models.wire import dumps
from surefoot.policies import Policy
from surefoot.policies.defaults import with_defaults

PROTOCOLS: dict[str, tuple[type[Inbound], type[Writer]]] = {
    "/v1/chat/completions": (ChatInbound, ChatWriter),
    "/v1/messages": (MessagesInbound, MessagesWriter),
    "/v1/responses": (ResponsesInbound, ResponsesWriter),
}
ROUTES = {
    **dict.fromkeys(PROTOCOLS, "POST"),
    "/v1/models": "GET",
    "/v1/models/{id}": "GET",
    "/health": "GET",
    "/metrics": "GET",
}


class Gateway:
    """Serves one model, hardened, to OpenAI and Anthropic clients. It keeps no conversation.

    `surefoot serve` runs one. Under another ASGI server, set `gateway_key` unless that listens on loopback.
    """

    def __init__(
        self,
        model: Model | str,
        *,
        policies: Sequence[Policy] = (),
        max_nudges: int = 2,
        gateway_key: str | None = None,
        allowed_hosts: Sequence[str] = (),
        allowed_origins: Sequence[str] = (),
        max_body_bytes: int = 32 * 2**20,
        max_concurrency: int = 1024,
        log_content: bool = False,
        nudges: bool = True,
        sanitize: bool = True,
        check_claims: bool = True,
        check_values: bool = True,
        check_arguments: bool = True,
        escalate_to: Model | str | None = None,
    ) -> None:
        require_flag("nudges", nudges)
        require_flag("sanitize", sanitize)
        require_count("max_nudges", max_nudges, least=0)
        require_count("max_body_bytes", max_body_bytes)
        require_count("max_concurrency", max_concurrency)
        model = resolve_model(model) if isinstance(model, str) else model
        self._model, self._api = with_defaults(model, policies), api_of(model)
        stronger = resolve_model(escalate_to) if isinstance(escalate_to, str) else escalate_to
        classifier = IntentClassifier(cache=False) if nudges else None  # A cache would keep clients' text.
        self._hardening = Hardening(
            model=self._model,
            stronger=stronger and with_defaults(stronger, policies),
            rules=Rules(classifier=classifier, max_nudges=max_nudges, max_retries=max_nudges),
            checks=Checks(check_claims, check_values, check_arguments),
            sanitize=sanitize,
        )
        self._access = Access(api_key=gateway_key, hosts=allowed_hosts, origins=allowed_origins)
        self._reporter = Reporter(log_content=log_content)
        self._max_body_bytes = max_body_bytes
        self._places = threading.BoundedSemaphore(max_concurrency)
        self._created = int(time.time())

    async def load(self) -> None:
        """Get the model ready, which the first request would do otherwise."""
        await load(self._model)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        connection = Connection(scope, receive, send)
        route = "/v1/models/{id}" if connection.path.startswith("/v1/models/") else connection.path
        visit = Visit(route if route in ROUTES else "other")
        try:
            await self._route(connection, visit)
        except ClientLeft:
            visit.outcome = "client_left"
        except (Exception, asyncio.CancelledError) as error:
            refusal = _noted(error, visit)
            if not connection.status:
                body = dumps(_writer_for(connection).error(refusal))
                await connection.reply(refusal.status, body, refusal.headers)
        finally:
            self._reporter.record(visit, connection.status or 499)

    async def _route(self, connection: Connection, visit: Visit) -> None:
        headers, route = connection.headers, visit.route
        if route != "/health" or "origin" in headers:  # Probes come under any name, and learn nothing.
            self._access.check_source(headers)
        if "origin" in headers:
            connection.reply_headers = {"access-control-allow-origin": headers["origin"], "vary": "origin"}
            if connection.method == "OPTIONS":
                wanted = headers.get("access-control-request-headers", "")
                allowed = {
                    "access-control-allow-methods": "GET, POST",
                    "access-control-allow-headers": wanted,
                }
                return await connection.reply(200, b"{}", allowed)
        if route != "/health":
            self._access.check_key(headers)
        if route not in ROUTES:
            raise Refusal(
                404, "unknown_route", f"There is no such route. The routes are {', '.join(ROUTES)}."
            )
        if connection.method != ROUTES[route]:
            connection.reply_headers["allow"] = ROUTES[route]
            raise Refusal(405, "wrong_method", f"{route} takes {ROUTES[route]}.")
        if connection.method == "POST":
            return await self._admit(connection, visit)
        if route == "/metrics":
            plain = {"content-type": "text/plain; version=0.0.4; charset=utf-8"}
            return await connection.reply(200, self._reporter.metrics(), plain)
        value = {"status": "ok"} if route == "/health" else self._listing(connection, route)
        return await connection.reply(200, dumps(value))

    def _listing(self, connection: Connection, route: str) -> JSON:
        name = self._model.profile.name
        entry = {
            "id": name,
            "object": "model",
            "created": self._created,
            "owned_by": self._model.profile.provider,
        }
        page: JSON = {"object": "list"}
        if _writer_for(connection) is MessagesWriter:
            created = datetime.fromtimestamp(self._created, UTC).isoformat()
            entry = {"id": name, "type": "model", "display_name": name, "created_at": created}
            page = {"has_more": False, "first_id": name, "last_id": name}
        return page | {"data": [entry]} if route == "/v1/models" else entry

    async def _admit(self, connection: Connection, visit: Visit) -> None:
        if not self._places.acquire(blocking=False):
            message = "The gateway is full. Try again shortly, or raise its --max-concurrency."
            raise Refusal(429, "gateway_full", message, retry_after=1)
        self._reporter.in_flight.inc()
        try:
            visit.body = await connection.json(self._max_body_bytes)
            read, write = PROTOCOLS[visit.route]
            inbound = read(visit.body)
            if inbound.foreign and inbound.api != self._api:
                raise invalid(untranslatable(inbound))
            writer = write(inbound, self._model.profile.name)
            await self._answer(connection, visit, inbound, writer)
        finally:
            self._reporter.in_flight.dec()
            self._places.release()

    async def _answer(self, connection: Connection, visit: Visit, inbound: Inbound, writer: Writer) -> None:
        request = replace(inbound.request, relay=Passthrough(inbound, connection.headers, writer))
        asker = Asker(self._hardening, request, writer, visit.tally)
        if not inbound.is_stream:
            visit.response = await connection.while_connected(asker.ask(None))
            return await connection.reply(200, dumps(writer.whole(visit.response)))
        with (
            closing(Outbox(connection)) as outbox,
            closing(
                Holding(request, writer, outbox, may_reject=asker.may_reject, tally=visit.tally)
            ) as outlet,
        ):
            try:
                visit.response = await connection.while_connected(asker.ask(outlet))
                outlet.finish(visit.response)
            except (Exception, asyncio.CancelledError) as error:
                if isinstance(error, ClientLeft) or not outbox.has_begun:
                    raise
                outlet.close()
                writer.fail(_noted(error, visit))
            return await outbox.end(writer.drain())


def _noted(error: BaseException, visit: Visit) -> Refusal:
    if not isinstance(error, Exception):  # The server cancels what is left when it has drained long enough.
        error = Refusal(503, "shutting_down", "The gateway is shutting down. Try again.", retry_after=1)
    refusal = refusal_for(error)
    visit.outcome, visit.error = refusal.code, error
    return refusal


def _writer_for(connection: Connection) -> type[Writer]:
    """The protocol whose shapes the client expects."""
    for route, (_, writer) in PROTOCOLS.items():
        if connection.path.startswith(route):
            return writer
    return MessagesWriter if "anthropic-version" in connection.headers else ChatWriter
