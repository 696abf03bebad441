import asyncio
import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from surefoot import Agent, ToolCall, ToolContext
from surefoot.cli.app import app
from surefoot.cli.assistant.resuming import FolderRecord
from surefoot.cli.options import default_store
from surefoot.core import Entry, StoreError
from surefoot.harness import FileMemory
from surefoot.testing import ScriptedModel
from tests.support import finding
from tests.support.command import surefoot

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m[bold]x[/oops] :smile:"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("SUREFOOT_STORE", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def ticket(folder):
    shutil.copy(Path(__file__).parents[1] / "stores/fixtures/format-1.db", folder / "sessions.db")


def sessions(*arguments):
    done = CliRunner().invoke(app, ["sessions", *arguments], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def names(*arguments):
    return [row["session"] for row in json.loads(sessions("list", "--json", *arguments))]


def test_an_empty_store_is_not_created(folder):
    assert (sessions("list"), names()) == ("", [])
    assert list(folder.iterdir()) == []


def test_the_option_beats_the_variable_which_beats_the_data_folder(ticket, monkeypatch):
    assert names() == ["ticket-42"]
    monkeypatch.setenv("SUREFOOT_STORE", "sqlite:///other.db")
    assert names() == []
    assert names("--store", "sqlite:///sessions.db") == ["ticket-42"]


def test_list(ticket):
    row = sessions("list").splitlines()[1].split(maxsplit=5)
    assert row[:1] + row[3:] == ["ticket-42", "needs_approval", "5", "Refund order 17."]
    (fields,) = json.loads(sessions("list", "--json"))
    assert (fields["status"], fields["steps"], fields["usage"]["input_tokens"]) == ("needs_approval", 5, 600)


def test_list_filters(folder):
    asyncio.run(finding.fill(default_store()))
    assert names("--status", "failed") == ["refused"]
    assert (
        names("--tool-error") == names("--failed-tool", "crash") == names("--text", "on fire") == ["crashed"]
    )
    assert names("--intervention", "nudge", "--since", "1h", "--model", "scripted") == ["nudged"]
    assert names("--agent", "billing", "--metadata", "tenant=7") == ["crashed"]
    assert names("--until", "2001-01-01") == ["killed"]
    (row,) = json.loads(sessions("list", "--json", "--status", "failed"))
    assert (row["error"], row["agent"], row["cost"]) == ("The key was refused.", "agent", None)
    assert "AuthenticationError: The key was refused." in sessions("show", "refused")
    for flags, remedy in [
        ("--status fail", "one of"),
        ("--since noon", "12h"),
        ("--metadata x", "KEY=VALUE"),
    ]:
        done = surefoot("sessions", "list", *flags.split(), cwd=folder)
        assert (done.returncode, remedy in done.stderr) == (2, True)


def test_a_mended_run_shows_raw_and_replays(folder):
    as_text = '<tool_call>{"name": "crash", "arguments": {}}</tool_call>'
    model = ScriptedModel(as_text, f"<think>{HOSTILE}</think>It failed.")
    Agent(model, tools=[finding.crash], instructions="Be brief.", store=default_store()).run_sync(
        "Go.", session="s"
    )
    assert as_text not in sessions("show", "s")
    raw = sessions("show", "s", "--raw")
    assert (as_text in raw, raw.count("Be brief."), raw.count("Always fails."), "\x1b" in raw) == (
        True,
        1,
        1,
        False,
    )
    first, second = json.loads(sessions("show", "s", "--raw", "--json"))["calls"]
    assert (first["reply"]["parts"][0]["text"], len(second["request"]["messages"])) == (as_text, 3)

    done = surefoot("replay", "s", cwd=folder)
    assert (done.returncode, "call_recovered" in done.stdout, "No difference." in done.stdout) == (
        0,
        True,
        True,
    )
    export = sessions("export", "s").replace("markup_removed", "nudge")
    assert (
        surefoot("sessions", "import", "-", "--as", "old", cwd=folder, input=export.encode()).returncode == 0
    )
    done = surefoot("replay", "old", cwd=folder)
    assert (done.returncode, "Step 2 draws markup_removed, and had drawn nudge." in done.stdout) == (1, True)


def test_a_released_conversation_replays_as_far_as_it_can(ticket, folder):
    done = surefoot("replay", "ticket-42", cwd=folder)
    assert (done.returncode, "no record" in done.stderr) == (0, True), done.stdout


def test_show_draws_the_run_in_order(ticket):
    done = surefoot("sessions", "show", "ticket-42", cwd=".")
    rest = " ".join(done.stdout.split())
    for wanted in [
        "ticket-42: needs_approval, 5 steps, 600 tokens in, 60 out",
        "user Refund order 17. [image/png] [application/pdf]",
        "100 tokens in, 10 out said I'll look it up now.",
        "intervened nudge",
        "harness ",
        "call look_up(order=17)",
        "arrived broken.\\x00",
        "approve? refund(order=17)",
        "approved refund",
        "ms): Refunded 17.",
        "end answered",
        "approve? refund(order=18)",
        "Waiting in the inbox",
        "user Reply in one line.",
    ]:
        assert wanted in rest
        rest = rest.partition(wanted)[2]
    fields = json.loads(sessions("show", "ticket-42", "--json"))
    assert (fields["entries"][0]["kind"], len(fields["inbox"])) == ("turn", 1)


def test_stored_text_stays_text_and_long_text_is_shortened():
    def echo(text: str) -> str:
        """Echo."""
        return text + "word " * 500 + "THE END"

    model = ScriptedModel(ToolCall("echo", {"text": HOSTILE}), ToolCall(HOSTILE), HOSTILE)
    Agent(model, tools=[echo], store=default_store()).run_sync(HOSTILE + "\nline" * 99, session="[bold]a")
    brief, full = sessions("show", "[bold]a"), sessions("show", "[bold]a", "--full")
    for shown in (sessions("list"), brief, full, sessions("export", "[bold]a")):
        assert "[bold]x[/oops] :smile:" in shown and "[bold]a" in shown
        assert not {"\x1b", "\x07", "\x9b"} & set(shown)
    assert "THE" not in brief and "THE" in full
    assert len(brief.splitlines()) < 40 and max(map(len, brief.splitlines())) <= 120


def test_sub_agents_are_hidden_and_taken_along():
    store = default_store()

    async def delegate(context: ToolContext) -> str:
        """Ask another agent."""
        inner = Agent(ScriptedModel("Inner."), store=store)
        return (await inner.run("Help.", session=f"{context.session}/{context.call.id}")).text

    model = ScriptedModel(ToolCall("delegate", id="c1"), "Done.", "Noted.")
    agent = Agent(model, tools=[delegate], store=store)
    agent.run_sync("Go.", session="a")
    agent.run_sync("Note this.", session="a/notes")
    assert (names(), names("--limit", "1")) == (["a/notes", "a"], ["a/notes"])
    assert "a/c1" in sessions("show", "a")
    assert sessions("fork", "a", "b") == "b\n"
    sessions("export", "a", "-o", "a.jsonl")
    assert Path("a.jsonl").stat().st_mode & 0o777 == 0o600
    sessions("delete", "a")
    assert set(names("--all")) == {"a/notes", "b", "b/c1"}
    assert sessions("import", "a.jsonl", "--as", "c") == "c\n"
    assert set(names("--all")) == {"a/notes", "b", "b/c1", "c", "c/c1"}


def test_a_damaged_conversation_can_be_listed_shown_and_deleted(ticket):
    asyncio.run(default_store().append("bad", [Entry("reply", {"oops": 1})], expected=0))
    assert "unreadable" in sessions("list") and "oops" in sessions("show", "bad")
    sessions("delete", "bad")
    assert names() == ["ticket-42"]


def test_a_wrong_name_deletes_nothing(ticket):
    with pytest.raises(StoreError, match="no conversation 'ticket-43'"):
        sessions("delete", "ticket-42", "ticket-43")
    assert names() == ["ticket-42"]


def test_the_real_command_pipes_an_export_and_reports_errors(ticket, folder):
    export = sessions("export", "ticket-42").encode()
    done = surefoot("sessions", "import", "-", "--store", "sqlite:///new.db", cwd=folder, input=export)
    assert (done.returncode, done.stdout) == (0, "ticket-42\n")
    done = surefoot("sessions", "export", "ticket-42", "-o", "new.db", cwd=folder)
    assert done.returncode == 2 and "already exists" in done.stderr
    assert sessions("export", "ticket-42", "--store", "sqlite:///new.db").encode() == export
    done = surefoot("sessions", "show", "nothing", "--json", cwd=folder)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "error")


