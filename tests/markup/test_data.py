import json

import pytest

from surefoot.control import Sanitizer, parse_tool_calls, sanitize
from tests.markup.support import TOOLS, events, pieces, rows, shown


@pytest.mark.parametrize("row", rows("calls.jsonl"), ids=lambda row: row["id"])
def test_calls(row):
    parsed = parse_tool_calls(row["text"], TOOLS)
    found = [{"name": call.name, "arguments": call.arguments} for call in parsed.calls]
    # As JSON, so that 1, 1.0 and True differ.
    assert json.dumps(found, sort_keys=True) == json.dumps(row["calls"], sort_keys=True)
    if row["calls"]:
        assert (parsed.status, sanitize(parsed.text)) == ("calls", parsed.text)
    elif row["kind"] == "neg_truncated":
        assert (parsed.status, parsed.text, parsed.problems[0].kind) == ("malformed", "", "cut_off")
    elif row["kind"] not in ("neg_unknown_tool", "neg_in_reasoning"):
        assert (parsed.status, parsed.text) == ("plain", row["text"])
    for size in (1, 3, 16):
        for hold in (False, True):
            assert shown(events(Sanitizer(tools=TOOLS), pieces(row["text"], size), hold=hold)) == parsed.text


@pytest.mark.parametrize("row", rows("sanitize.jsonl"), ids=lambda row: row["id"])
def test_sanitize(row):
    text = row["text"]
    clean = sanitize(text)
    assert clean.strip() == row["clean"].strip()
    assert sanitize(clean) == clean
    if row["kind"].startswith("keep"):
        assert clean == text
    splits = [[text[:cut], text[cut:]] for cut in range(len(text))]
    for chunks in [*splits, pieces(text, 1), pieces(text, 3)]:
        assert shown(events(Sanitizer(), chunks)) == clean
