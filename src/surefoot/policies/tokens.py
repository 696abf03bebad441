"""Estimates of tokens, for the time before a provider has reported any."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TypeAlias

from surefoot.core.errors import ToolCallingUnsupported
from surefoot.core.events import CallDelta, ReasoningDelta, Retraction, TextDelta
from surefoot.core.messages import Document, Image, Message, Reasoning, Text, ToolCall, ToolResult
from surefoot.core.model import ModelEvent, Request, Response, Usage

Estimator: TypeAlias = Callable[[str], int]
MEDIA_TOKENS = 1000  # For an image or a document, whose size in bytes says little about its cost.
_TAIL = 256  # Characters of a stream that are estimated together.


def approximate_token_count(text: str) -> int:
    """One token per four UTF-8 bytes, rounded up."""
    return (len(text if text.isascii() else text.encode(errors="surrogatepass")) + 3) // 4


def request_tokens(request: Request, estimator: Estimator) -> int:
    """Each message is estimated once, however many requests carry it."""

    def build(message: Message) -> int:
        return message_tokens(message, estimator)

    texts = [request.instructions]
    texts += [f"{t.name}{t.description}{json.dumps(t.parameters, default=dict)}" for t in request.tools]
    if request.output_schema:
        texts.append(json.dumps(request.output_schema, default=dict))
    key = ("tokens", estimator)
    history = sum([message.cached(key, build) for message in request.messages])
    return history + sum(estimator(text) for text in texts if text)


def message_tokens(message: Message, estimator: Estimator) -> int:
    texts, media = [], 0
    for part in message.parts:
        if isinstance(part, Text | Reasoning):
            texts.append(part.text)
        elif isinstance(part, ToolCall):
            texts += [part.name, part.raw_arguments]
        elif isinstance(part, ToolResult):
            texts.append(part.content)
        elif isinstance(part, Image | Document):
            media += MEDIA_TOKENS
    return media + (estimator(text) if (text := "".join(texts)) else 0)


class Meter:
    """The tokens of one call so far: estimates at first, then the figures that the provider reports."""

    def __init__(self, request: Request, estimator: Estimator) -> None:
        self.input = request_tokens(request, estimator)
        self._estimator = estimator
        self._output = 0
        self._earlier, self._tail = 0, ""
        self._texts: list[str] = []
        self._response: Response | None = None

    @property
    def usage(self) -> Usage:
        return Usage(input_tokens=self.input, output_tokens=self._output)

    @property
    def response(self) -> Response:
        """The reply, or the text that has arrived of it."""
        return self._response or Response(
            message=Message.assistant("".join(self._texts)), finish_reason="length"
        )

    def feed(self, event: ModelEvent) -> int:
        """The tokens that this event adds. A response may correct the estimates downwards."""
        before = self.input + self._output
        if isinstance(event, (TextDelta, ReasoningDelta, CallDelta)) and event.text:
            if isinstance(event, TextDelta):
                self._texts.append(event.text)
            # Rounding each delta up would overcharge, and estimating the whole text each time is quadratic.
            self._tail += event.text
            self._output = self._earlier + self._estimator(self._tail)
            if len(self._tail) > _TAIL:
                self._earlier, self._tail = self._output - 1, ""
        elif isinstance(event, Retraction):
            text = "".join(self._texts)
            self._texts = [text[: max(0, len(text) - event.length)]]
        elif isinstance(event, Response):
            self._settle(event)
        return self.input + self._output - before

    def is_free(self, error: Exception) -> bool:
        """Whether a call that failed like this gets the charge for its input back."""
        return isinstance(error, ToolCallingUnsupported)  # The server has only now said so.

    def _settle(self, response: Response) -> None:
        self._response, usage = response, response.usage
        if usage and usage.total_tokens:  # Some servers send zeros in place of nothing.
            self.input, self._output = usage.input_tokens, usage.output_tokens
        else:
            self._output = max(self._output, message_tokens(response.message, self._estimator))
