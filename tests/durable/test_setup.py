"""What a fleet refuses before it needs a server."""

import json
import subprocess
import sys

import pytest

from surefoot import Agent
from surefoot.cli.fleet.batch import read_tasks
from surefoot.core import ConfigurationError
from surefoot.durable import Fleet
from surefoot.testing import ScriptedModel
from tests.support.command import free_port, surefoot

SHOP = """
from surefoot import Agent
from surefoot.testing import ScriptedModel

agent = Agent(ScriptedModel("Hello."), store="sqlite:///runs.db", name="shop")
forgetful = Agent(ScriptedModel("Hello."))
"""


@pytest.fixture
def command(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "tasks.jsonl").write_text('{"prompt": "One"}\n\n{"prompt": "Two",}\n')
    return lambda *words: surefoot(*words, "--temporal", f"127.0.0.1:{free_port()}", cwd=tmp_path)


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("worker shop:forgetful", 2, "in memory, where no other process can read them"),
        ("worker shop:Agent", 2, "Name an Agent"),
        ("worker shop", 1, "Connection refused"),
        ("submit shop --tasks tasks.jsonl", 2, "tasks.jsonl, line 3: it is not JSON"),
        ("submit shop tasks.jsonl", 2, "--tasks tasks.jsonl"),
        ("submit shop", 2, "There is no task"),
        ("submit shop --cancel", 2, "with --session"),
        ("submit shop Hello -s s --approve call_1", 2, "only one of these"),
    ],
)
def test_a_command_that_cannot_start_says_why_and_stores_nothing(command, tmp_path, words, code, said):
    done = command(*words.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1), done.stderr
    assert said in done.stderr
    assert not (tmp_path / "runs.db").exists()


def test_a_script_gets_the_failure_as_json(command, tmp_path):
    assert json.loads(command("submit", "shop", "Hello", "--json").stdout)["error"]["type"] == "TemporalError"
    assert not (tmp_path / "runs.db").exists()


def test_a_missing_extra_gives_the_install_command(tmp_path):
    code = (
        f"import sys; sys.modules['temporalio'] = None\n{SHOP}\nfrom surefoot.durable import *; Fleet(agent)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert 'pip install ".[temporal]"' in done.stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"temporal": "https://user:s3cret@127.0.0.1:1"}, "HOST:PORT"),
        ({"temporal": "127.0.0.1"}, "HOST:PORT"),
        ({"temporal": "127.0.0.1:70000"}, "HOST:PORT"),
        ({"api_key": "s3cret\nkey"}, "one line of ASCII"),
        ({"queue": ""}, "cannot name a task queue"),
        ({"tls_ca": "missing.pem"}, "There is no file missing.pem"),
        ({"tls_ca": __file__, "tls": False}, "Certificates need TLS"),
        ({"tls_cert": __file__}, "go together"),
        ({"tls_ca": json.__file__}, "not PEM"),
        ({"tls_key": "-----BEGIN PRIVATE KEY-----s3cret"}, "not its content"),
    ],
)
def test_bad_settings_fail_at_once(tmp_path, options, said):
    agent = Agent(ScriptedModel(), store=f"sqlite:///{tmp_path}/runs.db")
    with pytest.raises(ConfigurationError, match=said) as caught:
        Fleet(agent, **options)
    assert "s3cret" not in str(caught.value)


def tasks_in(folder, text, encoding="utf-8"):
    (folder / "day.jsonl").write_bytes(text.encode(encoding))
    return read_tasks(folder / "day.jsonl")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_task_keeps_its_session_however_the_file_is_saved_or_ordered(tmp_path, encoding):
    lines = [
        '"Café"',
        '{"prompt": "Café", "tag": 1}',
        '{"task": "B", "id": 0}',
        '{"prompt": "C", "session": "c"}',
    ]
    first = tasks_in(tmp_path, "\n".join(lines))
    second = tasks_in(tmp_path, "\r\n\r\n".join(reversed(lines)), encoding)
    assert {(task.session, task.prompt) for task in first} == {(task.session, task.prompt) for task in second}
    assert [(task.line, task.session) for task in second[:2]] == [(1, "c"), (3, "day-0")]
    assert len({task.session for task in first}) == 4


def test_old_line_ends_and_ids_from_a_data_frame_are_read_and_an_array_is_named(tmp_path):
    tasks = tasks_in(tmp_path, '{"prompt": "A\u2028B", "id": 18.0}\r{"prompt": "C", "id": 19}')
    assert [(t.line, t.session, t.prompt) for t in tasks] == [(1, "day-18", "A\u2028B"), (2, "day-19", "C")]
    with pytest.raises(ConfigurationError, match="line 1: it begins a JSON array"):
        tasks_in(tmp_path, '[\n{"prompt": "A"}\n]')


@pytest.mark.parametrize(
    "line",
    [
        "Refund it",
        "[" * 100_000,
        "[1]",
        '{"promt": "A"}',
        '{"prompt": " "}',
        '{"prompt": ["A"]}',
        '{"prompt": "A", "id": [1]}',
        '{"prompt": "A", "session": "a\\nb"}',
        '{"prompt": "A", "id": "1"}',
    ],
    ids=lambda line: line[:40],
)
def test_a_bad_line_is_reported_by_number(tmp_path, line):
    with pytest.raises(ConfigurationError, match=r"day\.jsonl, line 3: .* Nothing was started"):
        tasks_in(tmp_path, f'{{"prompt": "Fine\u2028", "id": 1}}\n\n{line}\n')
