"""Makes each step an explicit choice between calling a tool, asking the user and answering.

The model gets the story so far as one message, which only grows at its end so that a prompt cache holds. It
thinks for a sentence before it chooses, and a server that can holds it to the choices that make sense.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from surefoot.control.coaching.step import Reader, Review, Step, words_in
from surefoot.control.coaching.turn import is_blank, is_question, outcomes_of
from surefoot.control.markup import defuse
from surefoot.control.mending import RECOVERED, rebuilt
from surefoot.core.events import Intervention, ReasoningDelta, TextDelta
from surefoot.core.messages import Document, Image, Message, ToolCall, new_id
from surefoot.core.model import ModelEvent, Request, Response, ToolSpec
from surefoot.evidence.ledger import Outcome, words_of

_HOW = """\
You can call these tools:
{tools}

Reply with one JSON object. Begin with a short "thought", and then make one choice:
{{"thought": "...", "calls": [{{"name": "...", "arguments": {{...}}}}]}} to use tools
{{"thought": "...", "answer": "..."}} to reply to the user
{{"thought": "...", "question": "..."}} to ask for a value that only the user knows
Get facts and ids from the tools, and never make them up."""
_FIRST = "If a tool is needed, call it."
_NEXT = "If all of that is done, answer with the facts. If not, call the tool for the next step."
_FAILED = "The last call failed. Do what its error says, or get the right value from another tool{others}."
_AGAIN = "Now call {tool} again, with the right value from the results."
_REST = "That call has been made. If a part of the task is left, call the tool for it. If not, answer."
_ANSWER = "Now reply to the user in plain words, from the results above. If they lack the answer, say so."
_LONGEST_THOUGHT = 160
_LONGEST_REMINDER = 300
_MOST_CALLS = 8
_ECHO = 0.6  # The share of their words that a question has in common with the prompt that it repeats.


class Choosing(Step):
    _may_be_done = False

    def _after_repeat(self, note: Intervention) -> Review:
        """It also repeats a call when a part of the task is left, so it gets that choice once more."""
        self._may_be_done = True
        return self._steer(self._turn.unused(), note, _REST)

    def _calling(self) -> tuple[Request, Reader]:
        turn = self._turn
        may_answer = may_ask = self._may_be_done or not self._is_steered
        advice = _NEXT if turn.outcomes else _FIRST
        if unresolved := turn.unresolved():
            # It gives up at the first error. Asking the user stays open, so no action is forced on it.
            last, may_ask = turn.outcomes[-1], True
            may_answer = may_answer and sum(bool(o.result.error) for o in turn.outcomes) > 1
            if last.result.error:
                untried = turn.untried()
                advice = _FAILED.format(others=f": {', '.join(untried[:6])}" if untried else "")
            elif last.call.name in turn.lookups:
                advice = _AGAIN.format(tool=unresolved[0])
                if unresolved[0] not in turn.lookups or is_blank(last):
                    may_answer = not self._is_steered
            else:
                may_answer = True
        may_ask = may_ask or any(spec.name not in turn.lookups for spec in self._tools)
        request = self._request
        asked = self._as_one_message(
            self._advice or advice, _HOW.format(tools=defuse("\n".join(map(_describe, request.tools))))
        )
        schema = _choice_schema(
            self._tools,
            request.output_schema,
            may_answer=may_answer and not self._is_forced,
            may_ask=may_ask and not self._is_forced,
        )
        return replace(asked, output_schema=schema if self._profile.constrained_decoding else None), _Choice()

    def _answering(self) -> Request:
        return self._as_one_message(_ANSWER)

    def _review_wording(self, response: Response) -> Review | None:
        turn, text = self._turn, response.text
        if not self._is_steered and turn.untried() and _is_echo(text, turn.prompt):
            return self._steer(
                turn.lookups, Intervention("tools_ignored", "the reply only gave the question back")
            )
        worked = (o.call.name for o in turn.outcomes if o.call.name not in turn.unresolved())
        if self._is_raw(text) or any(f"{name}(" in text and name not in turn.prompt for name in worked):
            return self._steer(
                (), Intervention("nudge", "the reply quoted a call or a result, and was no answer")
            )
        return None

    def _is_raw(self, text: str) -> bool:
        if (
            not text.startswith(("{", "["))
            or "json" in f"{self._request.instructions}{self._turn.prompt}".lower()
        ):
            return False
        return any(
            set(words_in(text)) <= set(words_in(outcome.result.content)) for outcome in self._turn.outcomes
        )

    def _as_one_message(self, advice: str, how: str = "") -> Request:
        messages = self._request.messages
        if self._turn.outcomes and len(self._turn.prompt) <= _LONGEST_REMINDER:
            advice = f"The user asked: {self._turn.prompt}\n{advice}"
        media = [part for message in messages for part in message.parts if isinstance(part, Image | Document)]
        system = [self._request.instructions, *(m.text for m in messages if m.role == "system"), how]
        story = "\n".join(_story(messages, as_code=bool(how)))
        return self._without_tools(
            [Message.user(*media, f"{story}\n\n{advice}")], "\n\n".join(filter(None, system))
        )


def _is_echo(text: str, prompt: str) -> bool:
    said, asked = set(words_in(text)), set(words_in(prompt))
    return is_question(text) and len(said & asked) >= _ECHO * len(said | asked)


def _story(messages: Sequence[Message], *, as_code: bool) -> Iterator[str]:
    for index, message in enumerate(messages):
        if message.role == "user":
            yield f"{'Note' if message.origin else 'User'}: {message.text}"
        elif message.role == "assistant" and message.text and not message.calls:
            yield f"You: {message.text}"
        elif message.calls:
            outcomes = outcomes_of(messages[index : index + 1 + len(message.calls)])
            yield from (_told(outcome, as_code=as_code) for outcome in outcomes)


def _told(outcome: Outcome, *, as_code: bool) -> str:
    """Where only an answer is wanted, a call is told in words, as the model would quote code."""
    call, result = outcome.call, outcome.result
    given = ", ".join(
        f"{key}={json.dumps(value, ensure_ascii=False)[:200]}" for key, value in call.arguments.items()
    )
    content = _unbraced(result.content.strip().removeprefix(f"{result.error}: "))
    in_words = f"You did this: {' '.join(words_of(call.name))}{given and ', with '}{given.replace('=', ' ')}"
    deed = f"You called {call.name}({given})" if as_code else in_words
    return defuse(f"{deed}. {'It failed' if result.error else 'Result'}: {content}")


def _unbraced(content: str) -> str:
    """A flat JSON record as plain text, as the model copies braces into its answer."""
    try:
        record = json.loads(content) if content.startswith("{") else None
    except (ValueError, RecursionError):
        return content
    if not record or any(isinstance(value, dict | list) for value in record.values()):
        return content
    return "; ".join(
        f"{key}: {value if isinstance(value, str) else json.dumps(value)}" for key, value in record.items()
    )


def _describe(spec: ToolSpec) -> str:
    """One line, as each token takes a small machine a twentieth of a second to read."""
    required, parameters = spec.parameters.get("required", ()), []
    for name, schema in spec.parameters.get("properties", {}).items():
        schema = dict(schema) if isinstance(schema, Mapping) else {}
        about = schema.pop("description", "")
        kind = (
            schema["type"]
            if schema.keys() == {"type"}
            else json.dumps(schema, ensure_ascii=False, default=dict)
        )
        notes = [
            str(kind),
            *([] if name in required else ["optional"]),
            *([about.rstrip(".")] if about else []),
        ]
        parameters.append(f"{name} ({', '.join(notes)})")
    shared = spec.parameters.get("$defs") or spec.parameters.get("definitions")
    definitions = f" Definitions: {json.dumps(shared, ensure_ascii=False, default=dict)}" if shared else ""
    return f"- {spec.name}: {spec.description} Arguments: {'; '.join(parameters) or 'none'}.{definitions}"


def _choice_schema(
    specs: Sequence[ToolSpec], output: Mapping[str, Any] | None, *, may_answer: bool, may_ask: bool
) -> dict[str, Any]:
    calls = [_record(name={"const": spec.name}, arguments=_embeddable(spec.parameters)) for spec in specs]
    choices = {"calls": {"type": "array", "items": {"anyOf": calls}, "minItems": 1, "maxItems": _MOST_CALLS}}
    if may_answer:
        choices["answer"] = _embeddable(output) if output else {"type": "string"}
    if may_ask and not output:
        choices["question"] = {"type": "string"}
    thought = {"type": "string", "maxLength": _LONGEST_THOUGHT}
    return {"anyOf": [_record(thought=thought, **{key: schema}) for key, schema in choices.items()]}


def _record(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _embeddable(schema: Mapping[str, Any]) -> dict[str, Any]:
    """References would point at the wrong root inside another schema."""
    return {"type": "object"} if '"$ref"' in json.dumps(schema, default=dict) else dict(schema)


class _Choice(Reader):
    """Reads the model's choice as it streams. A reply in any other form passes on, for repair to read."""

    def __init__(self) -> None:
        self._raw = ""
        self._read = 0
        self._shown = {"thought": "", "text": ""}

    def feed(self, event: ModelEvent) -> Iterator[ModelEvent]:
        if isinstance(event, TextDelta):
            self._raw += event.text
            if len(self._raw) > self._read * 1.02:  # So that a long reply is not parsed at each token.
                self._read = len(self._raw)
                yield from self._show(_fields(self._raw))
        elif isinstance(event, Response):
            self.response = _chosen(event)
        elif isinstance(event, Intervention | ReasoningDelta):
            yield event

    def _show(self, fields: Mapping[str, Any]) -> Iterator[ModelEvent]:
        answer = fields.get("answer")  # A question, or an answer that opens like data, waits for the review.
        for key, delta, text in (
            ("thought", ReasoningDelta, fields.get("thought")),
            ("text", TextDelta, None if str(answer).startswith(("{", "[")) else answer),
        ):
            if isinstance(text, str) and len(text) > len(self._shown[key]):
                yield delta(text[len(self._shown[key]) :])
                self._shown[key] = text


def _fields(raw: str) -> dict[str, Any]:
    import pydantic_core

    try:
        body = re.sub(r"\A\s*(?:<think>\s*</think>\s*)?(?:```(?:json)?)?", "", raw)
        value = pydantic_core.from_json(body, allow_partial="trailing-strings")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _chosen(response: Response) -> Response:
    fields = _fields(response.text)
    if not fields.keys() & {"thought", "calls"}:
        return response
    thought, listed = str(fields.get("thought", "")), fields.get("calls")
    said = fields.get("answer", fields.get("question"))
    is_whole = response.text.rstrip().rstrip("`\n").endswith("}") and response.finish_reason != "length"
    calls = []
    for item in listed if isinstance(listed, list) else ():
        if isinstance(item, dict) and isinstance(arguments := item.get("arguments", {}), dict):
            problem = None if is_whole else "cut_off"
            call = ToolCall(str(item.get("name")), arguments, id=new_id(RECOVERED), problem=problem)  # type: ignore[arg-type]
            calls += [call] if call not in calls else []
    if said is None or calls:
        said = ""
    text = said if isinstance(said, str) else json.dumps(said, ensure_ascii=False)
    return rebuilt(response, text, calls, thought)
