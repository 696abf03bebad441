"""An agent on real servers, with a model that neither of them gives native tools."""

import pytest

from surefoot import Agent, Message, Request, Settings
from surefoot.core.errors import ContextLengthError
from surefoot.core.model import Profile
from surefoot.models import Ollama, OpenAIChat, complete
from tests.support import live

pytestmark = pytest.mark.live
CONTEXT = 1024
SETTINGS = Settings(temperature=0, max_tokens=100)


@pytest.fixture(scope="module", params=["ollama", "llama-server"])
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    if request.param == "ollama":
        with live.ollama(folder) as url:
            yield Ollama(
                "smol",
                base_url=url,
                api_key="",
                profile=Profile(provider="ollama", context_window=CONTEXT, constrained_decoding=True),
            )
    else:
        with live.llama_server(folder, context=CONTEXT) as url:
            yield OpenAIChat("smol", base_url=url, api_key="")


async def test_an_agent_finishes_a_tool_task(model):
    asked = []

    def get_stock(product: str) -> str:
        """Get how many units of a product are in stock."""
        asked.append(product)
        return "4817 units in stock"

    result = await Agent(model, tools=[get_stock], settings=SETTINGS).run("How many lamps are in stock?")
    assert result.status == "answered", result
    assert "4817" in result.text.replace(",", "") and "<" not in result.text
    assert "lamp" in asked[0].lower()
    assert "prompted_tools" in [item.kind for item in result.interventions]
    assert (model.profile.native_tools, model.profile.context_window) == (False, CONTEXT)
    assert result.usage.input_tokens > 0 and result.usage.output_tokens > 0


async def test_a_prompt_that_does_not_fit_is_refused_not_shortened(model):
    history = [Message.user("word " * CONTEXT), Message.assistant("Yes."), Message.user("Hello")]
    with pytest.raises(ContextLengthError):
        await complete(model, Request(messages=history, settings=SETTINGS))


async def test_a_schema_constrains_the_reply(model):
    request = Request(messages=[Message.user("Hi")], settings=SETTINGS, output_schema={"enum": ["zebra"]})
    assert (await complete(model, request)).text.strip() == '"zebra"'
