import json
import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from tests.support.command import SUREFOOT, free_port, surefoot
from tests.support.server import call, error

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m[bold]x[/oops] :smile:"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "app.cfg").write_text("port = 8443\n", encoding="utf-16")
    return lambda server, *arguments, **options: surefoot(
        "run", "--model", "m", "--base-url", server.url, *arguments, cwd=tmp_path, **options
    )


def test_the_answer_goes_to_stdout_and_progress_to_stderr(run, serve):
    server = serve("I'll read the file now.", call("read_file", path="app.cfg"), "It is 8443.")
    done = run(server, "Which port?")
    assert (done.returncode, done.stdout) == (0, "It is 8443.\n")
    assert "nudge" in done.stderr and "read_file(path='app.cfg')" in done.stderr
    assert server.requests[-1]["messages"][-1]["content"] == "port = 8443\n"


def test_json_is_one_object_with_the_results_fields(run, serve):
    fields = json.loads(run(serve("<think>Hm.</think>Hi."), "--json", "Hello").stdout)
    assert (fields["status"], fields["text"], fields["usage"]["input_tokens"]) == ("answered", "Hi.", 10)
    assert fields["interventions"][0]["kind"] == "markup_removed"
    assert {"output", "session", "help", "error", "approvals"} <= fields.keys()


def test_json_reports_a_failure_too(run, serve):
    done = run(serve(error(401, "Bad key")), "--json", "Hello")
    assert (done.returncode, json.loads(done.stdout)["error"]["type"]) == (1, "AuthenticationError")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_piped_input_is_added_to_the_task(run, serve, encoding):
    server = serve("Yes.")
    run(server, "Is it French?", input="café\r\ncrème".encode(encoding))
    assert server.requests[0]["messages"][-1]["content"] == "Is it French?\n\ncafé\ncrème"


@pytest.mark.parametrize(("reply", "code"), [("", 3), (call("read_file", path="../outside"), 4)])
def test_exit_codes_of_unfinished_runs(run, serve, reply, code):
    done = run(serve(reply), "Go")
    assert done.returncode == code and done.stdout.strip()


def test_no_vendors_key_goes_to_a_server_that_was_only_given_by_url(run, serve):
    server = serve("Hi.")
    run(server, "Hello", env={"OPENAI_API_KEY": "not-for-this-server"})
    run(server, "Hello", env={"SUREFOOT_API_KEY": "for-this-server"})
    assert [headers.get("authorization") for headers in server.headers] == [None, "Bearer for-this-server"]


@pytest.mark.parametrize(
    ("arguments", "code", "remedy"),
    [
        (["Hi", "--model", "m", "--base-url", "http://127.0.0.1:{port}/v1"], 1, "server is running"),
        (["Hi", "--model", "nowhere:m"], 2, "openai"),
        (["Hi", "--model", "openai:m"], 1, "OPENAI_API_KEY"),
        (["Hi", "--model", "m", "--base-url", "localhost"], 2, "http://"),
        (["Hi", "--max-steps", "0"], 2, "--help"),
        (["--model", "m", "--base-url", "http://127.0.0.1:{port}/v1"], 2, "no task"),
    ],
)
def test_a_failure_is_one_line_with_its_remedy(tmp_path, arguments, code, remedy):
    done = surefoot("run", *(argument.format(port=free_port()) for argument in arguments), cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (code, "") and remedy in line


def test_a_missing_extra_gives_the_install_command(tmp_path):
    code = "import sys; sys.modules['xllamacpp'] = None; from surefoot.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "run", "Hi"], input="", capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "pip install" in line and "[local]" in line


def test_ctrl_c_is_one_line(tmp_path, serve):
    asked = threading.Event()
    server = serve(lambda request: asked.set() or (server.closing.wait() and "Late."))
    command = [*SUREFOOT, "run", "Hi", "--model", "m", "--base-url", server.url]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        (line,) = process.communicate(timeout=60)[1].decode().splitlines()
    assert process.returncode == 130 and line.startswith("Interrupted.")


def test_model_and_tool_text_stay_text_on_a_terminal(tmp_path, serve):
    (tmp_path / "evil.txt").write_text("Some ordinary words come first. " + HOSTILE.replace("\x07", ""))
    server = serve(call("read_file", path="evil.txt"), call(HOSTILE, path=HOSTILE), f"Done {HOSTILE}")
    primary, secondary = pty.openpty()
    command = [*SUREFOOT, "run", "Hi", "--model", "m", "--base-url", server.url]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=secondary, stdout=secondary, stderr=secondary
    ) as process:
        os.close(secondary)
        screen = b""
        with suppress(OSError):
            while chunk := os.read(primary, 65536):
                screen += chunk
    os.close(primary)
    assert process.returncode == 0
    assert not any(code in screen.decode() for code in ("\x1b]", "\x1b[2J", "\x07", "\x9b"))
    assert screen.decode().count("[bold]x[/oops] :smile:") >= 3
