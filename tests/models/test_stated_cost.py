"""The provider's own figure, and a price from a profile file."""

import pytest

from surefoot.core import ConfigurationError
from surefoot.models import OpenAIChat, OpenAIResponses, complete
from tests.policies.priced import REQUEST
from tests.support.server import Raw, sse

UPSTREAM = {"cost_details": {"upstream_inference_cost": 2}}


def chat(usage):
    choice = {"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}
    counts = {"prompt_tokens": 10, "completion_tokens": 5}
    return sse({"choices": [choice]}, {"choices": [], "usage": counts | usage}, "[DONE]")


def responses(usage):
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]}]
    counts = {"input_tokens": 10, "output_tokens": 5}
    return Raw({"object": "response", "status": "completed", "output": output, "usage": counts | usage})


@pytest.mark.parametrize(("kind", "render"), [(OpenAIChat, chat), (OpenAIResponses, responses)])
@pytest.mark.parametrize(
    ("provider", "usage", "cost"),
    [
        ("openrouter", {"cost": 0.5, **UPSTREAM}, 0.5),
        ("openrouter", {"cost": 0}, 0),
        ("openrouter", {"cost": 0.5, "is_byok": True, **UPSTREAM}, 2.5),
        ("openrouter", {"cost": 0.5, "is_byok": True, "cost_details": None}, None),
        ("openrouter", {"cost": "cheap"}, None),
        ("openrouter", {"cost": -1}, None),
        ("xai", {"cost_in_usd_ticks": 400_000_000}, 0.04),
        ("perplexity", {"cost": {"currency": "USD", "total_cost": 0.02}}, 0.02),
        ("perplexity", {"cost": {"currency": "EUR", "total_cost": 0.02}}, None),
        ("openai", {"cost": 0.5}, None),
    ],
)
async def test_a_figure_in_dollars_is_taken(serve, kind, render, provider, usage, cost):
    model = kind("m", base_url=serve(render(usage)).url, api_key="", profile={"provider": provider})
    assert (await complete(model, REQUEST)).cost == cost


async def test_a_price_from_a_file_wins_over_it(serve, tmp_path):
    path, url = tmp_path / "profile.json", serve(chat({"cost_in_usd_ticks": 1})).url
    path.write_text('{"price": {"input": 1000, "output": 2000}}')
    assert (await complete(OpenAIChat("m", base_url=url, api_key="", profile=path), REQUEST)).cost == 0.02
    for wrong, remedy in [("3", "dollars per million tokens"), ('{"input": 1}', "output price is missing")]:
        path.write_text(f'{{"price": {wrong}}}')
        with pytest.raises(ConfigurationError, match=rf"profile\.json.*{remedy}"):
            OpenAIChat("m", base_url=url, api_key="", profile=path)
