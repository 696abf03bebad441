"""`surefoot eval` against a model server on loopback."""

import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from surefoot.evaluation.journal import Journal, Outcome, digest_files
from tests.support.command import SUREFOOT, surefoot
from tests.support.server import Chat, Raw, call, error

SUITE = """\
tools:
  price:
    parameters: {item: The item.}
    replies: [{when: {item: tea}, result: {euros: 371}}]
tasks:
  - {id: sum, kind: direct, prompt: Add 400 and 56., tools: price, expect: 456}
  - {id: tea, kind: lookup, prompt: Price the tea., tools: price, expect: 371}
"""
AS_TEXT = '<tool_call>{"name": "price", "arguments": {"item": "tea"}}</tool_call>'


def sloppy(body):
    """A model that writes its call as text."""
    said = json.dumps(body["messages"])
    return "It is 371." if "371" in said else AS_TEXT if "the tea" in said else "456\x1b[2J"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "suite.yaml").write_text(SUITE)
    return lambda server, *more: surefoot(*arguments(server), *more, cwd=tmp_path)


def arguments(server):
    return ["eval", "--model", "m", "--base-url", server.url, "--suite", "suite.yaml"]


def test_both_sides_are_counted_and_kept(serve, run, tmp_path):
    server = serve(sloppy)
    done = run(server, "--json")
    off, on = json.loads(done.stdout)["hardening"].values()
    assert (off["solved"], off["model_calls"], off["interventions"]) == (1, 2, {})
    assert (on["solved"], on["model_calls"], on["input_tokens"], on["output_tokens"]) == (2, 3, 30, 15)
    assert on["interventions"] and off["kinds"]["lookup"] == {"solved": 0, "total": 1}
    assert "[4/4] tea, hardening on: solved" in done.stderr
    assert {(body["temperature"], body["max_tokens"]) for body in server.requests[1:]} == {(0, 512)}
    assert AS_TEXT in Path(on["tasks"][1]["transcript"]).read_text()
    assert "\x1b" not in Path(on["tasks"][0]["transcript"]).read_text()

    again = run(server)
    assert len(server.requests) == 5  # Three distinct ones for the tasks, and a greeting each time.
    assert "Solved 1/2 (50%) 2/2 (100%) 95% interval 9% to 91% 34% to 100%" in " ".join(again.stdout.split())
    assert "native tool" not in again.stdout
    assert "Gained by hardening: tea\nLost by hardening: none" in again.stdout
    assert Path(on["tasks"][0]["transcript"]).parents[1].stat().st_mode & 0o077 == 0

    added = "  - {id: more, prompt: Add 450 and 6., expect: 456}\n"
    (tmp_path / "suite.yaml").write_text(SUITE + added)
    assert "4 of 6 results are from earlier" in run(server).stderr


def test_other_setups_start_anew(serve, run, tmp_path):
    served = ["first"]
    server = serve(lambda body: Chat("456").render(body | {"model": served[0]}, 0))

    def is_resumed(*more):
        return "from earlier" in run(server, "--hardening", "off", "--only", "direct", *more).stderr

    assert [is_resumed(), is_resumed(), is_resumed("--fresh"), is_resumed("--max-tokens", "9")] == [
        False,
        True,
        False,
        False,
    ]
    served[0] = "second"
    assert not is_resumed()
    (tmp_path / "suite.yaml").write_text(SUITE.replace("371", "372"))
    assert not is_resumed()


def test_ctrl_c_loses_only_the_task_under_way(serve, run, tmp_path):
    reached = threading.Event()

    def stall(body):
        reached.set()
        server.closing.wait()
        return ""

    server = serve(sloppy, sloppy, stall, sloppy)
    with subprocess.Popen([*SUREFOOT, *arguments(server)], cwd=tmp_path, stderr=subprocess.PIPE) as process:
        assert reached.wait(90)
        process.send_signal(signal.SIGINT)
        assert b"same command to resume" in process.communicate(timeout=90)[1]
    assert process.returncode == 130
    assert "2 of 4 results are from earlier" in run(server).stderr


