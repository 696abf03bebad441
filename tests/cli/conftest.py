from contextlib import ExitStack

import pytest

from tests.support.terminal import Terminal
from tests.support.warm import WarmCommand


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("SUREFOOT_MODEL", "SUREFOOT_STORE", "SUREFOOT_SEARCH", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # It would double the time of each start.


@pytest.fixture(scope="session")
def surefoot():
    with WarmCommand() as command:
        yield command


@pytest.fixture
def run(surefoot, tmp_path):
    """`surefoot run` on a scripted server, without a terminal."""
    return lambda server, *arguments, **options: surefoot(
        "run", "--model", "m", "--base-url", server.url, *arguments, **{"cwd": tmp_path} | options
    )


@pytest.fixture
def start(tmp_path):
    """A command on a scripted server, in a terminal."""
    with ExitStack() as stack:
        yield lambda command, server, *arguments, **options: stack.enter_context(
            Terminal(command, "--model", "m", "--base-url", server.url, *arguments, cwd=tmp_path, **options)
        )
