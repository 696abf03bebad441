"""Real response bodies of twenty providers, served over loopback. They are not part of the repository."""

import json
import re
from pathlib import Path

import pytest

from surefoot.control import sanitize
from surefoot.core import errors
from surefoot.core.events import TextDelta
from surefoot.core.messages import Message
from surefoot.core.records import dump_message, load_message
from tests.models.providers import HELLO, OK, ask, connect
from tests.support.server import Raw

PATH = Path(__file__).parents[3] / "shared/data/wire.jsonl"
ROWS = [json.loads(line) for line in PATH.read_bytes().splitlines()] if PATH.exists() else []
TOO_LONG = ("anthropic-20", "deepseek-08", "ollama-cloud-03", "openrouter-07", "perplexity-03", "openai-18")

pytestmark = pytest.mark.skipif(not ROWS, reason=f"The recordings are not at {PATH}.")


def is_failure(row):
    return row["status"] != 200 or row["id"].endswith("error-in-200")


def rows(*, failing):
    return [pytest.param(row, id=row["id"]) for row in ROWS if is_failure(row) == failing]


def replay(serve, row):
    body = row["body"].encode()
    pieces = [body[start : start + 997] for start in range(0, len(body), 997)]
    reply = Raw(pieces, row["status"], row["headers"])
    return connect(serve, row["api"], reply, OK[row["api"]], streaming=row["stream"])


@pytest.mark.parametrize("row", rows(failing=False))
async def test_a_recorded_reply_decodes_and_can_be_sent_back(serve, row):
    (model, server), events = replay(serve, row), []
    response = await ask(model, on_event=events.append)
    text = sanitize(response.text).strip() if response.text.startswith("<think>") else response.text
    calls = [{"name": call.name, "arguments": call.arguments} for call in response.calls]
    assert {"text": text, "calls": calls} == row["expect"]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == response.text
    assert all(call.id and call.problem is None for call in response.calls)
    if re.search(r'"(input|prompt)_tokens": ?[1-9]', row["body"]):
        assert response.usage.input_tokens > 0

    stored = load_message(json.loads(json.dumps(dump_message(response.message))))
    for message in (response.message, stored):
        await ask(model, HELLO, message, Message.user("Go on."))
    assert server.requests[1] == server.requests[2]


@pytest.mark.parametrize("row", rows(failing=True))
async def test_a_recorded_failure_has_the_right_class(serve, row):
    expected = {401: errors.AuthenticationError, 429: errors.ProviderRateLimitError}.get(row["status"])
    if any(f"-{name}-" in row["id"] for name in TOO_LONG):
        expected = errors.ContextLengthError
    elif "-xai-04-" in row["id"]:
        expected = errors.AuthenticationError
    model, server = replay(serve, row)
    with pytest.raises(expected or errors.BadRequestError) as caught:
        await ask(model)
    assert isinstance(caught.value, errors.ContextLengthError) == (expected is errors.ContextLengthError)
    assert caught.value.retryable == (row["status"] == 429)
    assert "{" not in str(caught.value) and "\n" not in str(caught.value)
    assert len(server.requests) == 1
