"""The real Codex, Claude Code and opencode finish a task through the gateway, against a faulty model.

Each is set up from the blocks under "Clients" in docs/gateway.md, so that those are tested too.
"""

import json
import os
import re
import secrets
import shlex
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.gateway.support import command
from tests.support.server import Chat

pytestmark = pytest.mark.clients

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / ".tools" / "clients" / "node_modules" / ".bin"
QUESTION = "Which port does app.cfg set?"
KEY = "dummy-key"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "npm_config_offline": "true",
}
CODEX = (
    "codex exec --skip-git-repo-check "
    "-c analytics.enabled=false -c feedback.enabled=false -c check_for_update_on_startup=false"
)


@pytest.fixture(autouse=True)
def only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("These programs must not reach a network. Run them with `make test-clients`.")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def documented(client, language, url):
    """The first block of this language under the client's heading."""
    section = (ROOT / "docs" / "gateway.md").read_text().partition(f"\n### {client}\n")[2]
    block = re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]
    return block.replace("http://127.0.0.1:8400", url)


def faulty(tool, arguments, answer):
    """Announces a call, writes it as text with a trailing comma, and leaks its thoughts in the answer."""
    written = json.dumps({"name": tool, "arguments": arguments})[:-2] + ",}}"
    faults = iter(["I'll do that now.", f"<tool_call>\n{written}\n</tool_call>"])

    def reply(request):
        if not request.get("tools"):
            return "A title"
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        if not results:
            return next(faults, "The call never ran.")
        return Chat(f"<think>\nThat settles it.\n</think>\n\n{answer(results[-1])}")

    return reply


def port_in(result):
    found = re.search(r"port = (\d+)", result)
    return f"The port is {found[1]}." if found else f"The tool said: {result}"


def run(client, line, server, project, question=QUESTION):
    """What the client prints."""
    home = project.parent / "home"
    (home / ".codex").mkdir(parents=True)
    with command("--model", "real", "--base-url", server.url, "--gateway-key", KEY) as gateway:
        script = f"exec {line} {shlex.quote(question)}"
        if client == "Codex":
            (home / ".codex" / "config.toml").write_text(documented(client, "toml", gateway.url))
        elif client == "opencode":
            (project / "opencode.json").write_text(documented(client, "json", gateway.url))
        else:
            script = documented(client, "sh", gateway.url) + script
        path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
        with subprocess.Popen(
            ["sh", "-c", script],
            env={"HOME": str(home), "PATH": path, "SUREFOOT_GATEWAY_KEY": KEY, **NO_TELEMETRY},
            cwd=project,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=120)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, output + errors
    return output.strip()


@pytest.mark.parametrize(
    ("client", "line", "tool", "arguments"),
    [
        ("Codex", CODEX, "exec_command", lambda path: {"cmd": f"cat {path.name}"}),
        ("Claude Code", "claude -p", "Read", lambda path: {"file_path": str(path)}),
        ("opencode", "opencode run", "read", lambda path: {"filePath": str(path)}),
    ],
    ids=["codex", "claude-code", "opencode"],
)
def test_a_client_reads_a_file_and_answers(serve, project, client, line, tool, arguments):
    port = secrets.randbelow(9000) + 1000
    (project / "app.cfg").write_text(f"port = {port}\n")
    server = serve(faulty(tool, arguments(project / "app.cfg"), port_in))
    assert run(client, line, server, project) == f"The port is {port}."
    assert len([request for request in server.requests if request.get("tools")]) == 3


def test_codex_applies_a_patch_with_its_custom_tool(serve, project):
    patch = "*** Begin Patch\n*** Add File: note.txt\n+hello\n*** End Patch\n"
    server = serve(faulty("apply_patch", {"input": patch}, lambda result: "Done."))
    line = f"{CODEX} --sandbox workspace-write --model gpt-5.5"  # Only a model it knows gets that tool.
    assert run("Codex", line, server, project, "Put hello in note.txt.") == "Done."
    assert (project / "note.txt").read_text() == "hello\n"
