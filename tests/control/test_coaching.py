"""A coached model, behind a real server."""

import json

import pytest

from surefoot import Agent
from surefoot.core import Profile
from surefoot.models import OpenAIChat
from tests.support.server import ModelServer, Raw


def calling(key):
    return f"<tool_call>{json.dumps({'name': 'look', 'arguments': {'key': key}})}</tool_call>"


async def run(outcomes, *script):
    asked = []

    def look(key: str) -> str:
        asked.append(key)
        return outcomes[key]

    with ModelServer(*script) as server:
        profile = Profile(native_tools=False, coached=True)
        model = OpenAIChat("small", base_url=server.url, api_key="", profile=profile)
        return await Agent(model, tools=[look]).run("Port of web?"), asked, server.requests


async def test_a_repeat_ends_the_calls_and_no_result_is_dropped_for_its_wording():
    result, asked, requests = await run({"web": "Failed logins: 0"}, calling("web"), calling("web"), "None.")
    assert (result.text, asked) == ("None.", ["web"])
    assert "Failed logins: 0" in requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("keys", [["test", "fix", "test"], ["job"] * 8])
async def test_a_call_is_made_again_after_a_change_or_while_waiting(keys):
    outcomes = {"test": "1 failed", "fix": "ok", "job": "running"}
    result, asked, _ = await run(outcomes, *map(calling, keys), "Finished.")
    assert (result.text, asked) == ("Finished.", keys)


@pytest.mark.parametrize(
    ("size", "chosen", "coached"), [(1.7e9, None, True), (70e9, None, False), (1.7e9, False, False)]
)
async def test_the_size_that_a_server_tells_decides(serve, size, chosen, coached):
    listing = Raw({"data": [{"id": "file.gguf", "meta": {"n_params": int(size)}}]})
    server = serve("Hi.", routes={"/props": Raw({"chat_template_caps": {}}), "/v1/models": listing})
    model = OpenAIChat("m", base_url=server.url, api_key="", profile={"coached": chosen})
    await model.load()
    assert model.profile.coached is coached
