"""The gateway, as an ASGI application, and who may use it."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import re
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from surefoot.control import IntentClassifier
from surefoot.control.decision import Rules
from surefoot.core.errors import ModelError, import_extra, require
from surefoot.core.model import Model, load
from surefoot.core.options import require_count, require_flag
from surefoot.core.store import Store
from surefoot.evidence.checks import Checks
from surefoot.gateway.asking import Asker, Hardening
from surefoot.gateway.catalog import Catalog
from surefoot.gateway.chat import ChatInbound, ChatWriter
from surefoot.gateway.connection import (
    ClientLeft,
    Connection,
    Endpoint,
    HeldStream,
    Outbox,
    Routes,
    with_cors,
)
from surefoot.gateway.failures import Refusal, invalid, refusal_for
from surefoot.gateway.messages import MessagesInbound, MessagesWriter
from surefoot.gateway.protocol import JSON, Inbound, Writer, needed, optional
from surefoot.gateway.relay import Passthrough, untranslatable
from surefoot.gateway.reporting import Reporter, Visit
from surefoot.gateway.responses import ResponsesInbound, ResponsesWriter
from surefoot.gateway.traffic import Traffic
from surefoot.models import forwarding, resolve_model
from surefoot.models.wire import dumps
from surefoot.policies import Policy
from surefoot.policies.defaults import with_defaults
from surefoot.policies.tokens import approximate_token_count, request_tokens
from surefoot.stores import open_store

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

PROTOCOLS: dict[str, tuple[type[Inbound], type[Writer]]] = {
    "/v1/chat/completions": (ChatInbound, ChatWriter),
    "/v1/messages": (MessagesInbound, MessagesWriter),
    "/v1/responses": (ResponsesInbound, ResponsesWriter),
}
ROUTES = {
    **dict.fromkeys(PROTOCOLS, "POST"),
    "/v1/messages/count_tokens": "POST",
    "/v1/embeddings": "POST",
    "/v1/models": "GET",
    "/v1/models/{id}": "GET",
    "/health": "GET",
    "/metrics": "GET",
}
_METRICS = {"content-type": "text/plain; version=0.0.4; charset=utf-8"}

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]+))(?::\d*)?")


class Gateway:
    """Serves a model, hardened, to OpenAI and Anthropic clients. It needs to keep no conversation.

    `models` are further ones, by the names that clients ask for. `record` is a store for its traffic.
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
        models: Mapping[str, Model | str] | None = None,
        record: Store | str | None = None,
    ) -> None:
        require_flag("nudges", nudges)
        require_flag("sanitize", sanitize)
        require_count("max_nudges", max_nudges, least=0)
        require_count("max_body_bytes", max_body_bytes)
        require_count("max_concurrency", max_concurrency)
        import_extra("starlette", "gateway")
        stronger = resolve_model(escalate_to) if isinstance(escalate_to, str) else escalate_to
        classifier = IntentClassifier(cache=False) if nudges else None  # A cache would keep clients' text.
        hardening = partial(
            Hardening,
            stronger=stronger and with_defaults(stronger, policies),
            rules=Rules(classifier=classifier, max_nudges=max_nudges, max_retries=max_nudges),
            checks=Checks(check_claims, check_values, check_arguments),
            sanitize=sanitize,
        )
        self._catalog = Catalog(model, models or {}, lambda m: hardening(model=with_defaults(m, policies)))
        self._access = Access(api_key=gateway_key, hosts=allowed_hosts, origins=allowed_origins)
        self._reporter = Reporter(log_content=log_content)
        store = open_store(record) if isinstance(record, str) else record
        self._traffic = None if store is None else Traffic(store)
        self._max_body_bytes = max_body_bytes
        self._places = threading.BoundedSemaphore(max_concurrency)
        endpoints: dict[str, Endpoint] = {
            **dict.fromkeys(PROTOCOLS, partial(self._admit, self._answer)),
            "/v1/messages/count_tokens": partial(self._admit, self._count),
            "/v1/embeddings": partial(self._admit, self._embed),
            "/v1/models": self._list,
            "/v1/models/{id}": self._list,
            "/health": lambda connection: connection.reply(200, b'{"status":"ok"}'),
            "/metrics": lambda connection: connection.reply(200, self._reporter.metrics(), _METRICS),
        }
        self._routes = Routes({route: (method, endpoints[route]) for route, method in ROUTES.items()})
        self._app = with_cors(self._serve, self._access.origins)

    async def load(self) -> None:
        """Get the models ready, which the first request to each would do otherwise."""
        for served in self._catalog.all:
            await load(served.hardening.model)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._app(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = Connection(scope, receive, send)
        visit, headers, is_probe = connection.visit, connection.headers, connection.path == "/health"
        if connection.path in ROUTES:  # For a refusal that comes before the routing.
            visit.route = connection.path
        try:
            if not is_probe or "origin" in headers:  # Probes come under any name, and learn nothing.
                self._access.check_source(headers)
            if not is_probe:
                self._access.check_key(headers)
            await self._routes.follow(connection)
        except ClientLeft:
            visit.outcome = "client_left"
        except (Exception, asyncio.CancelledError) as error:
            refusal = _noted(error, visit)
            if not connection.status:
                body = dumps(_writer_for(connection).error(refusal))
                await connection.reply(refusal.status, body, refusal.headers)
        finally:
            self._reporter.record(visit, connection.status or 499)
            if visit.tally.journal:
                await visit.tally.journal.save()

    async def _list(self, connection: Connection) -> None:
        name = connection.parameters.get("id")
        describe = partial(self._catalog.entry, name) if name else self._catalog.listing
        await connection.reply(200, dumps(describe(is_anthropic=_writer_for(connection) is MessagesWriter)))

    async def _admit(
        self, use: Callable[[Connection, JSON], Awaitable[None]], connection: Connection
    ) -> None:
        if not self._places.acquire(blocking=False):
            message = "The gateway is full. Try again shortly, or raise its --max-concurrency."
            raise Refusal(429, "gateway_full", message, retry_after=1)
        self._reporter.in_flight.inc()
        try:
            body = connection.visit.body = await connection.json(self._max_body_bytes)
            await use(connection, body)
        finally:
            self._reporter.in_flight.dec()
            self._places.release()

    async def _count(self, connection: Connection, body: JSON) -> None:
        """The server's own count where it gives one, and otherwise an estimate."""
        inbound, served = MessagesInbound(body), self._catalog.choose(optional(body, "model", str))
        counted = None
        if served.api == inbound.api:
            sent = dumps(inbound.for_model(body | {"model": served.name, "messages": inbound.history}))
            with suppress(ModelError):  # Many servers that speak Messages cannot count.
                counting = forwarding.count(served.bare, sent, inbound.headers_from(connection.headers))
                counted = await connection.while_connected(counting)
        counted = counted or dumps({"input_tokens": request_tokens(inbound.request, approximate_token_count)})
        await connection.reply(200, counted)

    async def _embed(self, connection: Connection, body: JSON) -> None:
        """A model that replies seldom embeds, so a name that is not served goes on as it is."""
        name = needed(body, "model", str)
        served = self._catalog.named(name)
        sent = dumps(body | {"model": served.name if served else name})
        reply = await connection.while_connected(forwarding.embed((served or self._catalog.first).bare, sent))
        if reply is None:
            message = "This model's API has no embeddings. Serve one that has, with --also-serve NAME=MODEL."
            raise Refusal(404, "no_embeddings", message)
        await connection.reply(200, reply)

    async def _answer(self, connection: Connection, body: JSON) -> None:
        visit = connection.visit
        read, write = PROTOCOLS[visit.route]
        inbound, served = read(body), self._catalog.choose(optional(body, "model", str))
        if inbound.foreign and inbound.api != served.api:
            raise invalid(untranslatable(inbound))
        writer = write(inbound, served.name)
        request = replace(inbound.request, relay=Passthrough(inbound, connection.headers, writer))
        if self._traffic:
            client = connection.headers.get("user-agent", "").partition(" ")[0][:100]
            metadata = {"route": visit.route, "client": client}
            about = {"agent": "gateway", "model": served.name, "metadata": metadata, "raw": True}
            visit.tally.journal = self._traffic.open(request, about)
        asker = Asker(served.hardening, request, writer, visit.tally)
        if not inbound.is_stream:
            visit.response = await connection.while_connected(asker.ask(None))
            return await connection.reply(200, dumps(writer.whole(visit.response)))
        with (
            closing(Outbox(connection)) as outbox,
            closing(HeldStream(request, writer, outbox, asker, visit.tally)) as outlet,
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


class Access:
    """Who may use the gateway."""

    def __init__(self, *, api_key: str | None, hosts: Sequence[str], origins: Sequence[str]) -> None:
        require(
            api_key is None or re.fullmatch(r"[!-~]+", api_key),
            "The gateway's key must be ASCII text with no spaces, and not empty.",
        )
        require(
            not isinstance(hosts, str) and not isinstance(origins, str), "Give hosts and origins as lists."
        )
        for host in hosts:
            require(re.fullmatch(r"\*|[\w.-]+", host), f"Write the host {host!r} as a name, with no port.")
        for origin in origins:
            require(
                re.fullmatch(r"[\w+.-]+://[^/\s]+/?", origin),
                f"Write the origin {origin!r} in full and with no path, as in http://localhost:3000.",
            )
        self._key = api_key.encode() if api_key else None
        self._hosts = {"localhost", *map(str.lower, hosts)}
        self.origins = {origin.lower().rstrip("/") for origin in origins}

    def check_source(self, headers: Mapping[str, str]) -> None:
        """Keeps out web pages, which can reach loopback directly or by rebinding a name of their own."""
        match = _HOST.fullmatch(headers.get("host", "").lower())
        name = (match[1] or match[2]).removesuffix(".") if match else ""
        if name not in self._hosts and "*" not in self._hosts and not _is_address(name):
            raise Refusal(403, "host_not_allowed", "This Host is not allowed. Name it with --allow-host.")
        if "origin" in headers and headers["origin"].lower() not in self.origins:
            raise Refusal(
                403, "origin_not_allowed", "This Origin is not allowed. Name it with --allow-origin."
            )

    def check_key(self, headers: Mapping[str, str]) -> None:
        if self._key is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        if not any(hmac.compare_digest(key.encode(), self._key) for key in offered):
            raise Refusal(401, "invalid_api_key", "The key is missing or wrong. Send the gateway's own key.")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
