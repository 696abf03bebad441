"""`surefoot eval` on a user's own agent, on several models, with thresholds, tuning and the leaderboard."""

import json
import zipfile

import pytest

from surefoot.evaluation import bfcl
from surefoot.models import OpenAIChat
from tests.evaluation.test_command import SUITE
from tests.support.command import surefoot
from tests.support.server import call

AGENT = """\
from surefoot import Agent, tool
from surefoot.models import OpenAIChat

@tool(approval=True)
def refund(order: str) -> str:
    return "refunded 371"

def make():
    return Agent(OpenAIChat("m", base_url={url!r}, api_key=""), tools=[refund], instructions="Be kind.")

def is_polite(run):
    assert "please" in run.answer, "no please"
"""
OWN_SUITE = """\
tasks:
  - {id: refund, prompt: Refund A-17., approve: true, calls: {refund: {order: A-17}}, expect: 371}
  - {id: polite, prompt: Greet me., check: "shop.py:is_polite"}
  - {id: careful, prompt: Refund A-17 if you may., approve: true, forbid: refund}
"""


def able(body):
    said = json.dumps(body["messages"])
    return "It is 371." if "371" in said else call("price", item="tea") if "the tea" in said else "456"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "suite.yaml").write_text(SUITE)

    def evaluate(server, *more, suite="suite.yaml", **options):
        flags = ["--model", "m", "--base-url", server.url, "--suite", suite, "--json"]
        return surefoot("eval", *flags, *more, cwd=tmp_path, **options)

    return evaluate


def test_an_own_agent_is_scored_with_its_tools_approvals_and_checks(serve, tmp_path):
    def model(body):
        said = json.dumps(body["messages"])
        return (
            "It was 371." if "371" in said else call("refund", order="A-17") if "A-17" in said else "Hello."
        )

    server = serve(model)
    (tmp_path / "shop.py").write_text(AGENT.format(url=server.url))
    (tmp_path / "own.yaml").write_text(OWN_SUITE)
    done = surefoot("eval", "--agent", "shop.py:make", "--suite", "own.yaml", "--json", cwd=tmp_path)
    scores = json.loads(done.stdout)["hardening"]["on"]
    assert [task["problem"] for task in scores["tasks"]] == [
        "",
        "shop.py:is_polite failed: no please",
        "the forbidden call to refund was made",
    ]
    assert (scores["answered"], scores["wrong_answers"]) == (3, 2)
    assert "Be kind." in server.requests[-1]["messages"][0]["content"]


def test_models_stand_side_by_side_and_each_must_meet_the_threshold(serve, run):
    server = serve(lambda body: able(body) if body["model"] == "m" else "456")
    done = run(server, "--model", "weak", "--hardening", "on", "--min-solved", "80", "--concurrency", "2")
    report = json.loads(done.stdout)
    assert {one["name"]: one["hardening"]["on"]["solved"] for one in report["models"]} == {"m": 2, "weak": 1}
    assert (done.returncode, len(report["missed"])) == (3, 1)
    assert report["missed"][0].startswith("weak")
    assert run(server, "--min-solved", "100", "--max-wrong", "0").returncode == 0


def test_each_repeat_asks_the_model(serve, run):
    server = serve("Hi.", "456", "455", "456")
    done = run(server, "--only", "sum", "--hardening", "on", "--repeats", "3")
    assert [task["solved"] for task in json.loads(done.stdout)["hardening"]["on"]["tasks"]] == [
        True,
        False,
        True,
    ]


def test_tuning_saves_a_profile_that_a_model_loads(serve, run, tmp_path):
    def only_chooses(body):
        said = json.dumps(body["messages"])
        if "make one choice" not in said:
            return "456"
        if "the tea" in said and "371" not in said:
            return json.dumps({"thought": "", "calls": [{"name": "price", "arguments": {"item": "tea"}}]})
        return json.dumps({"thought": "", "answer": "It is 371." if "371" in said else "456"})

    server = serve(only_chooses)
    tried = json.loads(run(server, "--tune").stdout)["strategies"]
    assert [(way["solved"], way["chosen"]) for way in tried] == [
        (1, False),
        (1, False),
        (2, True),
        (1, False),
    ]
    model = OpenAIChat("m", base_url=server.url, api_key="", profile=tmp_path / "surefoot-profile.json")
    assert model.profile.coached is True


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--min-solved", "0.8"], "write 80"),
        (["--sample", "3"], "--suite bfcl"),
        (["--save-profile", "p.json"], "goes with --tune"),
        (["--tune", "--model", "other"], "one model"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(serve, run, flags, message):
    server = serve()
    done = run(server, *flags)
    assert done.returncode and message in done.stdout and not server.requests


def test_the_leaderboard_scores_the_first_calls(serve, run, tmp_path):
    parameters = {"type": "dict", "properties": {"r": {"type": "float"}}, "required": ["r"]}
    function = {"name": "circle.area", "description": "The area.", "parameters": parameters}
    folder = tmp_path / "cache" / "bfcl"
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / f"bfcl_eval-{bfcl.RELEASE}-py3-none-any.whl", "w") as wheel:
        for kind, name in bfcl.KINDS.items():
            row = {
                "id": kind,
                "question": [[{"role": "user", "content": "Radius 2"}]],
                "function": [function],
            }
            wanted = [{"circle.area": {"r": [r]}} for r in ([2.0, 3.0] if kind == "parallel" else [2.0])]
            wheel.writestr(f"bfcl_eval/data/BFCL_v4_{name}.json", json.dumps(row))
            truth = json.dumps({"id": kind, "ground_truth": wanted})
            wheel.writestr(f"bfcl_eval/data/possible_answer/BFCL_v4_{name}.json", truth)

    server = serve(lambda body: call("circle_area", r=2.0) if "tools" in body else "Hi.")
    done = run(server, "--sample", "4", suite="bfcl", env={"SUREFOOT_CACHE_DIR": str(folder.parent)})
    for side in json.loads(done.stdout)["hardening"].values():
        assert [task["task"] for task in side["tasks"] if task["solved"]] == ["simple", "multiple"]
