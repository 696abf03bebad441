"""The embedded model on real weights. The first run downloads 270 MB."""

import pytest

from surefoot.core.messages import Message
from surefoot.core.model import Request, Settings, complete
from surefoot.models.local import Local

pytestmark = pytest.mark.live


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_converted_model_answers_and_ends_its_turn(streaming):
    model = Local("HuggingFaceTB/SmolLM2-135M-Instruct", streaming=streaming)
    question = Message.user("What is the capital of France?")
    response = await complete(model, Request(messages=[question], settings=Settings(max_tokens=300)))
    assert "Paris" in response.text
    assert response.finish_reason == "stop"
    assert (model.profile.context_window, model.profile.native_tools) == (8192, False)
