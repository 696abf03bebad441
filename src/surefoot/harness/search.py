"""Web search: the provider's own where it has one, otherwise a back end that the user names."""

from __future__ import annotations

import asyncio
import html
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import urlencode, urlsplit

from surefoot.core.context import Context
from surefoot.core.errors import MissingRequirement, ModelConnectionError, require
from surefoot.core.model import Request
from surefoot.core.options import require_flag, require_seconds
from surefoot.core.tools import Tool, tool
from surefoot.models.transport import Endpoint, public_url

_MAX_QUERY_LENGTH = 400  # What Tavily and Brave take.
_MAX_REPLY_SIZE = 5_000_000
_SNIPPET_LENGTH = 500


@dataclass(frozen=True, slots=True)
class _Service:
    """How one search API is asked, and where its answer keeps things."""

    title: str
    path: str
    fields: Callable[[str, int], dict[str, Any]]
    base_url: str | None = None
    posts: bool = False
    key_variable: str | None = None
    key_header: tuple[str, str] = ("Authorization", "Bearer ")
    results: tuple[str, ...] = ("results",)
    snippet: str = "content"
    is_html: bool = False
    refusal: str = "Check the API key."


_SERVICES = {
    "searxng": _Service(
        "SearXNG",
        "/search",
        lambda query, count: {"q": query, "format": "json"},
        refusal="Add json to search.formats in its settings.yml, and check who may use it.",
    ),
    "tavily": _Service(
        "Tavily",
        "/search",
        lambda query, count: {"query": query, "max_results": count},
        base_url="https://api.tavily.com",
        posts=True,
        key_variable="TAVILY_API_KEY",
    ),
    "brave": _Service(
        "Brave",
        "/res/v1/web/search",
        lambda query, count: {"q": query, "count": count},
        base_url="https://api.search.brave.com",
        key_variable="BRAVE_API_KEY",
        key_header=("X-Subscription-Token", ""),
        results=("web", "results"),
        snippet="description",
        is_html=True,
    ),
}


class WebSearch:
    """Turns on the provider's hosted search. A model without one gets `web_search`, given a `backend`.

    `hosted=False` keeps the provider's search off. SearXNG needs a `base_url`; the others need an
    `api_key`, or their usual variable. A key in the environment never chooses a back end.
    """

    def __init__(
        self,
        backend: Literal["searxng", "tavily", "brave"] | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        hosted: bool = True,
        max_results: int = 5,
        timeout: float = 30.0,
    ) -> None:
        names = ", ".join(_SERVICES)
        require(backend in (None, *_SERVICES), f"Unknown search back end. Use one of {names}.")
        require(backend or not (base_url or api_key), f"Name the back end as well: one of {names}.")
        require(type(max_results) is int and 1 <= max_results <= 20, "max_results must be from 1 to 20.")
        require_seconds("timeout", timeout)
        require_flag("hosted", hosted)
        self._hosted = hosted
        self._tools: list[Tool] = []
        if backend:
            client = _Client(_SERVICES[backend], base_url, api_key, max_results, timeout)
            self._tools.append(tool(client.web_search, read_only=True, timeout=timeout + 5))

    def tools(self, context: Context) -> list[Tool]:
        if self._is_hosted(context):
            return []
        return [own for own in self._tools if own.name not in context.tools]  # The user's own comes first.

    def prepare(self, context: Context, request: Request) -> Request:
        return replace(request, hosted_search=True) if self._is_hosted(context) else request

    def _is_hosted(self, context: Context) -> bool:
        return self._hosted and context.model.profile.hosted_search


