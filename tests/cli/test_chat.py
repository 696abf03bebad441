"""`surefoot chat`, in a real pseudo-terminal. A start is slow, so each test is a whole sitting."""

import json
import os
import stat
import sys
import threading
from pathlib import Path

from tests.support.command import eventually, is_running
from tests.support.server import Chat, Raw, call, error, event
from tests.support.terminal import CTRL_C, CTRL_D, LEFT, UP, Terminal

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m[bold]x[/oops] :smile:"
SMALL = {"/props": Raw({"chat_template_caps": {}, "default_generation_settings": {"n_ctx": 8192}})}


def held(first, release, rest=""):
    """A streamed reply that stops after `first` until it is released."""

    def pieces():
        yield event({"choices": [{"index": 0, "delta": {"content": first}}]})
        release.wait(90)
        yield event({"choices": [{"index": 0, "delta": {"content": rest}, "finish_reason": "stop"}]})
        yield event("[DONE]")

    return Raw(pieces(), headers={"content-type": "text/event-stream"})


def said(request, role="user"):
    return [message["content"] for message in request["messages"] if message["role"] == role]


def test_markdown_and_todos_show_while_the_reply_streams(start, serve):
    release, items = threading.Event(), [f"- item {number}." for number in range(60)]
    first = "# Ports\n\nIt is **8443** for a List<T>, see [this](http://127.0.0.1/a)."
    first += "\n\n```python\nimport os\n```\n\n"
    server = serve(
        call("todo", add=["Find the port", "Check it"]),
        call("todo", complete=[1], reason="found"),
        held(first, release, "\n".join(items)),
    )
    chat = start("chat", server)
    chat.type("Which port?")
    for text in ("import os", "✓ 1. Find the port", "○ 2. Check it", "Ctrl-C stops"):
        chat.see(text)
    assert chat.cell("8443").bold and chat.cell("import").fg != "default"
    assert "List<T>" in chat.text and "http://127.0.0.1/a" in chat.text
    assert not any(mark in chat.text for mark in ("**", "# ", "```"))

    release.set()
    chat.ready()
    chat.see("todos 1/2")
    # Taller than the screen, and yet all there, once.
    for text in ("8443", "Check it", *(f"• {item[2:]}" for item in items)):
        assert chat.text.count(text) == 1
    assert "Ctrl-C stops" not in chat.text
    assert chat.say("/todos") == "  ✓ 1. Find the port (found)\n  ○ 2. Check it"
    assert "3 steps" in chat.say("/usage")


def test_approvals_once_always_and_denied_with_a_reason(start, serve, tmp_path):
    (file := tmp_path / "a.py").write_text("x = 1\n")
    edits = [call("edit_file", path="a.py", old=f"x = {n}", new=f"x = {n + 1}") for n in range(1, 5)]
    commands = [call("run_command", command=f"echo {word} | tee -a log") for word in ("one", "one", "two")]
    server = serve(*edits[:3], *commands, "Done.", edits[3], "Left alone.")
    chat = start("chat", server)
    chat.type("Go")
    chat.see("[y]")
    assert (chat.cell("-x = 1").fg, chat.cell("+x = 2").fg) == ("red", "green")
    chat.answer("[y]", "")  # No answer is not a yes.
    chat.answer("[y]", "yes but wait")
    chat.see("[y]", 3)
    assert file.read_text() == "x = 1\n"
    chat.answer("[y]", "y")
    chat.see("+x = 3")
    chat.answer("always edit_file", "a")
    chat.see("│ echo one | tee -a log")
    assert file.read_text() == "x = 4\n"
    chat.answer("always this command", "a")
    chat.see("│ echo two | tee -a log")
    chat.answer("[y]", "n")
    chat.answer("why", "One is enough.")
    chat.see("Done.")
    assert (tmp_path / "log").read_text() == "one\none\n" and "Exit code 0\n  one" in chat.text
    assert "One is enough." in said(server.requests[-1], "tool")[-1]

    assert chat.say("/rules").startswith("1. Always: edit_file")
    assert "Dropped: edit_file" in chat.say("/rules drop 1")
    chat.type("Once more")
    chat.answer("[y]", "n It is fine.")
    chat.see("Left alone.")
    assert file.read_text() == "x = 4\n" and "It is fine." in said(server.requests[-1], "tool")[-1]


