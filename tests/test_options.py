"""A wrong option fails where it is given, and names itself."""

from dataclasses import replace
from functools import partial

import pytest

from surefoot import Settings, ToolOptions, tool
from surefoot.control import BufferExtractor, Control, IntentClassifier
from surefoot.core import ConfigurationError, Profile, Stop
from surefoot.harness import WebSearch
from surefoot.models import Anthropic, Ollama, OpenAIChat, OpenAIResponses
from surefoot.policies import RateLimit, TokenBudget

URL = "http://127.0.0.1:9/v1"


def look() -> str: ...


@pytest.mark.parametrize(
    ("make", "option", "value"),
    [
        (Control, "max_nudges", "2"),
        (Control, "extractor", BufferExtractor),
        (Control, "classifier", IntentClassifier),
        (ToolOptions, "concurrency", 2.5),
        (ToolOptions, "max_result_length", None),
        (ToolOptions, "parallel", "no"),
        (partial(tool, look), "read_only", "no"),
        (partial(tool, look), "approval", lambda call: False),
        (partial(RateLimit, requests=1, per=1), "key", "team"),
        (partial(TokenBudget, 10), "fail_open", True),
        (Profile, "context_window", "8k"),
        (Settings, "max_tokens", -1),
        (WebSearch, "hosted", "no"),
        (WebSearch, "timeout", None),
        (Stop, "text", None),
        (partial(OpenAIChat, "m", base_url=URL), "profile", {"native_tool": False}),
    ],
)
def test_a_wrong_option_is_named(make, option, value):
    with pytest.raises(ConfigurationError, match=option):
        make(**{option: value})


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, Anthropic, Ollama])
def test_a_dict_changes_only_the_named_fields_of_a_profile(kind):
    make = partial(kind, "claude-sonnet-4-5", base_url=URL, api_key="k")
    default, changed = make().profile, make(profile={"native_tools": False}).profile
    assert changed == replace(default, native_tools=False) != default
