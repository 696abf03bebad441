import pytest

from tests.support.server import Raw, event
from tests.support.warm import WarmCommand


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--timeout", "did not finish in"),
        ("--first-event-timeout", "sent nothing in"),
        ("--idle-timeout", "stalled for"),
    ],
)
def test_run_takes_each_timeout(serve, tmp_path, flag, words):
    def stalling():
        if flag == "--idle-timeout":
            yield event({"choices": [{"delta": {"content": "One"}}]})
        server.closing.wait(30)

    server = serve(lambda body: Raw(stalling()), "Hello there.")
    with WarmCommand() as surefoot:
        done = surefoot("run", "Hi", "-m", "m", "--base-url", server.url, flag, "0.5", "--json", cwd=tmp_path)
    assert done.returncode == 0 and f"{words} 0.5 s" in done.stdout


def test_a_timeout_that_ends_a_run_names_its_flag(serve, tmp_path):
    server = serve(lambda body: server.closing.wait(30) and "Too late.")
    with WarmCommand() as surefoot:
        flags = ("--base-url", server.url, "--first-event-timeout", "0.05")
        done = surefoot("run", "Hi", "-m", "m", *flags, cwd=tmp_path)
    assert "raise --first-event-timeout." in " ".join(done.stderr.split())