def test_an_outage_is_not_scored(serve, run):
    server = serve(sloppy, sloppy, sloppy, error(401, "Bad key"), sloppy)
    done = run(server, "--hardening", "on")
    assert done.returncode == 1 and "to resume" in done.stderr
    assert "2/2 (100%)" in run(server, "--hardening", "on").stdout


def test_a_refused_request_is_named_and_tried_again(serve, run):
    server = serve(sloppy, error(400, "Out of memory"), sloppy)
    done = run(server, "--hardening", "on")
    assert "Out of memory" in done.stderr and "1 of the runs ended in an error" in done.stdout
    assert "2/2 (100%)" in run(server, "--hardening", "on").stdout


def test_a_cut_off_answer_is_explained(serve, run):
    server = serve(Chat("It is 456, which", finish="length"))
    assert "Raise --max-tokens" in run(server, "--only", "direct").stdout


def test_a_server_without_tools_is_named(serve, run):
    server = serve(sloppy, routes={"/props": Raw({"chat_template_caps": {"supports_tools": False}})})
    report = run(server).stdout
    assert "no native tool calling" in report and "plain loop" in report and report.count("2/2 (100%)") == 2


def test_the_plain_loop_gives_results_with_no_tags_to_copy(serve, run):
    def hasty(body):
        reply = sloppy(body)
        return reply + AS_TEXT.replace("tea", "rum") if reply == AS_TEXT else reply

    server = serve(hasty, routes={"/props": Raw({"chat_template_caps": {"supports_tools": False}})})
    run(server, "--hardening", "off", "--only", "tea")
    *_, calls, results = server.requests[-1]["messages"]
    assert (calls["role"], results["role"]) == ("assistant", "user")
    assert results["content"].count("Result of") == 2 and results["content"].count("in plain words") == 1
    assert "<" not in results["content"]


def test_python_tools(serve, run, tmp_path):
    (tmp_path / "suite.yaml").write_text(
        "tasks: [{id: a, prompt: Tea, tools: price, expect: 371, calls: {price: {item: tea}}}]"
    )
    server = serve(
        lambda body: body["messages"][-1]["content"] if body["messages"][1:] else call("price", item="Tea")
    )
    for euros, solved in ((371, 1), (3710, 0)):
        (tmp_path / "shop.py").write_text(f"def price(item: str):\n    print('noise')\n    return {euros}\n")
        done = run(server, "--tools", "shop.py", "--hardening", "off", "--max-steps", "2", "--json")
        assert "from earlier" not in done.stderr
        assert json.loads(done.stdout)["hardening"]["off"]["solved"] == solved

    (tmp_path / "suite.yaml").write_text(
        "tasks: [{id: a, prompt: Tea, tools: price, calls: {price: {itme: tea}}}]"
    )
    assert "no such parameter" in run(server, "--tools", "shop.py").stderr


def test_a_torn_line_costs_nothing_else(tmp_path):
    def add(task):
        counts = dict.fromkeys(("model_calls", "input_tokens", "output_tokens", "seconds"), 1)
        outcome = Outcome(task=task, kind="k", status="answered", answer="", problem="", **counts)
        Journal(tmp_path, "run", {}).add(outcome, "")

    add("a")
    with (tmp_path / "run.jsonl").open("ab") as file:
        file.write(b'{"outcome": {"ta\xc3')
    add("b")
    assert list(Journal(tmp_path, "run", {}).outcomes) == ["a", "b"]


def test_a_change_of_code_changes_its_digest(tmp_path):
    (tmp_path / "a.py").write_text("one")
    before = digest_files([tmp_path])
    (tmp_path / "a.py").write_text("two")
    assert digest_files([tmp_path]) != before


def test_cost_is_reported_where_it_is_known(serve, run, tmp_path):
    server = serve(sloppy)
    assert "Cost" not in run(server).stdout
    (tmp_path / "priced.json").write_text('{"price": {"input": 1000, "output": 2000}}')
    off, on = json.loads(run(server, "--profile", "priced.json", "--json").stdout)["hardening"].values()
    assert (off["cost"], on["cost"], on["tasks"][0]["cost"]) == pytest.approx((0.04, 0.06, 0.02))
    assert "Cost $0.0400 $0.0600" in " ".join(run(server, "--profile", "priced.json").stdout.split())