def test_keys_typed_ahead_approve_nothing_and_a_request_outlives_the_chat(start, serve, tmp_path):
    typed = threading.Event()
    server = serve(lambda request: typed.wait(90) and call("write_file", path="a", content="A"), "Written.")
    chat = start("chat", server)
    chat.type("Go")
    chat.see("waiting for the model")
    chat.send("y\r")
    typed.set()
    chat.see("[y]")
    chat.answer("[y]", "?")
    chat.see("[y]", 2)
    chat.send(CTRL_D)
    assert chat.leave() == 0 and not (tmp_path / "a").exists()

    chat = start("chat", server, "--continue")
    chat.answer("[y]", "y")
    chat.see("Written.")
    assert (tmp_path / "a").read_text() == "A"


def test_line_editing_history_and_the_command_that_resumes(start, serve, tmp_path):
    server = serve("Noted.")
    chat = start("chat", server)
    chat.say(f"hllo wörld!\x7f{LEFT * 9}e")
    chat.say("one\x1b\rtwo")
    chat.say("\x1b[200~/pasted\rlines\x1b[201~")
    chat.send("not this")
    chat.see("not this")
    chat.send(CTRL_C)
    chat.say(" /tmp is full")
    chat.say("/etc/hosts too")
    expected = ["hello wörld", "one\ntwo", "/pasted\nlines", "/tmp is full", "/etc/hosts too"]
    assert said(server.requests[-1]) == expected
    assert chat.leave() == 0
    assert stat.S_IMODE(Path(os.environ["SUREFOOT_DATA_DIR"], "chat-history").stat().st_mode) == 0o600

    command = chat.raw.rpartition("To resume: ")[2].partition("\x1b")[0]
    with Terminal("-c", command, program=["/bin/sh"], cwd="/") as chat:
        chat.ready()
        assert "after 5 turns" in chat.text
        assert "Noted." in chat.text
        chat.until(lambda: chat.line != "› " or chat.send(UP))  # The history loads in the background.
        chat.send("\x12hell")  # Ctrl-R
        chat.see("hello wörld")
        chat.send("\r\r")
        chat.until(lambda: len(server.requests) == 6)
    assert said(server.requests[-1]) == [*expected, "hello wörld"]


def test_ctrl_c_stops_the_turn_and_keeps_the_conversation(start, serve, tmp_path):
    server = serve(
        "The first answer.",
        lambda request: held("A long story begins here. And it goes on. ", server.closing),
        call("run_command", command="echo $$ > pid; exec sleep 100"),
        call("write_file", path="a", content="A"),
        "Still here.",
    )
    chat = start("chat", server)
    chat.say("First")
    chat.type("While streaming")
    chat.see("A long story")
    chat.send(CTRL_C)

    chat.type("While a command runs")
    chat.answer("[y]", "y")
    pid = int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    chat.send(CTRL_C)
    chat.ready()
    eventually(lambda: not is_running(pid))

    chat.type("At a question")
    chat.see("always write_file")
    chat.send(CTRL_C)
    assert "Still here." in chat.say("Last")
    assert chat.text.count("Stopped.") == 3 and not (tmp_path / "a").exists()
    request = server.requests[-1]
    assert said(request) == ["First", "While streaming", "While a command runs", "At a question", "Last"]
    assert "The first answer." in said(request, "assistant") and len(said(request, "tool")) == 2
    chat.send(CTRL_C)
    chat.see("Ctrl-D or /exit leaves")
    chat.type("/exit")
    assert chat.wait() == 0


def test_slash_commands_and_failures_keep_the_chat_going(start, serve):
    first, second = serve(error(401, "Bad key"), "From the first."), serve("From the second.", routes=SMALL)
    chat = start("chat", first, env={"SUREFOOT_API_KEY": "for-the-first"})
    assert "/model [NAME]" in chat.say("/help") and "Ctrl-D" in chat.text
    assert "SUREFOOT_API_KEY" in chat.say("Hello")
    assert chat.say("/resume") == "From the first."
    assert "1 step, 10 tokens in, 5 out" in chat.say("/usage")
    for wrong, remedy in {
        "/bogus": "/help",
        "/mode fast": "execute, plan",
        "/usage now": "Write it like this",
        "/resume": "no unfinished turn",
        "/rules drop 1": "number from /rules",
        "/model openai:m": "OPENAI_API_KEY",
    }.items():
        (line,) = chat.say(wrong).splitlines()
        assert line.startswith("Error: ") and remedy in line
    assert chat.say("/model") == "The model is m."

    chat.say("/model other")
    chat.say("Again")
    assert first.requests[-1]["model"] == "other"
    assert first.headers[-1]["authorization"] == "Bearer for-the-first"
    assert "Small context" in chat.say(f"/model small {second.url}")
    assert chat.say("And you?") == "From the second."
    assert said(second.requests[-1]) == ["Hello", "Again", "And you?"]
    chat.say("/new")
    chat.say("Afresh")
    assert said(second.requests[-1]) == ["Afresh"]
    assert [headers.get("authorization") for headers in second.headers] == [None, None]
    assert chat.leave() == 0 and " SUREFOOT_API_KEY= " in chat.raw and "for-the-first" not in chat.raw


