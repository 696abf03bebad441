from contextlib import ExitStack
from types import SimpleNamespace

import httpx2
import pytest

from surefoot.core import Profile
from surefoot.gateway import Gateway
from surefoot.models import Anthropic, OpenAIChat
from surefoot.policies import Retry
from tests.gateway.support import AnthropicClient, OpenAIClient, running


@pytest.fixture(scope="session")
def http():
    with httpx2.Client(trust_env=False, timeout=30, headers={"connection": "close"}) as client:
        yield client


@pytest.fixture
def front(serve):
    """Starts a gateway in front of a scripted server."""

    def start(*script, api="chat", profile=None, routes=None, **options):
        server = serve(*script, routes=routes)
        if api == "chat":
            described = Profile(provider="test", **profile) if profile else None
            model = OpenAIChat("real", base_url=server.url, api_key="upstream-key", profile=described)
        else:
            model = Anthropic("claude-real", base_url=server.root, api_key="upstream-key")
        options.setdefault("policies", [Retry(initial_backoff=0)])
        url = stack.enter_context(running(Gateway(model, **options)))
        return SimpleNamespace(url=url, requests=server.requests, headers=server.headers)

    with ExitStack() as stack:
        yield start


@pytest.fixture(params=[OpenAIClient, AnthropicClient], ids=["openai", "anthropic"])
def sdk(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def is_stream(request):
    return request.param


@pytest.fixture
def connect(front, http, sdk, is_stream):
    """Each official SDK, streaming and not, as the client of a new gateway."""

    def start(*script, **options):
        gateway = front(*script, **options)
        client = sdk(gateway.url, http, is_stream)
        client.url, client.requests, client.headers = gateway.url, gateway.requests, gateway.headers
        return client

    return start
