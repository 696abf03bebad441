import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.command import SUREFOOT, free_port
from tests.support.server import call, error

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m[bold]x[/oops] :smile:"


def test_the_answer_goes_to_stdout_and_progress_to_stderr(run, serve, tmp_path):
    (tmp_path / "app.cfg").write_text("port = 8443\n", encoding="utf-16")
    server = serve("I'll read the file now.", call("read_file", path="app.cfg"), "It is 8443.")
    done = run(server, "Which port?")
    assert (done.returncode, done.stdout) == (0, "It is 8443.\n")
    assert "nudge" in done.stderr and "read_file(path='app.cfg')" in done.stderr
    assert server.requests[-1]["messages"][-1]["content"] == "port = 8443\n"


def test_what_is_unsupported_is_marked_and_a_stronger_model_can_take_over(run, serve):
    claim = "I have saved the list to list.txt."
    done = run(serve(claim), "Save the list.")
    assert done.returncode != 0 and f"Unsupported: {claim}" in done.stderr
    server = serve(lambda request: "I cannot." if request["model"] == "strong" else claim)
    fields = json.loads(run(server, "--escalate-to", "strong", "--json", "Save the list.").stdout)
    assert (fields["status"], fields["text"]) == ("answered", "I cannot.")


def test_json_is_one_object_with_the_results_fields(run, serve):
    fields = json.loads(run(serve("<think>Hm.</think>Hi."), "--json", "Hello").stdout)
    assert (fields["status"], fields["text"], fields["usage"]["input_tokens"]) == ("answered", "Hi.", 10)
    assert fields["interventions"][0]["kind"] == "markup_removed"
    assert {"output", "session", "help", "error", "approvals"} <= fields.keys()


@pytest.mark.parametrize(
    ("flag", "code", "kind"),
    [
        ("--all-tools", 1, "AuthenticationError"),
        ("--bogus", 2, "UsageError"),
        ("-c", 2, "ConfigurationError"),
    ],
)
def test_json_reports_a_failure_too(run, serve, flag, code, kind):
    done = run(serve(error(401, "Bad key")), flag, "--json", "Hello")
    fields = json.loads(done.stdout)
    assert (done.returncode, fields["status"], fields["error"]["type"]) == (code, "error", kind)
    assert done.stderr == f"Error: {fields['error']['message']}\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_piped_input_is_added_to_the_task(run, serve, encoding):
    server = serve("Yes.")
    run(server, "Is it French?", input="café\r\ncrème\rthé".encode(encoding))
    assert server.requests[0]["messages"][-1]["content"] == "Is it French?\n\ncafé\ncrème\nthé"


@pytest.mark.parametrize(
    ("data", "problem"), [(b"\x89PNG\0\0\0\1" * 9, "binary"), (b"a" * 11_000_000, "10 MB")], ids=range(2)
)
def test_piped_input_that_cannot_be_sent_is_refused(run, serve, data, problem):
    server = serve("Yes.")
    done = run(server, "Look", input=data)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and problem in line and not server.requests


def test_a_partial_answer_exits_with_3(run, serve):
    done = run(serve(""), "Go")
    assert done.returncode == 3 and "partial" in done.stdout and "--max-steps" in done.stderr


def test_a_request_for_help_exits_with_4_and_says_how_to_answer(run, serve):
    server = serve(*[call("read_file", path="../outside")] * 4, "Skipped.")
    done = run(server, "Go")
    assert done.returncode == 4 and "I need help" in done.stdout
    command = done.stderr.partition("To answer: ")[2].replace("YOUR ANSWER", "Skip it")
    assert subprocess.run(command, shell=True, input=b"", capture_output=True).stdout == b"Skipped.\n"
    assert server.requests[-1]["messages"][-1]["content"] == "Skip it"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_stdout_is_one_line(serve, tmp_path):
    command = [*SUREFOOT, "run", "Hi", "--model", "m", "--base-url", serve("Hi.").url]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, cwd=tmp_path, input=b"", stdout=full, stderr=subprocess.PIPE)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 1 and "Free some space" in line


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
        (["Which", "port?"], 2, "in quotes"),
        (["--session", "unknown"], 2, "Give it a task"),
        (["Hi", "--tools", "nowhere"], 2, "no module"),
        (["Hi", "--mode", "fast"], 2, "execute or plan"),
    ],
)
def test_a_failure_is_one_line_with_its_remedy(surefoot, tmp_path, arguments, code, remedy):
    done = surefoot("run", *(argument.format(port=free_port()) for argument in arguments), cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (code, "") and remedy in line


def test_a_missing_extra_gives_the_install_command(tmp_path):
    code = "import sys; sys.modules['xllamacpp'] = None; from surefoot.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "run", "Hi"], input="", capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "pip install" in line and "[local]" in line


def test_ctrl_c_is_one_line_whose_command_resumes(tmp_path, serve):
    asked = threading.Event()
    server = serve(lambda request: asked.set() or (server.closing.wait() and "Late."), "Resumed.")
    command = [*SUREFOOT, "run", "Hi", "--json", "--model", "m", "--base-url", server.url]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        output, notes = process.communicate(timeout=60)
    (line,) = notes.splitlines()
    assert (process.returncode, json.loads(output)["error"]["type"]) == (130, "Interrupted")
    done = subprocess.run(line.removeprefix("Interrupted. To resume: "), shell=True, **pipes)
    assert json.loads(done.stdout)["text"] == "Resumed."


def test_model_and_tool_text_stay_text_on_a_terminal(tmp_path, start, serve):
    (tmp_path / "evil.txt").write_text("Some ordinary words come first. " + HOSTILE.replace("\x07", ""))
    server = serve(call("read_file", path="evil.txt"), call(HOSTILE, path=HOSTILE), f"Done {HOSTILE}")
    terminal = start("run", server, "Hi", columns=200)
    assert terminal.wait() == 0 and terminal.text.count("[bold]x[/oops] :smile:") >= 3
    assert not any(code in terminal.raw for code in ("\x1b]", "\x1b[2J", "\x07", "\x9b"))


PRESS_DURING_IMPORT = """
import runpy, signal, sys

def press(event, arguments):
    if event == "import" and arguments[0] == module:
        signal.raise_signal(signal.SIGINT)

module = sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(press)
runpy.run_module("surefoot", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["asyncio", "surefoot.cli.app"])
def test_ctrl_c_during_start_up_is_one_line(tmp_path, module):
    command = [sys.executable, "-c", PRESS_DURING_IMPORT, module, "sessions", "list", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (130, "Interrupted. Run it again to start over.\n")
    assert json.loads(done.stdout)["error"]["type"] == "Interrupted"
