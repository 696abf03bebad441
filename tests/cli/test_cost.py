import json

import pytest


@pytest.fixture
def priced(tmp_path):
    """The flags for a price at which each of the server's replies costs two cents."""
    (tmp_path / "priced.json").write_text('{"price": {"input": 1000, "output": 2000}}')
    return "--profile", str(tmp_path / "priced.json")


def test_json_has_the_cost_or_null(run, serve, priced):
    fields = json.loads(run(serve("Hi."), *priced, "--json", "Hello").stdout)
    assert (fields["cost"], fields["cost_by_model"]) == (0.02, {"m": 0.02})
    assert json.loads(run(serve("Hi."), "--json", "Hello").stdout)["cost"] is None


def test_the_chat_shows_the_cost_of_the_turn_and_of_all(start, serve, priced):
    chat = start("chat", serve("Hi."), *priced)
    chat.say("Hello")
    chat.say("Hello again")
    turn, whole = chat.say("/usage").splitlines()
    assert turn.endswith("5 out, $0.0200") and whole.endswith("10 out, $0.0400")


def test_the_gateway_does_not_start_under_a_cost_budget_without_a_price(surefoot, serve, tmp_path):
    flags = "--model", "m", "--base-url", serve("Hi.").url, "--port", "0", "--cost-budget", "5"
    done = surefoot("serve", *flags, cwd=tmp_path)
    assert done.returncode == 2 and "--profile-field 'price=" in done.stderr