def take_note(folder):
    model = ScriptedModel(ToolCall("memory_write", {"name": "a/b.md", "text": "Secret"}), "Noted.")
    extensions = [FolderRecord(folder, {}), FileMemory(working_directory=folder)]
    Agent(model, extensions=extensions, store=default_store()).run_sync("Go", session="s")
    (note,) = folder.glob("agent-file-memory/*/a/b.md")
    return note


def delete(name):
    return CliRunner().invoke(app, ["sessions", "delete", name], catch_exceptions=False).stderr


def test_delete_erases_the_conversations_own_notes_from_any_folder(tmp_path_factory):
    note = take_note(project := tmp_path_factory.mktemp("project"))
    sessions("fork", "s", "copy")
    assert delete("copy") == "Deleted copy.\n" and note.exists()
    assert f"Deleted its notes in {note.parents[1]}." in delete("s") and list(project.iterdir()) == []


@pytest.mark.parametrize("name", ["b.md", ".mine"])
def test_delete_keeps_and_names_a_folder_that_was_changed_by_hand(folder, name):
    note = take_note(folder)
    note.with_name(name).write_text("Mine")
    assert f"Kept its notes in {note.parents[1]}." in delete("s")
    assert note.with_name(name).read_text() == "Mine" and names() == []


def test_delete_names_notes_that_it_cannot_find(folder):
    notes = take_note(folder).parents[1]
    notes.parent.rename("moved")
    assert f"Delete agent-file-memory/{notes.name} wherever" in delete("s")
