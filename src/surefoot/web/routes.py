"""From an HTTP request to a response, for either protocol."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from surefoot.agent import Agent, RunOptions
from surefoot.core.ancestry import require_name
from surefoot.core.errors import ConfigurationError, import_extra, require
from surefoot.core.generics import Deps
from surefoot.core.options import require_count, require_flag
from surefoot.web.exchange import Exchange
from surefoot.web.protocol import Protocol, Refusal

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response

Session: TypeAlias = str | Callable[[str], str]

MAX_BODY_SIZE = 10 * 2**20
_OPTIONS = [name for name in RunOptions.__annotations__ if name not in ("decisions", "results")]


async def ai_sdk_response(
    agent: Agent[Any, Deps],
    request: Request,
    *,
    session: Session,
    may_approve: bool = False,
    max_body_size: int = MAX_BODY_SIZE,
    **options: Unpack[RunOptions[Deps]],
) -> Response:
    """Answer the Vercel AI SDK's `useChat`. A POST runs the agent, and a GET attaches to its latest run.

    `session` is the conversation's name, or a function from the browser's chat id to that name.
    `may_approve` lets this request see and answer approvals. Other options are those of `agent.run`.
    """
    import_extra("starlette", "web")
    from surefoot.web.ai_sdk import AiSdk

    return await _respond(AiSdk, agent, request, session, may_approve, max_body_size, dict(options))


async def ag_ui_response(
    agent: Agent[Any, Deps],
    request: Request,
    *,
    session: Session,
    may_approve: bool = False,
    max_body_size: int = MAX_BODY_SIZE,
    **options: Unpack[RunOptions[Deps]],
) -> Response:
    """Answer an AG-UI client. A POST runs the agent, or attaches to its latest run if it brings nothing new.

    `session` is the conversation's name, or a function from the browser's thread id to that name.
    `may_approve` lets this request see and answer approvals. Other options are those of `agent.run`.
    """
    import_extra("starlette", "web")
    import_extra("ag_ui.core", "web")
    from surefoot.web.ag_ui import AgUi

    return await _respond(AgUi, agent, request, session, may_approve, max_body_size, dict(options))


async def _respond(
    kind: type[Protocol],
    agent: Agent[Any, Any],
    request: Request,
    session: Session,
    may_approve: bool,
    max_body_size: int,
    options: dict[str, Any],
) -> Response:
    from starlette.responses import PlainTextResponse, Response

    from surefoot.web.sending import EventStream

    require_flag("may_approve", may_approve)
    require_count("max_body_size", max_body_size)
    require(
        isinstance(session, str) or callable(session),
        "session takes the conversation's name, or a function from the browser's id to that name.",
    )
    for option in options.keys() - _OPTIONS:
        raise TypeError(f"Unknown option {option!r}. A route's run takes {', '.join(_OPTIONS)}.")
    try:
        if request.method not in kind.methods:
            raise Refusal(405, f"Use {' or '.join(kind.methods)}.")
        protocol = kind(await _body(request, max_body_size) if request.method == "POST" else None)
        name = _name(session, protocol, request)
        exchange = Exchange(agent, name, protocol, options, may_approve=may_approve)
        if request.method == "GET" and await exchange.is_empty():
            return Response(status_code=204, headers={"cache-control": "no-store"})
        await exchange.begin(may_run=request.method == "POST")
    except Refusal as refusal:  # As plain text, because the clients show the body as the error's message.
        headers = {"allow": ", ".join(kind.methods)} if refusal.status == 405 else {}
        return PlainTextResponse(
            str(refusal), refusal.status, headers | {"x-content-type-options": "nosniff"}
        )
    return EventStream(exchange, kind.headers)


def _name(session: Session, protocol: Protocol, request: Request) -> str:
    name = session if isinstance(session, str) else session(protocol.chat_id(request.scope["path"]))
    require(
        isinstance(name, str), f"The function for session must return a string, not {type(name).__name__}."
    )
    try:
        require_name(name)
    except ConfigurationError:
        raise Refusal(400, "The chat's id is empty, too long or not printable. Use another.") from None
    return name


async def _body(request: Request, limit: int) -> bytes:
    from starlette.requests import ClientDisconnect

    # Another site's page can post any other type with the user's cookies, and the browser would not ask.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "Send the body as application/json.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise Refusal(413, f"The body is larger than {limit:,} bytes. Send fewer messages or files.")
    except ClientDisconnect:
        raise Refusal(400, "The body broke off. Send it again.") from None
    return bytes(body)