class _Client:
    def __init__(
        self, service: _Service, base_url: str | None, api_key: str | None, count: int, timeout: float
    ) -> None:
        base_url = base_url or service.base_url or ""
        require(
            re.match(r"https?://[^/\s]", base_url),
            f"{service.title} needs a base_url that starts with http:// or https://.",
        )
        self._key = (api_key or os.environ.get(service.key_variable or "", "")).strip()
        if service.key_variable and not self._key:
            raise MissingRequirement(f"{service.title} needs a key: set {service.key_variable} or api_key.")
        require(
            re.fullmatch(r"[!-~]*", self._key), "The search key has spaces or odd characters. Copy it anew."
        )
        self._headers = {"Accept": "application/json"}
        if self._key:
            self._headers[service.key_header[0]] = service.key_header[1] + self._key
        if service.posts:
            self._headers["Content-Type"] = "application/json"
        self._service, self._count, self._timeout = service, count, timeout
        self._endpoint = Endpoint(base_url)
        # People paste the address of the search page as often as that of the server.
        is_whole = urlsplit(base_url).path.rstrip("/").endswith(service.path)
        self._url = self._endpoint.url("" if is_whole else service.path)

    async def web_search(self, query: str) -> str:
        """Search the web."""
        if not query.strip() or len(query) > _MAX_QUERY_LENGTH:
            raise ValueError(f"query must be a few words, at most {_MAX_QUERY_LENGTH} characters.")
        title = self._service.title
        try:
            async with asyncio.timeout(self._timeout):
                status, body = await self._fetch(query)
        except TimeoutError:
            raise TimeoutError(f"{title} did not answer within {self._timeout:g} s.") from None
        except ModelConnectionError as error:
            raise ConnectionError(self._without_key(str(error))) from None
        if status != 200:
            # The body stays out of the message: servers quote the key that they refuse, whole or in part.
            raise ConnectionError(f"{title} answered {status}. {self._remedy(status, body)}")
        try:
            return self._without_key(self._report(json.loads(body)))
        except (ValueError, RecursionError, AttributeError, TypeError, LookupError):
            raise ConnectionError(
                f"{public_url(self._url)} did not send {title} results. Check the base_url."
            ) from None

    async def _fetch(self, query: str) -> tuple[int, bytes]:
        fields = self._service.fields(query, self._count)
        url, sent = self._url, None
        if self._service.posts:
            sent = json.dumps(fields).encode()
        else:
            url += ("&" if "?" in url else "?") + urlencode(fields, errors="replace")
        body = bytearray()
        async with self._endpoint.open(url, self._headers, sent) as response:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MAX_REPLY_SIZE:
                    raise ConnectionError(f"{self._service.title} sent more than 5 MB. Check the base_url.")
            return response.status_code, bytes(body)

    def _remedy(self, status: int, body: bytes) -> str:
        if status in (401, 403) or b"SUBSCRIPTION_TOKEN_INVALID" in body:
            return self._service.refusal
        if status in (402, 429, 432, 433):
            return "The rate limit or the plan's quota is used up."
        if status in (400, 422):
            return "Try a shorter, plainer query."
        return "Try again later." if status >= 500 else "Check the base_url."

    def _report(self, reply: Any) -> str:
        *outer, last = self._service.results
        for name in outer:
            reply = reply.get(name) or {last: []}  # Brave leaves the section out when it is empty.
        hits = [hit for hit in reply[last] if isinstance(hit, dict) and hit.get("url")][: self._count]
        if not hits and reply.get("unresponsive_engines"):
            raise ConnectionError("No results, as search engines did not answer. Try again later.")
        blocks = [
            f"{number}. {self._plain(hit.get('title'))}\n{''.join(hit['url'].split())[:2000]}\n"
            + self._plain(hit.get(self._service.snippet))
            for number, hit in enumerate(hits, 1)
        ]
        return "\n\n".join(map(str.strip, blocks)) or "No results. Try other words."

    def _plain(self, value: object) -> str:
        text = str(value or "")[: 4 * _SNIPPET_LENGTH]
        if self._service.is_html:
            text = html.unescape(re.sub(r"</?strong>", "", text))
        return " ".join(text.split())[:_SNIPPET_LENGTH]

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
