"""Keeps a model's replies on disk, so that only a changed request reaches the model again."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from surefoot.core import records
from surefoot.core.errors import SurefootError
from surefoot.core.events import Intervention, ReasoningDelta, Retraction, TextDelta
from surefoot.core.model import Model, ModelEvent, ModelWrapper, Request, Response, Usage


@dataclass(frozen=True, slots=True)
class ReplyCache:
    """One JSON file for each request to `model`. A damaged file is a miss, and a full disk keeps nothing."""

    folder: Path
    model: object
    reads: bool = True

    def get(self, request: object) -> Any:
        with suppress(OSError, ValueError):
            return json.loads(self._path(request).read_bytes()) if self.reads else None
        return None

    def put(self, request: object, value: object) -> None:
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self.folder, suffix=".part", delete=False) as file:
                json.dump(value, file)
            os.replace(file.name, self._path(request))

    def _path(self, request: object) -> Path:
        # Keys stay in their order, as the order of a schema's fields changes what a model writes.
        text = json.dumps([self.model, request], default=str)
        return self.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.json"


@dataclass(slots=True)
class Savings:
    calls: int = 0
    seconds: float = 0.0


class Cached(ModelWrapper):
    """Answers a request at temperature 0 from the cache, and counts that in `savings`."""

    def __init__(self, model: Model, cache: ReplyCache, savings: Savings) -> None:
        super().__init__(model)
        self._cache, self._savings = cache, savings

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        key, can_keep = _key(request), request.settings.temperature == 0
        if can_keep and (found := _restored(self._cache.get(key))):
            response, seconds = found
            self._savings.calls += 1
            self._savings.seconds += seconds
            if response.message.reasoning:
                yield ReasoningDelta(response.message.reasoning)
            if response.text:
                yield TextDelta(response.text)
            yield response
            return
        began = time.monotonic()
        async with aclosing(self.model.stream(request)) as events:
            async for event in events:
                if isinstance(event, Intervention | Retraction):
                    can_keep = False  # The reply alone would not tell the whole story.
                elif isinstance(event, Response) and can_keep and not event.interventions:
                    self._cache.put(key, _stored(event, time.monotonic() - began))
                yield event


def _key(request: Request) -> str:
    """The request as text, with numbers for the ids of calls, which are random."""
    plain = {item.name: getattr(request, item.name) for item in fields(request) if item.compare}
    plain["messages"] = [records.dump_message(message) for message in request.messages]
    text = json.dumps(plain, default=asdict)
    for number, call in enumerate(call for message in request.messages for call in message.calls):
        text = text.replace(json.dumps(call.id), f'"#{number}"')
    return text


def _stored(response: Response, seconds: float) -> dict[str, Any]:
    return {
        "message": records.dump_message(response.message),
        "finish_reason": response.finish_reason,
        "usage": response.usage and asdict(response.usage),
        "model": response.model,
        "cost": response.cost,
        "seconds": round(seconds, 2),
    }


def _restored(stored: Any) -> tuple[Response, float] | None:
    with suppress(LookupError, TypeError, ValueError, AttributeError, SurefootError):
        response = Response(
            message=records.load_message(stored["message"]),
            finish_reason=stored["finish_reason"],
            usage=stored["usage"] and Usage(**stored["usage"]),
            model=stored["model"],
            cost=None if stored.get("cost") is None else float(stored["cost"]),
        )
        return response, float(stored["seconds"])
    return None
