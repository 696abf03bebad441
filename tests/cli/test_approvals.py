"""Approvals in `surefoot run`: on a terminal, and through the command that it prints without one."""

import json
import re
import shlex
import signal
import subprocess

from tests.support.command import SUREFOOT, eventually, is_running
from tests.support.server import Chat, call
from tests.support.terminal import CTRL_D, Terminal

APPEND = call("run_command", command="echo ran >> log")


def printed(done, verb):
    return re.findall(rf"(?m)^To {verb}: +(.*)$", done.stderr)


def flags(command):
    """Its arguments, for the tests that have no need of a shell."""
    words = shlex.split(command)
    return words[words.index("run") :]


def paste(command):
    done = subprocess.run(command, shell=True, cwd="/", input="", capture_output=True, text=True, timeout=90)
    assert "Traceback" not in done.stderr
    return done


def test_the_printed_command_runs_the_stored_call_once(surefoot, run, serve, tmp_path):
    (folder := tmp_path / "it's a $folder").mkdir()
    server = serve(APPEND, "Done.")
    done = run(server, "Go", "--session", "a b; c", cwd=folder, input=b"y\n")
    assert done.returncode == 4 and "| echo ran >> log" in done.stderr and not (folder / "log").exists()
    (approve,), (deny,) = printed(done, "approve"), printed(done, "deny")

    elsewhere = run(server, "--session", "a b; c", "--approve", approve.split()[-1])
    assert elsewhere.returncode == 2 and "Change to that folder" in elsewhere.stderr
    for answer in (paste(approve), surefoot(*flags(approve), cwd=folder)):
        assert (answer.returncode, answer.stdout) == (0, "Done.\n")
    late = surefoot(*flags(deny), cwd=folder)
    assert late.returncode == 2 and "already approved" in late.stderr
    assert (folder / "log").read_text() == "ran\n" and len(server.requests) == 2


def test_two_processes_that_approve_at_once_run_it_once(run, serve, tmp_path):
    (approve,) = printed(run(serve(APPEND, "Done."), "Go"), "approve")
    assert "Done." in paste(f"({approve}) & ({approve}); wait").stdout
    assert (tmp_path / "log").read_text() == "ran\n"


def test_an_old_command_does_not_approve_a_later_call_with_the_same_id(surefoot, run, serve, tmp_path):
    def same_id(command):
        return lambda request: call("run_command", command=command).render(request, 0)

    server = serve(same_id("touch first"), same_id("touch second"))
    (approve,) = printed(run(server, "Go", "--session", "s"), "approve")
    assert run(server, "No, the other", "--session", "s").returncode == 4
    assert surefoot(*flags(approve), cwd=tmp_path).returncode == 2 and list(tmp_path.iterdir()) == []


def test_each_call_of_a_batch_is_answered_on_its_own(surefoot, run, serve, tmp_path):
    server = serve(Chat(calls=[("write_file", {"path": name, "content": "A"}) for name in "ab"]), "Done.")
    done = run(server, "Go", "--json")
    assert [request["call"]["arguments"]["path"] for request in json.loads(done.stdout)["approvals"]] == [
        *"ab"
    ]
    half = surefoot(*flags(printed(done, "approve")[0]), cwd=tmp_path)
    assert half.returncode == 4 and len(json.loads(half.stdout)["approvals"]) == 1
    whole = surefoot(*flags(printed(half, "deny")[0] + "'Not that one.'"), cwd=tmp_path)
    assert json.loads(whole.stdout)["status"] == "answered"
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    assert "Not that one." in server.requests[-1]["messages"][-1]["content"]


def test_a_call_recovered_from_text_needs_approval_too(run, serve, tmp_path):
    text = '<tool_call>{"name": "run_command", "arguments": {"command": "touch a"}}</tool_call>'
    done = run(serve(text), "Go", "--store", "memory:")
    assert done.returncode == 4 and "another --store" in done.stderr and list(tmp_path.iterdir()) == []


def test_plan_mode_cannot_write(run, serve, tmp_path):
    server = serve(Chat(calls=[*APPEND.calls, ("write_file", {"path": "a", "content": "A"})]), "A plan.")
    done = run(server, "Go", "--mode", "plan")
    assert (done.returncode, done.stderr.count("cannot run in plan mode")) == (0, 2)
    assert list(tmp_path.iterdir()) == []


def test_the_terminal_is_asked_even_with_pipes_on_both_sides(serve, tmp_path):
    server = serve(APPEND, call("write_file", path="a", content="A"))
    command = shlex.join([*SUREFOOT, "run", "--json", "--model", "m", "--base-url", server.url])
    with Terminal("-c", f"echo y | {command} > out", program=["/bin/sh"], cwd=tmp_path) as terminal:
        terminal.see("│ echo ran >> log")
        terminal.answer("[y]", "y")
        terminal.see("always write_file")
        terminal.send(CTRL_D)
        assert terminal.wait() == 4 and "To approve: " in terminal.text
    assert (tmp_path / "log").read_text() == "ran\n" and not (tmp_path / "a").exists()
    assert json.loads((tmp_path / "out").read_text())["status"] == "needs_approval"


HELPER = """
from surefoot import Agent, ToolCall, tool
from surefoot.testing import ScriptedModel

pay = tool(lambda amount: "Paid.", name="pay", approval=True)
model = ScriptedModel(ToolCall("pay", {"amount": 1}), ToolCall("pay", {"amount": 2}), "Both are paid.")
tools = [Agent(model, tools=[pay]).as_tool(name="billing", description="Pays.")]
"""


def test_always_is_offered_for_a_sub_agents_tool(start, serve, tmp_path):
    (tmp_path / "helper.py").write_text(HELPER)
    terminal = start("run", serve(call("billing", task="Pay"), "Done."), "Go", "--tools", "helper.py")
    terminal.answer("always pay", "a")
    assert terminal.wait() == 0 and "Both are paid." in terminal.text


def test_kill_ends_a_running_command_too(start, serve, tmp_path):
    terminal = start("run", serve(call("run_command", command="echo $$ > pid; exec sleep 100")), "Go")
    terminal.answer("[y]", "y")
    pid = int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    terminal.process.kill(signal.SIGTERM)
    assert terminal.wait() == 143 and not terminal.screen.cursor.hidden
    eventually(lambda: not is_running(pid))
