import json
from pathlib import Path

from surefoot.control import parse_tool_calls
from surefoot.core.events import ReasoningDelta, Retraction, TextDelta

DATA = Path(__file__).parent.parent / "data"
TOOLS = json.loads((DATA / "tools.json").read_text(encoding="utf-8"))


def rows(name):
    return [json.loads(line) for line in (DATA / name).read_text(encoding="utf-8").split("\n") if line]


def calls(text, **options):
    return [(call.name, call.arguments) for call in parse_tool_calls(text, TOOLS, **options).calls]


def pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def events(sanitizer, chunks, **options):
    stream = sanitizer.stream(**options)
    return [event for chunk in chunks for event in stream.feed(chunk)] + stream.finish()


def shown(events):
    text = ""
    for event in events:
        if isinstance(event, TextDelta):
            assert event.text
            text += event.text
        elif isinstance(event, Retraction):
            assert 0 < event.length <= len(text)
            text = text[: -event.length]
    return text


def thought(events):
    return "".join(event.text for event in events if isinstance(event, ReasoningDelta))
