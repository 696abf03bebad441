"""Sends the client's own JSON on, when the model speaks the client's protocol."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import groupby
from operator import is_
from typing import Any

from surefoot.core.errors import BadRequestError
from surefoot.core.messages import Message, Text
from surefoot.core.model import Request, Settings
from surefoot.gateway.protocol import JSON, Inbound, Writer
from surefoot.models.wire import dumps

Encode = Callable[[Request], bytes]

_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_SETTINGS = [item.name for item in fields(Settings) if item.name != "extra"]
_NO_CACHING = {"cache_control": None}  # Breakpoints are few, and the client's to place.


def untranslatable(inbound: Inbound) -> str:
    return (
        f"The gateway cannot translate {inbound.foreign[0]} for this model, which speaks another API. "
        "Leave it out, or serve a model that speaks this one."
    )


class Passthrough:
    """The model's encoder writes only what was changed or added on the way. The rest is the client's."""

    def __init__(self, inbound: Inbound, headers: Mapping[str, str], writer: Writer) -> None:
        self._inbound, self._writer = inbound, writer
        self._headers = inbound.headers_from(headers)

    def speaks(self, api: str) -> bool:
        return api == self._inbound.api

    def headers(self, api: str) -> Mapping[str, str]:
        return self._headers if self.speaks(api) else {}

    def observe(self, value: Any) -> None:
        if isinstance(value, dict):
            self._writer.observe(value)

    def body(self, api: str, request: Request, encode: Encode) -> bytes:
        self._writer.begin(is_relayed=self.speaks(api))
        if not self.speaks(api):
            if self._inbound.foreign:  # This is a fallback model, which would answer without it.
                raise BadRequestError(untranslatable(self._inbound))
            return encode(_without_late_system(request))
        inbound, asked = self._inbound, self._inbound.request
        dropped = ["model", *(_TOOL_FIELDS if asked.tools and not request.tools else ())]
        has_new_schema = request.output_schema is not asked.output_schema
        is_rewritten = has_new_schema or request.instructions != asked.instructions
        if has_new_schema:
            dropped.append(inbound.schema_field)
        if is_rewritten:
            dropped.append("system")
        changed = {
            name: value
            for name in _SETTINGS
            if (value := getattr(request.settings, name)) != getattr(asked.settings, name)
        }
        changes = Request(
            messages=(),
            instructions=request.instructions if is_rewritten else "",
            settings=Settings(**changed, extra={**request.settings.extra, **_NO_CACHING}),
            output_schema=request.output_schema if has_new_schema else None,
        )
        own: JSON = json.loads(encode(changes))
        own.pop("stream", None)
        if not inbound.is_stream:
            own.pop("stream_options", None)
        preamble = own["messages"] if is_rewritten else inbound.preamble
        # A null says nothing, so it must not undo a default, such as the local model's token limit.
        dropped += [name for name in own if inbound.body.get(name) is None]
        kept = {name: value for name, value in inbound.body.items() if name not in dropped}
        messages = preamble + self._history(request.messages, encode)
        return dumps(inbound.for_model(own | kept | {"messages": messages}))

    def _history(self, messages: Sequence[Message], encode: Encode) -> list[JSON]:
        inbound, asked = self._inbound, self._inbound.request.messages
        if len(messages) >= len(asked) and all(map(is_, asked, messages)):
            if len(messages) == len(asked):
                return inbound.history
            # How feedback is written may depend on what it follows.
            return inbound.history + _encoded(messages, encode)[len(_encoded(asked, encode)) :]
        history: list[JSON] = []
        for is_original, group in groupby(messages, self._is_original):
            run = list(group)
            history += [inbound.originals[id(m)] for m in run] if is_original else _encoded(run, encode)
        return history

    def _is_original(self, message: Message) -> bool:
        # A call needs its result beside it.
        return id(message) in self._inbound.originals and not message.calls


def _without_late_system(request: Request) -> Request:
    """Many chat templates take a system message only at the start, so a later one joins the user's turn.

    Moving it to the start instead would spoil the server's cache of the prompt.
    """
    if all(message.role != "system" for message in request.messages):
        return request
    messages: list[Message] = []
    for is_said, group in groupby(request.messages, lambda message: message.role in ("user", "system")):
        run = list(group)
        if is_said and any(message.role == "system" for message in run):
            parts = [part for message in run if message.parts for part in (Text("\n\n"), *message.parts)]
            run = [Message("user", tuple(parts[1:]))]
        messages += run
    return replace(request, messages=messages)


def _encoded(messages: Sequence[Message], encode: Encode) -> list[JSON]:
    body = json.loads(encode(Request(messages=messages, settings=Settings(extra=_NO_CACHING))))
    return list(body["messages"])