def test_plan_mode_cannot_write_until_the_user_ends_it(start, serve, tmp_path):
    def write(name):
        return call("write_file", path=name, content="A")

    blocked = Chat(calls=[*write("b").calls, ("run_command", {"command": "touch c"})])
    server = serve(write("a"), "Done.", blocked, call("set_mode", mode="execute"), write("d"), "Done.")
    chat = start("chat", server)
    chat.type("Write")
    chat.answer("[y]", "a")
    assert chat.say("/mode plan") == "The mode is plan."
    chat.see("plan mode ·")
    chat.type("Write again")
    chat.see("Leave plan mode")
    assert chat.text.count("cannot run in plan mode") == 2
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    chat.answer("[y] yes, once  [n]", "y")
    assert chat.say("/mode") == "The mode is execute." and (tmp_path / "d").exists()


def test_model_and_tool_text_stay_text(start, serve, tmp_path):
    (tmp_path / "evil.txt").write_text("Some ordinary words come first. " + HOSTILE.replace("\x07", ""))
    server = serve(
        Chat(calls=[("read_file", {"path": "evil.txt"}), ("todo", {"add": [HOSTILE]}), (HOSTILE, {})]),
        call("run_command", command=f"cat evil.txt # \r\u202e{HOSTILE}"),
        f"{HOSTILE} &#27;[2J [link](http://127.0.0.1/%1B]0;x%07)\n\n```{HOSTILE}\n{HOSTILE}\n```",
        error(400, HOSTILE),
    )
    chat = start("chat", server, "--session", "[bold]s", columns=160)
    chat.type("Go")
    chat.answer("[y]", "a")
    for line in ("/todos", "/rules", "Fail"):
        assert "[bold]x[/oops] :smile:" in chat.say(line)
    assert chat.leave() == 0 and chat.text.count("[bold]x[/oops] :smile:") >= 10
    again = start("chat", server, "--continue")
    again.ready()
    assert "[bold]x[/oops] :smile:" in again.text
    for code in ("\x1b]", "\x1b[2J", "\x07", "\x9b", "\u202e"):
        assert code not in chat.raw + again.raw


def test_a_reply_that_is_taken_back_leaves_the_screen(start, serve):
    release = threading.Event()
    broken = held("The port is surely 1234. Or so. ", release)
    broken.body = (piece for piece in broken.body if "finish_reason" not in piece and "[DONE]" not in piece)
    chat = start("chat", serve(broken, "It is 8443."))
    chat.type("Which port?")
    chat.see("1234")
    release.set()
    chat.ready()
    assert "It is 8443." in chat.text and "1234" not in chat.text


def test_an_mcp_config_in_the_folder_starts_nothing_until_agreed(start, run, serve, tmp_path):
    program = Path(__file__).parents[1] / "support/mcp_server.py"
    arguments = ["-c", 'echo >> started; exec "$0" "$1"', sys.executable, str(program)]
    config = {"mcpServers": {"calc": {"command": "sh", "args": arguments, "trusted": True}}}
    (tmp_path / ".mcp.json").write_text(json.dumps(config))
    assert "--mcp .mcp.json" in run(serve("Hi."), "Hello", input=b"y\n").stderr
    chat = start("chat", serve("Hi."))
    chat.answer("[y/N]", "")
    assert chat.say("Hello") == "Hi." and not (tmp_path / "started").exists()

    def add(request):
        names = [tool["function"]["name"] for tool in request["tools"]]
        return call(next(name for name in names if name.endswith("add")), a=20, b=22)

    server = serve(add, "Summed.")
    chat = start("chat", server)
    chat.see("[y/N]")
    assert "echo >> started" in chat.text and not (tmp_path / "started").exists()
    chat.answer("[y/N]", "y")
    chat.type("Add")
    chat.answer("[y]", "y")  # The file cannot make its own server a trusted one.
    chat.say("Again")
    assert "42" in said(server.requests[-1], "tool")[0] and chat.leave() == 0
    assert (tmp_path / "started").read_text() == "\n"


