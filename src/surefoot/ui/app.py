"""The page's routes."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from surefoot.core.errors import ConfigurationError, StoreError, require
from surefoot.core.inspection import DAMAGE, Exchange, Summary, dump_exchange
from surefoot.core.store import SessionInfo, Store
from surefoot.stores import PostgresStore, SQLiteStore, family
from surefoot.stores.codec import dump_entry
from surefoot.stores.search import Finder
from surefoot.ui.addresses import Address
from surefoot.ui.drawing import templates
from surefoot.ui.guard import Guard
from surefoot.ui.logs import Log, Logs, sound
from surefoot.ui.overview import MOST_RUNS, Overview
from surefoot.ui.timeline import landmarks, load_timeline

_ROWS = 50
_SHOWN_MESSAGES = 200
_REFUSALS = {404: "There is no such page.", 405: "This page only reads."}


def make_app(store: Store, token: str) -> ASGIApp:
    site = _Site(store)
    pages = {
        "/": site.runs,
        "/overview": site.overview,
        "/run": site.run,
        "/request": site.request,
        "/request.json": site.request_json,
        "/entry": site.entry,
    }
    routes = [Route(path, site.endpoint(page)) for path, page in pages.items()]
    static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    handlers = {HTTPException: site.refusal, Exception: site.crash}
    return Guard(Starlette(routes=[*routes, static], exception_handlers=handlers), token)


class _NotFound(Exception):
    pass


class _Finder(Finder):
    async def summary(self, info: SessionInfo) -> Summary:
        return sound(await super().summary(info))


class _Site:
    def __init__(self, store: Store) -> None:
        self._finder, self._logs = _Finder(store), Logs(store)
        self._templates = templates()
        self._templates.globals["store"] = _label(store)

    def endpoint(self, page: Callable[[Address], Awaitable[Response]]) -> Callable[..., Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            try:
                return await page(Address.parse(request.scope["query_string"]))
            except _NotFound as error:
                return self._error(404, "Not found", str(error))
            except ConfigurationError as error:
                return self._error(400, "This address has a mistake", str(error))
            except StoreError as error:
                return self._error(503, "The store cannot be read", str(error))

        return answer

    async def refusal(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        return self._error(error.status_code, error.detail, _REFUSALS.get(error.status_code, ""))

    async def crash(self, request: Request, error: Exception) -> Response:
        advice = (
            "The terminal has the cause. `surefoot sessions show NAME --json` prints a run as it is stored."
        )
        return self._error(500, "This page could not be drawn", advice)

    async def runs(self, address: Address) -> Response:
        try:
            found = await self._find(address, _ROWS + 1)
        except ConfigurationError as error:
            return self._draw("runs.html", 400, address=address, mistake=str(error), rows=[], older=None)
        rows, older = found[:_ROWS], None
        if len(found) > _ROWS:
            last, _ = rows[-1]
            older = address.link("/", after=last.session, updated=repr(last.updated))
        return self._draw("runs.html", address=address, mistake="", rows=rows, older=older)

    async def overview(self, address: Address) -> Response:
        address = address.changed(subagents="")  # Their cost is already in their parents'.
        try:
            found = await self._find(address, MOST_RUNS + 1)
        except ConfigurationError as error:
            return self._draw("overview.html", 400, address=address, mistake=str(error), overview=None)
        overview = Overview(found[:MOST_RUNS], address, is_cut=len(found) > MOST_RUNS) if found else None
        return self._draw("overview.html", address=address, mistake="", overview=overview)

    async def run(self, address: Address) -> Response:
        """A long run comes in two goes: its end at once, and then the script asks again with `whole`."""
        name, start = _name(address), address.position("from")
        is_quick = start is None and not address.get("whole")
        log = await (self._logs.end(name) if is_quick else self._logs.whole(name))
        inbox = await self._logs.store.inbox(name)
        if not (log.length or inbox):
            raise _NotFound(str(family.unknown(name)))
        return self._draw(
            "run.html",
            log=log,
            timeline=await load_timeline(self._logs, log, start),
            landmarks=landmarks(log) if log.summary else [],
            inbox=inbox,
            parent=await self._logs.parent(name),
        )

    async def request(self, address: Address) -> Response:
        log, exchange = await self._exchange(address)
        positions = list(log.exchanges)
        index = positions.index(exchange.position)
        request = exchange.sent.request if exchange.sent else None
        is_cut = request and not address.get("all")
        return self._draw(
            "request.html",
            log=log,
            exchange=exchange,
            request=request,
            positions=positions,
            index=index,
            skipped=max(0, len(request.messages) - _SHOWN_MESSAGES) if request and is_cut else 0,
        )

    async def request_json(self, address: Address) -> Response:
        _, exchange = await self._exchange(address)
        return Response(json.dumps(dump_exchange(exchange), indent=2), media_type="application/json")

    async def entry(self, address: Address) -> Response:
        log, position = await self._entry(address)
        return self._draw("entry.html", log=log, position=position, entry=dump_entry(log.at(position)))

    async def _find(self, address: Address, most: int) -> list[tuple[SessionInfo, Summary]]:
        found = []
        async for row in self._finder.find(address.query(), after=address.after()):
            found.append(row)
            if len(found) == most:
                break
        return found

    async def _entry(self, address: Address) -> tuple[Log, int]:
        log, position = await self._logs.whole(_name(address)), address.position("at") or 0
        if not log.length:
            raise _NotFound(str(family.unknown(log.name)))
        if not log.offset <= position < log.length:
            raise _NotFound(log.damage or f"This conversation has only {log.length:,} entries.")
        return log, position

    async def _exchange(self, address: Address) -> tuple[Log, Exchange]:
        """The model call at a position, or the one that gave the reply there."""
        log, position = await self._entry(address)
        exchange = log.exchanges.get(position)
        if exchange is None and log.at(position).kind == "reply":
            exchange = log.exchanges.get(position - 1)
        if exchange is None:
            raise _NotFound(log.problem or f"Entry {position} of this conversation is no model call.")
        try:
            dump_exchange(exchange)
        except DAMAGE as error:
            raise _NotFound(f"The record of this request is damaged: {error!r}.") from error
        return log, exchange

    def _error(self, status: int, title: str, message: str) -> Response:
        return self._draw("error.html", status, title=title, message=message)

    def _draw(self, template: str, status: int = 200, **values: Any) -> Response:
        text = self._templates.get_template(template).render(values)
        return HTMLResponse(text.encode(errors="backslashreplace"), status)  # Logs may hold lone surrogates.


def _name(address: Address) -> str:
    require(address.get("name"), "This address names no conversation. Choose one from the list.")
    return address.get("name")


def _label(store: Store) -> str:
    """Never the URL, which may hold a password."""
    if isinstance(store, SQLiteStore):
        return store.path.name
    return "PostgreSQL" if isinstance(store, PostgresStore) else "memory"
