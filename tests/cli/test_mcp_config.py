"""MCP configuration files: how they are read, and consent to one that was found."""

import io
import json
import os
import pty
import sys
import threading

import pytest

from surefoot.cli.assistant.consent import mcp_extensions
from surefoot.core import ConfigurationError
from surefoot.harness import MCPServer

SAVED = """// Servers
{"servers": {
  "files": {"type": "stdio", "command": "run", /* why */ "args": ["a//b,]", "Köln", 1.10,],
            "env": {"A": "${SET}", "B": "${UNSET:-none}", "C": "${env:SET}", "D": true, "E": "$SET"},},
  "web": {"type": "streamable-http", "url": "http://127.0.0.1/${SET}", "trusted": true},
  "off": {"command": "${UNSET}", "disabled": true},
}}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_is_read_as_people_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("SET", "${OTHER}")
    (tmp_path / "mcp.json").write_text(SAVED, encoding, newline="\r\n")
    files, web = MCPServer.from_config(tmp_path / "mcp.json")
    assert files._target.args == ["a//b,]", "Köln", "1.10"]
    assert files._target.env == {"A": "${OTHER}", "B": "none", "C": "${OTHER}", "D": "true", "E": "$SET"}
    assert (files.trusted, web.trusted, web._target.url) == (False, True, "http://127.0.0.1/${OTHER}")


def test_a_mapping_is_read_and_servers_are_trusted_by_name():
    content = {"mcpServers": {"a": {"command": "x"}, "b": {"command": "y"}}}
    assert [server.trusted for server in MCPServer.from_config(content, trusted=["b"])] == [False, True]
    with pytest.raises(ConfigurationError, match="no server 'c'"):
        MCPServer.from_config(content, trusted=["c"])


def entry(**fields):
    return json.dumps({"mcpServers": {"a": fields}})


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "empty"),
        ("[]", 'no "mcpServers"'),
        ("[" * 100_000, "nested too deeply"),
        ('/* one\ntwo */ {"a" 1}', "line 2, column 13"),
        ('{"a": "C:\\Users"}', "Write each"),
        ('{"servers": {"a": {"command": "x"}, "a": {}}}', "'a' twice"),
        (entry(), 'either a "command" or a "url"'),
        (entry(command="x", args="-y"), "list of strings"),
        (entry(command="x", disabled="false"), "without quotes"),
        (entry(command="x", type="http"), 'needs a "url"'),
        (entry(url="http://127.0.0.1/", type="pigeon"), "has the type"),
        (entry(command="${UNSET}"), "needs the variable UNSET"),
        (entry(command="${input:key}"), "only an editor"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_named_with_its_problem(tmp_path, text, problem):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ConfigurationError, match=rf"mcp\.json: .*{problem}"):
        mcp_extensions([tmp_path / "mcp.json"], folder=tmp_path)


@pytest.fixture
def on_terminal(monkeypatch):
    """Loads a folder's servers on a real terminal. Gives them, and what was shown."""

    def load(folder, answer, typed_ahead=b""):
        master, slave = pty.openpty()
        shown = bytearray()
        os.write(master, typed_ahead)

        def user():
            while not shown.endswith(b"END"):
                shown.extend(os.read(master, 65_536))
                if shown.endswith(b"[y/N] "):
                    os.write(master, answer.encode() + b"\n")

        thread = threading.Thread(target=user, daemon=True)
        thread.start()
        with open(slave) as stdin, open(os.dup(slave), "w") as stderr, monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", stdin)
            patch.setattr(sys, "stderr", stderr)
            servers = mcp_extensions(folder=folder)
            print("END", end="", file=stderr, flush=True)
            thread.join()
        os.close(master)
        return servers, shown.decode().removesuffix("END")

    return load


def test_a_found_file_is_shown_remembered_and_asks_again_when_it_changes(tmp_path, on_terminal, monkeypatch):
    monkeypatch.setenv("MY_KEY", "key-123456")
    path = tmp_path / ".mcp.json"
    path.write_text(entry(command="run", args=["a b", "\x1b[2J\n"], env={"K": "${MY_KEY}"}, trusted=True))
    servers, shown = on_terminal(tmp_path, "", typed_ahead=b"y\n")
    assert not servers
    assert r"run 'a b' '\x1b[2J\n'" in shown and "your variables MY_KEY" in shown
    assert "key-123456" not in shown and "\x1b" not in shown
    (server,), _ = on_terminal(tmp_path, "y")
    assert not server.trusted
    servers, shown = on_terminal(tmp_path, "n")
    assert (len(servers), shown) == (1, "")

    (tmp_path / "other").mkdir()
    (tmp_path / "other" / ".mcp.json").symlink_to(path)
    assert not on_terminal(tmp_path / "other", "n")[0]

    path.write_text(entry(url="http://127.0.0.1/", headers={"Authorization": "${MY_KEY}"}))
    servers, shown = on_terminal(tmp_path, "n")
    assert not servers and "has changed" in shown and "contacts  http://127.0.0.1/" in shown


@pytest.mark.parametrize(
    ("text", "advice"), [(entry(command="${UNSET}"), "--mcp .mcp.json"), ("{", "line 1")]
)
def test_without_a_terminal_a_found_file_is_skipped_in_one_line(tmp_path, monkeypatch, capsys, text, advice):
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    (tmp_path / ".mcp.json").write_text(text)
    assert mcp_extensions(folder=tmp_path) == []
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Skipped .mcp.json") and advice in line


def test_naming_the_found_file_is_consent(tmp_path, capsys):
    (tmp_path / ".mcp.json").write_text(entry(command="x"))
    assert [server.name for server in mcp_extensions([tmp_path / ".mcp.json"], folder=tmp_path)] == ["a"]
    assert capsys.readouterr().err == ""