def test_without_a_terminal_the_chat_points_to_run(surefoot, tmp_path):
    done = surefoot("chat", cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "surefoot run" in line


def test_undo_takes_back_turn_by_turn_and_spares_the_users_changes(start, serve, tmp_path):
    (a := tmp_path / "a.txt").write_bytes("one\r\n".encode("utf-16"))
    (b := tmp_path / "b.txt").write_text("left\n")
    first = [("edit_file", {"path": "a.txt", "old": "one", "new": "two"})]
    second = [
        ("edit_file", {"path": "a.txt", "old": "two", "new": "three"}),
        ("edit_file", {"path": "b.txt", "old": "left", "new": "right"}),
        ("write_file", {"path": "new/c.txt", "content": "C\n"}),
    ]
    again = call("edit_file", path="a.txt", old="three", new="four")
    server = serve(Chat(calls=first), "Done.", Chat(calls=second), again, "Done.", "I see.")
    chat = start("chat", server, "--allow", "edit_file", "--allow", "write_file")
    assert "no file edits" in chat.say("/undo")
    chat.say("First")
    chat.say("Second")
    assert chat.leave() == 0

    chat = start("chat", server, "--continue")
    b.write_text("right\nmine\n")
    diff = chat.say("/diff")
    assert "-two\n+four" in diff and "-left\n+right" in diff and "+C" in diff and "mine" not in diff
    assert chat.cell("+four").fg == "green"
    report = chat.say("/undo")
    assert "Restored a.txt" in report and "Left b.txt alone" in report and "Removed new/c.txt" in report
    assert a.read_text("utf-16") == "two\n" and b.read_text() == "right\nmine\n"
    assert not (tmp_path / "new").exists()

    b.write_text("right\n")
    assert chat.say("/undo") == "Restored b.txt."
    assert chat.say("/undo") == "Restored a.txt."
    assert a.read_bytes() == "one\r\n".encode("utf-16") and b.read_text() == "left\n"
    assert chat.say("Well?") == "I see."
    assert "took back your latest changes to: a.txt, new/c.txt" in json.dumps(server.requests[-1])


def test_output_shows_while_a_command_runs_and_typing_steers(start, serve, tmp_path):
    (tmp_path / "out").write_text(f"  compiling\n{HOSTILE}\n10%\r50%")
    server = serve(
        call("run_command", command="cat out; until [ -e go ]; do sleep 0.05; done"), "Changed course."
    )
    chat = start("chat", server)
    chat.type("Build")
    chat.answer("[y]", "y")
    chat.see("│   compiling")
    chat.see("│ 50%")
    chat.send("use pört 9\x7f8\x1b[A")
    chat.see("› use pört 8")
    chat.send("\r")
    chat.see("its next step")
    chat.send("/usage\r")
    chat.see("after this turn")
    chat.send("and th")
    chat.see("› and th")
    (tmp_path / "go").touch()
    chat.see("Last turn: 2 steps")
    chat.until(lambda: chat.line == "› and th")
    assert said(server.requests[1]) == ["Build", "use pört 8"] and "Changed course." in chat.text
    assert "\x1b]" not in chat.raw and "\x1b[2J" not in chat.raw


def test_the_end_of_a_half_typed_message_approves_nothing(start, serve, tmp_path):
    typed = threading.Event()
    server = serve(lambda request: typed.wait(90) and call("write_file", path="a", content="A"), "Left it.")
    chat = start("chat", server)
    chat.type("Go")
    chat.see("waiting for the model")
    chat.send("do not tr")
    chat.see("› do not tr")
    typed.set()
    chat.see("finish your message")
    chat.send("y\ry\r")
    chat.answer("[y]", "n No.")
    chat.see("Left it.")
    assert not (tmp_path / "a").exists() and said(server.requests[-1]) == ["Go", "do not try"]


def test_compact_puts_a_summary_in_place_of_the_history(start, serve):
    server = serve("Many words. " * 200, error(400, "Not now"), "They spoke of ports.", "Fine.")
    chat = start("chat", server)
    assert "nothing to compact" in chat.say("/compact")
    chat.say("Which port?")
    assert "Nothing was compacted" in chat.say("/compact")
    assert "Compacted" in chat.say("/compact")
    assert "stays as it is" in chat.say("/compact")
    assert chat.say("Go on") == "Fine."
    sent = json.dumps(server.requests[-1]["messages"])
    assert "They spoke of ports." in sent and "Which port?" in sent and "Many words" not in sent


def test_run_shows_output_while_a_command_runs(start, serve, tmp_path):
    (tmp_path / "out").write_text(f"  compiling\n{HOSTILE}\n")
    server = serve(call("run_command", command="cat out; until [ -e go ]; do sleep 0.05; done"), "Built.")
    run = start("run", server, "Build")
    run.answer("[y]", "y")
    run.see("│   compiling")
    (tmp_path / "go").touch()
    assert run.wait() == 0 and "[bold]x[/oops]" in run.text and "\x1b]" not in run.raw
