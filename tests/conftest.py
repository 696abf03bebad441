import os
import re
import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.server import ModelServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated_environment(request, monkeypatch, tmp_path_factory):
    """No test may see a provider's key or URL, or touch the user's conversations, settings and skills."""
    for name in list(os.environ):
        if re.search(
            r"API_KEY|BASE_URL|^(OPENAI|AZURE_OPENAI|ANTHROPIC|OLLAMA|OTEL|SEARXNG|TEMPORAL)_", name
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SUREFOOT_DATA_DIR", str(tmp_path_factory.mktemp("data")))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "no-settings"))
    if not request.node.get_closest_marker("live"):  # Those keep their models in the user's cache.
        (home := tmp_path_factory.getbasetemp() / "home").mkdir(exist_ok=True)
        monkeypatch.setenv("HOME", str(home))


@pytest.fixture
def serve():
    """Starts scripted model servers, and stops them after the test."""
    with ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(ModelServer(*script, **options))
