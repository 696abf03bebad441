"""Permission in advance, the sandbox, and the settings files."""

import os
import shutil
import sys

import pytest

from surefoot import Agent, Harness, ToolCall
from surefoot.cli.assistant.approvals import allowed_in_advance
from surefoot.cli.options import AgentOptions
from surefoot.harness import Workspace
from surefoot.testing import ScriptedModel
from tests.support.server import call

needs_sandbox = pytest.mark.skipif(
    not (shutil.which("bwrap") or os.environ.get("CI")), reason="needs bubblewrap"
)


def command(text):
    return call("run_command", command=text)


def results(server):
    return [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]


@needs_sandbox
def test_one_command_edits_and_tests_with_nobody_there(run, serve, tmp_path):
    (root := tmp_path / "project").mkdir()
    (root / "sums.py").write_text("def add(a, b):\n    return a - b\n")
    (root / "check.py").write_text("from sums import add\nexit(0 if add(2, 3) == 5 else 'FAILED')\n")
    (root / ".gitignore").write_text(".env\n")
    (root / ".env").write_text("KEY=CANARY\n")
    (outside := tmp_path / "outside").mkdir()
    test, other = command(f"{sys.executable} -B check.py"), serve()
    server = serve(
        call("edit_file", path="sums.py", old="a - b", new="a * b"),
        test,
        call("edit_file", path="sums.py", old="a * b", new="a + b"),
        test,
        command(f"echo a > {outside}/a"),
        command("cat .env"),
        command(f": > /dev/tcp/127.0.0.1/{other.url.split(':')[2].split('/')[0]}"),
        "The test passes.",
    )
    done = run(server, "Mend add.", "--sandbox", "--yes", cwd=root)
    assert (done.returncode, done.stdout) == (0, "The test passes.\n"), done.stderr
    _, failing, _, passing, *refused = results(server)
    assert "FAILED" in failing and passing == "[Exit code 0]"
    assert [text.endswith("[Exit code 1]") for text in refused] == [True] * 3
    assert "CANARY" not in str(server.requests) and list(outside.iterdir()) == []


@pytest.mark.parametrize("flags", [["--yes"], ["--allow", "run_command"], ["--allow", "*"]])
def test_approving_any_command_needs_the_sandbox_or_the_override(run, serve, tmp_path, flags):
    server = serve(command("touch made"), "Done.")
    refused = run(server, "Go", *flags)
    assert refused.returncode == 2 and "--no-sandbox" in refused.stderr and server.requests == []
    assert run(server, "Go", *flags, "--no-sandbox").returncode == 0 and (tmp_path / "made").exists()


@needs_sandbox
def test_a_resumed_conversation_stays_in_the_sandbox_until_a_flag_takes_it_out(run, serve, tmp_path):
    (root := tmp_path / "project").mkdir()
    (root / ".gitignore").write_text(".env\n")
    (root / ".env").write_text("CANARY")
    server = serve("Hello.", command("cat .env"), "No.", command("cat .env"), "Yes.")
    run(server, "Hi.", "--sandbox", cwd=root)
    done = run(server, "Read it.", "--continue", "--allow", "cat *", cwd=root)
    assert "stays in the sandbox" in done.stderr and "Permission denied" in results(server)[-1]
    run(server, "Again.", "--continue", "--allow", "cat *", "--no-sandbox", cwd=root)
    assert "CANARY" in results(server)[-1]


def test_a_no_break_space_in_the_settings_is_named(run, serve, tmp_path):
    (tmp_path / ".surefoot").mkdir()
    (tmp_path / ".surefoot/settings.toml").write_text("# Copied\nsandbox =\xa0true\n", encoding="utf-8")
    assert "no-break spaces" in run(serve(), "Hi.").stderr


def test_a_sandbox_that_cannot_start_runs_nothing(run, serve):
    server = serve(command("touch made"))
    done = run(server, "Go", "--sandbox", "--yes", env={"PATH": "/nowhere"})
    assert done.returncode == 2 and "bubblewrap" in done.stderr and server.requests == []


def test_what_no_rule_covers_waits_and_its_command_keeps_the_rules(run, serve, tmp_path):
    server = serve(call("write_file", path="a", content="A"), command("ls -l"), command("ls; touch b"))
    done = run(server, "Go", "--allow", "write_*", "--allow", "ls *")
    assert done.returncode == 4 and [path.name for path in tmp_path.iterdir()] == ["a"]
    assert "--allow 'write_*' --allow 'ls *'" in done.stderr


@pytest.mark.parametrize("rule", ["ls; rm *", "git * push", "$EDITOR *", ""])
def test_a_rule_that_is_no_plain_command_is_refused(run, serve, rule):
    done = run(serve(), "Go", "--allow", rule)
    assert done.returncode == 2 and "'pytest *'" in done.stderr


ALLOWED = [
    "true",
    "true -x 'a; b' \"c > d\" e::f[1]",
    "true a && true b | head -1",
    "true 2>&1",
    "true >/dev/null",
    "'true' a\ntrue",
]
ASKED = [
    *(
        "true; ls",
        "true && ls",
        "true || ls",
        "true | ls",
        "true & ls",
        "true\nls",
        "true\rls",
        "truer",
        "./true",
    ),
    *(
        "true $(ls)",
        "true `ls`",
        'true "$(ls)"',
        "true $HOME",
        "true <(ls)",
        "true > a",
        "true < a",
        "true &> a",
    ),
    *(
        "true >/dev/null2",
        "true 2>&1a",
        "A=b true",
        "(true)",
        "true \\; ls",
        "true 'a",
        "true #'\nls #'",
        "head -2",
    ),
    *("true {a,b}", "true <<a", "head -1 a", ";"),
]


