"""The record of a run: what it takes to rebuild each request as it was sent, and each reply as it came.

Only what the rest of the log does not imply is stored. A `run` entry names the agent. A `call` entry holds
what changed in the request since the last one, and the reply if it was mended. An ordinary step needs none.
"""

from __future__ import annotations

import json
import operator
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import compress, count
from typing import TYPE_CHECKING, Any

from surefoot.core import records
from surefoot.core.conversation import Conversation
from surefoot.core.errors import SurefootError
from surefoot.core.events import Intervention, Retraction, TextDelta
from surefoot.core.messages import Message, Text
from surefoot.core.model import (
    Model,
    ModelEvent,
    ModelWrapper,
    Profile,
    Request,
    Response,
    Settings,
    ToolSpec,
)
from surefoot.core.store import Entry

if TYPE_CHECKING:
    from surefoot.core.tools import Tool

_SECRET_NAME = re.compile(r"(?i)(?:api|access|private).?key|secret|password|authorization|credential|token$")
_LEAST_SHARED = 100  # Characters that a message must share with the last request's, to be stored as its rest.
_PROFILE_FIELDS = [item.name for item in fields(Profile) if item.name != "price"]


def without_secrets(value: Any) -> Any:
    """A JSON copy in which text under a name such as `api_key` is left out."""

    def as_json(other: object) -> object:
        return dict(other) if isinstance(other, Mapping) else f"<{type(other).__name__}>"

    def mask(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {k: "[left out]" if isinstance(v, str) and _SECRET_NAME.search(k) else v for k, v in pairs}

    return json.loads(json.dumps(value, default=as_json, skipkeys=True), object_pairs_hook=mask)


class Record:
    """What the entries so far say of the agent and of its latest request.

    `setup` refers by number to `values`, each of which is stored once. The request's messages are `head`,
    where a number is one of the conversation's messages, and then the conversation from `tail` on.
    """

    def __init__(self) -> None:
        self.about: Mapping[str, Any] = {}
        self.values: list[Any] = []
        self.setup: Mapping[str, Any] = {}
        self.head: list[int | Message] = []
        self.tail = 0

    def apply(self, entry: Entry) -> None:
        data = entry.data
        if entry.kind == "run":
            self.about = data
        elif entry.kind == "call":
            self.values += data.get("values", ())
            if "setup" in data:
                self.setup = {**self.setup, **data["setup"]}
            if change := data.get("messages"):
                head = self.head[: change["keep"]]
                for item in change["add"]:
                    head += self._load_item(item, len(head))
                self.head, self.tail = head, change["tail"]

    def _load_item(self, item: Any, place: int) -> Sequence[int | Message]:
        if isinstance(item, list):
            return range(*item)
        if "same" not in item:
            return [records.load_message(item)]
        earlier = self.head[place]
        assert isinstance(earlier, Message)
        last = earlier.parts[-1]
        assert isinstance(last, Text)
        return [replace(earlier, parts=(*earlier.parts[:-1], Text(last.text[: item["same"]] + item["text"])))]


def introduce(log: Conversation, about: Mapping[str, Any]) -> None:
    """Say who runs the conversation, unless the log says so already. Earlier metadata stays."""
    known = log.view(Record).about
    about = {**about, "metadata": {**known.get("metadata", {}), **about.get("metadata", {})}}
    if about != known:
        log.add("run", about)


@dataclass(slots=True)
class _Call:
    request: Request
    profile: Profile
    reply: Response | None = None
    error: Exception | None = None
    interventions: list[Intervention] = field(default_factory=list)


class Recorder:
    """Watches the models beneath the hardening, and writes their calls to the log.

    `offer` gives the instructions and tools as the agent had them, before any were worded for the model.
    """

    def __init__(self, log: Conversation, offer: Callable[[], tuple[str, Mapping[str, Tool]]]) -> None:
        self._log, self._offer = log, offer
        self._calls: list[_Call] | None = None  # Those of the step under way.
        self._setup: tuple[Any, ...] = ()
        record = log.view(Record)
        self._head = [log.messages[item] if isinstance(item, int) else item for item in record.head]
        self._tail = record.tail
        self._numbers: dict[str, int] = {}
        self._places: dict[int, int] = {}

    def watch(self, model: Model) -> Model:
        return _Watched(model, self._ended)

    @contextmanager
    def step(self) -> Iterator[Callable[[Response], None]]:
        """Around one step's calls. The function that it yields takes the reply, just before it is logged."""
        calls = self._calls = []

        def write(mended: Response | None = None) -> None:
            for call in calls:
                self._write(call, mended if call is calls[-1] else None, is_alone=len(calls) == 1)

        try:
            yield write
        except Exception:
            write()
            raise
        finally:
            self._calls = None

    def _ended(self, call: _Call) -> None:
        if self._calls is None:
            self._log.add("call", self._changes(call) | _outcome(call) | {"side": True})
        else:
            self._calls.append(call)

    def _write(self, call: _Call, mended: Response | None, *, is_alone: bool) -> None:
        data, raw = self._changes(call), call.reply
        if not (
            raw and mended and (raw.message, raw.finish_reason) == (mended.message, mended.finish_reason)
        ):
            data |= _outcome(call)
        if call.interventions:
            data["interventions"] = [asdict(item) for item in call.interventions]
        if data or not is_alone:
            self._log.add("call", data)

    def _changes(self, call: _Call) -> dict[str, Any]:
        request, (briefing, tools) = call.request, self._offer()
        setup = (
            request.instructions,
            request.tools,
            request.settings,
            request.output_schema,
            request.hosted_search,
            call.profile,
            briefing,
            *tools.values(),
        )
        changes = {} if setup == self._setup else self._setup_changes(call, briefing, tools)
        self._setup = setup
        if list(request.messages) != self._head + self._log.messages[self._tail :]:
            changes["messages"] = self._message_changes(request.messages)
        return changes

    def _setup_changes(self, call: _Call, briefing: str, tools: Mapping[str, Tool]) -> dict[str, Any]:
        record, request = self._log.view(Record), call.request
        new: list[Any] = []
        for index in range(len(self._numbers), len(record.values)):
            self._numbers[json.dumps(record.values[index])] = index

        def number(value: Any) -> int | None:
            if not value:
                return None
            text = json.dumps(value, default=dict)
            if text not in self._numbers:
                self._numbers[text] = len(record.values) + len(new)
                new.append(json.loads(text))
            return self._numbers[text]

        def numbers(specs: Sequence[ToolSpec]) -> list[int | None] | None:
            return [number([spec.name, spec.description, spec.parameters]) for spec in specs] or None

        setup = {
            "instructions": number(request.instructions),
            "tools": numbers(request.tools),
            "settings": number(without_secrets(_unlike(request.settings, Settings()))),
            "output_schema": number(request.output_schema),
            "hosted_search": request.hosted_search or None,
            "profile": number(
                {k: v for k, v in _unlike(call.profile, Profile()).items() if k in _PROFILE_FIELDS}
            ),
            "briefing": number(briefing),
            "toolbox": numbers([tool.spec for tool in tools.values()]),
            "traits": number({name: traits for name, tool in tools.items() if (traits := _traits(tool))}),
        }
        changed = {name: value for name, value in setup.items() if value != record.setup.get(name)}
        return {name: value for name, value in (("values", new), ("setup", changed)) if value}

    def _message_changes(self, sent: Sequence[Message]) -> dict[str, Any]:
        logged, before = self._log.messages, self._head
        in_tail = shared_length(sent[::-1], logged[::-1])
        head = list(sent[: len(sent) - in_tail])
        keep = shared_length(head, before)
        self._head, self._tail = before[:keep] + head[keep:], len(logged) - in_tail
        known = len(self._places)
        self._places.update(zip(map(id, logged[known:]), count(known)))

        added: list[Any] = []
        for place, message in enumerate(head[keep:], keep):
            if (index := self._places.get(id(message))) is None:
                is_literal = place < len(before) and id(before[place]) not in self._places
                added.append(
                    (is_literal and _rest_of(message, before[place])) or records.dump_message(message)
                )
            elif added and isinstance(added[-1], list) and added[-1][1] == index:
                added[-1][1] += 1
            else:
                added.append([index, index + 1])
        return {"keep": keep, "add": added, "tail": self._tail}


def shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items both begin with. Most are the very same objects, which is quick to see."""
    unlike = (i for i in compress(count(), map(operator.is_not, one, other)) if one[i] != other[i])
    return next(unlike, min(len(one), len(other)))


def _rest_of(message: Message, earlier: Message) -> dict[str, Any] | None:
    """A coached model gets one message that grows, and storing it whole each time would be quadratic."""
    if (message.role, message.origin, message.parts[:-1]) != (
        earlier.role,
        earlier.origin,
        earlier.parts[:-1],
    ):
        return None
    match message.parts[-1:], earlier.parts[-1:]:
        case [Text(text)], [Text(earlier_text)] if (
            same := shared_length(text, earlier_text)
        ) >= _LEAST_SHARED:
            return {"same": same, "text": text[same:]}
    return None


def _unlike(value: Any, default: Any) -> dict[str, Any]:
    own = {item.name: getattr(value, item.name) for item in fields(default)}
    return {name: item for name, item in own.items() if item != getattr(default, name)}


def _traits(tool: Tool) -> dict[str, Any]:
    return {name: value for name in ("read_only", "polls", "requires") if (value := getattr(tool, name))}


def _outcome(call: _Call) -> dict[str, Any]:
    outcome: dict[str, Any] = {}
    if reply := call.reply:
        outcome["reply"] = {
            "message": records.dump_message(reply.message),
            "finish_reason": reply.finish_reason,
        }
    if call.error:
        outcome["error"] = dump_failure(call.error)
    return outcome


def dump_failure(error: Exception) -> dict[str, Any]:
    """Surefoot's own errors are free of keys. The text of any other may not be, so only its type is kept."""
    if isinstance(error, SurefootError):
        return records.dump_error(error)
    return {"type": type(error).__name__, "message": f"{type(error).__name__} was raised.", "fields": {}}


class _Watched(ModelWrapper):
    def __init__(self, model: Model, ended: Callable[[_Call], None]) -> None:
        super().__init__(model)
        self._ended = ended

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        call, texts = _Call(request, self.profile), []
        try:
            async with aclosing(self.model.stream(request)) as events:
                async for event in events:
                    if isinstance(event, TextDelta):
                        texts.append(event.text)
                    elif isinstance(event, Response):
                        call.reply = event
                    elif isinstance(event, Intervention):
                        call.interventions.append(event)
                    elif isinstance(event, Retraction) and event.length:
                        texts = ["".join(texts)[: -event.length]]
                    yield event
        except GeneratorExit:  # Hardening hung up on a reply without end.
            call.reply = call.reply or Response(
                message=Message.assistant("".join(texts)), finish_reason="repetition"
            )
            raise
        except Exception as error:
            call.error = error
            if texts and not call.reply:
                call.reply = Response(message=Message.assistant("".join(texts)), finish_reason="length")
            raise
        finally:
            if call.reply or call.error:
                self._ended(call)
