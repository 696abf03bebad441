"""Seeded properties over replies that are spliced together from markup, its pieces and Markdown."""

import os
import random

import pytest

from surefoot.control import Sanitizer, parse_tool_calls, sanitize
from surefoot.control.markup import ArgumentsError, defuse, repair_arguments
from surefoot.core.events import Retraction
from tests.markup.support import TOOLS, events, rows, shown, thought
from tests.markup.writers import REASONING, RESULT_TURNS, RESULTS

ROUNDS = int(os.environ.get("SUREFOOT_FUZZ_ROUNDS", "120"))
SAMPLES = [row["text"] for name in ("calls.jsonl", "sanitize.jsonl") for row in rows(name)]
TAGS = [tag for pair in REASONING + RESULTS + RESULT_TURNS for tag in pair]
PLAIN = [
    *("\n", "\n", "\n\n", "\r\n", " ", "    ", "\t", "`", "``", "```", "```py\n", "~~~", "> ", "- ", "1. "),
    *("word ", "Done. ", "a ", " of", " fun ", "< ", "<b>", "[1]", "{", "}", "]", '"', "'", "\\", ",", "é🌴"),
]
PIECES = [*PLAIN, *PLAIN, *TAGS, "<", "[", "<|im_", "end|>", "<eos>", "<s>", "</s>", "<tool_call>", "\ud800"]


def reply(rng):
    parts = []
    for _ in range(rng.randint(1, 10)):
        part = rng.choice(SAMPLES if rng.random() < 0.25 else PIECES)
        if part and rng.random() < 0.25:
            cut = rng.randrange(len(part))
            part = rng.choice([part[:cut], part[cut:], part[:cut] + rng.choice(PIECES) + part[cut:]])
        parts.append(part)
    return "".join(parts)


def chunked(text, rng):
    longest, start = rng.choice([1, 4, 30]), 0
    while start < len(text):
        size = rng.randint(0, longest)
        yield text[start : start + size]
        start += size


@pytest.mark.parametrize("seed", range(3))
def test_streamed_equals_whole_and_is_idempotent(seed):
    rng = random.Random(seed)
    options = ("strip_think", "strip_thought", "preserve_code_blocks", "preserve_inline_code")
    for _ in range(ROUNDS):
        text = reply(rng)
        clean = sanitize(text)
        assert sanitize(clean) == clean, text
        varied = Sanitizer(
            **{option: rng.random() < 0.5 for option in options}, model=rng.choice([None, "qwen"])
        )
        for sanitizer in (Sanitizer(), varied, Sanitizer(tools=TOOLS)):
            whole = sanitizer.sanitize(text)
            streamed = events(sanitizer, chunked(text, rng), hold=rng.random() < 0.5)
            assert (shown(streamed), thought(streamed)) == (whole.content, whole.reasoning), text
            assert whole.stripped == (whole.content != text), text
        assert parse_tool_calls(text, TOOLS, results=[reply(rng)]).text == whole.content, text
        opened = [shown(events(varied, chunks, in_reasoning=True)) for chunks in ([text], chunked(text, rng))]
        assert opened[0] == opened[1], text


def test_plain_text_is_unchanged_and_never_retracted():
    rng = random.Random(7)
    sanitizer = Sanitizer(tools=TOOLS)
    for _ in range(ROUNDS):
        text = "".join(rng.choices(PLAIN, k=30))
        streamed = events(sanitizer, chunked(text, rng))
        assert sanitize(text) == defuse(text) == parse_tool_calls(text, TOOLS).text == shown(streamed) == text
        assert not any(isinstance(event, Retraction) for event in streamed)


def test_defused_text_holds_no_markup_and_repair_raises_only_its_own_error():
    rng = random.Random(8)
    for _ in range(ROUNDS):
        text = reply(rng)
        assert sanitize(defuse(text) + "\n") == defuse(text) + "\n", text
        try:
            assert isinstance(repair_arguments(text[text.find("{") :]), dict)
        except ArgumentsError as error:
            assert str(error)