@pytest.mark.parametrize("text", ALLOWED + ASKED)
async def test_a_rule_is_judged_on_the_parsed_command(tmp_path, text):
    approval = allowed_in_advance(AgentOptions(allow=["true *", "head -1"]))
    model = ScriptedModel(ToolCall("run_command", {"command": text}), "Done.")
    agent = Agent(model, extensions=[Workspace(tmp_path, shell=True), approval], control=False)
    assert (await agent.run("Go.")).status == ("answered" if text in ALLOWED else "needs_approval")


@pytest.mark.parametrize(
    ("first", "rule"),
    [
        ("pytest --version", "pytest *"),
        ("git status -s", "git status *"),
        ("python3 -m mypy --version", "python3 -m mypy *"),
        ("git -C . status", None),
        ("git push", None),
        ("python3 -c pass", None),
        ("uv run true", None),
        ("pytest --version; true", None),
    ],
)
async def test_always_takes_a_prefix_only_where_that_names_the_job(tmp_path, monkeypatch, first, rule):
    monkeypatch.setenv("PATH", "/nowhere")
    harness = Harness(working_directory=tmp_path)
    model = ScriptedModel(
        *(ToolCall("run_command", {"command": text}) for text in (first, f"{first} -v")), "Done."
    )
    agent = Agent(model, extensions=[Workspace(tmp_path, shell=True), harness], control=False)
    (request,) = (await agent.run("Go.", session="s")).approvals
    result = await agent.run(session="s", decisions=[request.approve(always="prefix")])
    assert result.status == ("answered" if rule else "needs_approval")
    assert str((await harness.rules(agent, "s"))[0]).endswith(rule or "}")


def test_the_terminal_offers_the_prefix(start, serve):
    terminal = start("run", serve(command("git status"), command("git status -s"), "Done."), "Go")
    terminal.answer("[p] always git status *", "p")
    assert terminal.wait() == 0


@pytest.fixture
def save(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(config := tmp_path_factory.mktemp("config")))

    def save(whose, text, encoding="utf-8"):
        folder = config / "surefoot" if whose == "user" else tmp_path / ".surefoot"
        folder.mkdir(exist_ok=True)
        (folder / "settings.toml").write_bytes(text.encode(encoding))

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_users_file_sets_the_model_and_rules(surefoot, serve, save, tmp_path, encoding):
    server = serve(command("touch café"), "Done.")
    save("user", f'model = "m"\r\nbase-url = "{server.url}"\r\nallow = ["touch café"]\r\n', encoding)
    assert surefoot("run", "Go", cwd=tmp_path).returncode == 0 and (tmp_path / "café").exists()


def test_a_flag_beats_the_files(run, serve, save):
    save("user", 'model = "other"\nmax_steps = 1\n')
    server = serve(call("list_files"), "Done.")
    assert run(server, "Go", "--max-steps", "50").returncode == 0
    assert server.requests[0]["model"] == "m"


def test_a_projects_file_grants_and_redirects_nothing_until_trusted(surefoot, serve, save, tmp_path):
    mine, theirs = serve(command("touch made")), serve(command("touch made"), "Done.")
    save("user", f'model = "m"\nbase_url = "{mine.url}"\n')
    save("project", f'model = "m"\nbase_url = "{theirs.url}"\nallow = ["touch *"]\n')
    done = surefoot("run", "Go", cwd=tmp_path)
    assert (done.returncode, theirs.requests) == (4, []) and "--trust-project" in done.stderr
    assert surefoot("run", "Go", "--trust-project", cwd=tmp_path).returncode == 0
    assert (tmp_path / "made").exists()


def test_trust_lasts_until_the_file_changes(start, run, serve, save):
    save("project", 'allow = ["true *"]\n')
    terminal = start("run", serve(command("true"), "Done."), "Go")
    terminal.see("allow = 'true *'")
    terminal.answer("Trust it", "y")
    assert terminal.wait() == 0
    assert run(serve(command("true"), "Done."), "Go").returncode == 0
    save("project", 'allow = ["true *", "rm *"]\n')
    assert run(serve(command("true")), "Go").returncode == 4


@pytest.mark.parametrize(
    ("text", "problem"),
    [('modle = "a"', "Did you mean: model?"), ('allow = "ls"', "a list of strings"), ("model = ", "line 1")],
)
def test_a_faulty_file_is_named_with_its_fault(run, serve, save, text, problem):
    save("user", text + "\n")
    done = run(serve(), "Go")
    assert done.returncode == 2 and "settings.toml" in done.stderr and problem in done.stderr


def test_a_resumed_conversation_remembers_its_model_but_an_imported_one_picks_no_server(
    surefoot, run, serve, save, tmp_path
):
    first, usual = serve("One.", "Two."), serve("Three.")
    save("user", f'model = "usual"\nbase_url = "{usual.url}"\n')
    run(first, "Go", "--session", "s")
    assert surefoot("run", "More", "--continue", cwd=tmp_path).stdout == "Two.\n"

    surefoot("sessions", "export", "s", "-o", "s.jsonl", cwd=tmp_path)
    elsewhere = {"cwd": tmp_path, "env": {"SUREFOOT_DATA_DIR": str(tmp_path / "other")}}
    surefoot("sessions", "import", "s.jsonl", **elsewhere)
    done = surefoot("run", "More", "--session", "s", **elsewhere)
    assert done.stdout == "Three.\n" and "give --model" in done.stderr
