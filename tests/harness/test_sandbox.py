"""Commands under the real bubblewrap. The home folder and the server are the test's own."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from surefoot import Agent, Harness
from surefoot.core import ConfigurationError, ToolOutput
from surefoot.harness import Modes, Sandbox, Workspace
from surefoot.testing import ScriptedModel
from tests.harness.driving import Driver, call

pytestmark = pytest.mark.skipif(
    not (shutil.which("bwrap") or os.environ.get("CI")), reason="needs bubblewrap"
)
OK = "[Exit code 0]"
GIT = "git -c user.name=a -c user.email=a@example.com"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def root(tmp_path, monkeypatch):
    home, root = tmp_path / "home", tmp_path / "home" / "project"
    monkeypatch.setenv("HOME", str(home))
    write(
        home, {".ssh/id": "CANARY", ".cargo/credentials.toml": "CANARY", "data/a": "open", ".pyenv/v": "tool"}
    )
    ignored = ".env\n/config/keys.yml\nprivate/\n.venv/\n*.log\n"
    secrets = dict.fromkeys((".env", "config/keys.yml", "private/a"), "CANARY")
    write(root, {".gitignore": ignored, ".venv/a": "built", ".surefoot/settings.toml": "", **secrets})
    subprocess.run(["git", "init", "-q", root], check=True)
    return root


def shell(root, sandbox=True, **options):
    return Workspace(root, shell=True, sandbox=sandbox, **options).tools[-1]


async def test_ordinary_work_succeeds(root):
    run = shell(root)
    commit = "git add made && git -c user.name=a -c user.email=a@example.com commit -qm first"
    assert await run(f"echo a > made && echo b > .venv/b && echo c > /tmp/c && {commit}") == OK
    assert await run("echo d > out.log") == OK
    assert await run("cat .venv/a ~/.pyenv/v /tmp/c out.log") == f"builttoolc\nd\n{OK}"
    assert await run(f"{sys.executable} -c 'import pydantic'") == OK
    assert (root / "made").read_text() == "a\n"


@pytest.mark.parametrize(
    "path", [".env", "config/keys.yml", "private/a", "~/.ssh/id", "~/.cargo/credentials.toml"]
)
async def test_a_secret_is_read_only_without_the_sandbox(root, path):
    assert "CANARY" in await shell(root, False)(f"cat {path}")
    output = await shell(root)(f"ln -s {path} link; cat {path} link")
    assert "CANARY" not in output and "[Exit code 1]" in output


@pytest.mark.parametrize(
    "command",
    [
        ": > .gitignore",
        "mv .gitignore old",
        "mv config moved",
        "echo '!keys.yml' > config/.gitignore",
        "git init -q config && echo '!keys.yml' > config/.git/info/exclude",
        "umount .env",
    ],
)
async def test_one_command_cannot_uncover_a_secret_for_the_next_run(root, command):
    await shell(root)(command)
    assert "CANARY" not in await shell(root)("grep -r CANARY .")
    assert "CANARY" not in Workspace(root).search_files("CANARY")


async def test_a_file_that_a_command_made_is_hidden_once_the_user_has_filled_it(root):
    run = shell(root)
    await run("touch own.log")
    (root / "own.log").write_text("CANARY")
    assert "CANARY" not in await run("cat own.log")


@pytest.mark.parametrize(
    "path",
    ["../outside", "~/.pyenv/v", ".git/hooks/pre-commit", ".git/config", ".surefoot/settings.toml", ".env"],
)
async def test_a_write_to_what_is_not_the_commands_fails(root, path):
    assert "[Exit code 1]" in await shell(root)(f"echo WRITTEN >> {path}")
    assert subprocess.run(["grep", "-r", "WRITTEN", root.parent]).returncode == 1


async def test_git_cannot_be_pointed_at_other_settings(root):
    run = shell(root)
    assert "may not create .git/commondir" in await run("echo ../other > .git/commondir")
    assert not (root / ".git/commondir").exists()
    assert "[Exit code 1]" in await run("mv .git elsewhere")


def commit_ignored(root, *paths):
    subprocess.run(["git", "add", "-f", ".gitignore", *paths], cwd=root, check=True)
    subprocess.run([*GIT.split(), "commit", "-qm", "first"], cwd=root, check=True)


async def test_git_works_where_ignored_files_are_committed(root):
    write(root, {"sample.log": "sample\n", "private/.keep": ""})
    commit_ignored(root, "sample.log", "private/.keep")
    run = shell(root)
    assert await run("git diff --stat && cat sample.log && ls -A private") == f"sample\n.keep\n{OK}"
    assert await run("echo more >> sample.log") == OK
    assert await run(f"{GIT} commit -qam second && git show --format= --name-only") == f"sample.log\n{OK}"


async def test_a_file_that_git_lists_with_other_text_stays_hidden(root):
    write(root, {"sample.log": "", "private/b": ""})
    commit_ignored(root, "sample.log", "private/b")
    write(root, {"sample.log": "CANARY", "private/b": "CANARY"})
    run = shell(root)
    assert await run("git update-index --add --cacheinfo 100644,$(git rev-parse :sample.log),.env") == OK
    assert "CANARY" not in await run("cat .env sample.log private/b")


async def test_a_command_has_a_cache_that_is_not_the_users(root, monkeypatch):
    write(root.parent, {".cache/token": "CANARY"})
    monkeypatch.setenv("XDG_CACHE_HOME", str(root.parent / "other"))
    assert await shell(root)('mkdir "${XDG_CACHE_HOME:-$HOME/.cache}/go" && ls ~/.cache') == f"go\n{OK}"
    assert os.listdir(root.parent / ".cache") == ["token"]


async def test_an_environment_on_the_path_keeps_its_libraries(root, monkeypatch):
    write(root.parent, {"env/pyvenv.cfg": "", "env/bin/tool": "", "env/lib/a": "library\n"})
    monkeypatch.setenv("PATH", f"{root.parent}/env/bin:{os.environ['PATH']}")
    assert await shell(root)("cat ~/env/lib/a") == f"library\n{OK}"


async def test_a_command_cannot_add_mcp_servers(root):
    assert "may not create .mcp.json" in await shell(root)("echo {} > .mcp.json")
    assert not (root / ".mcp.json").exists()


async def test_options_open_paths_and_the_network(root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f": > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert "[Exit code 1]" in await shell(root)(connect)
        assert await shell(root, Sandbox(network=True))(connect) == OK
    reading = shell(root, Sandbox(read=["~/data", ".env"]))
    assert await reading("cat ~/data/a .env") == f"openCANARY\n{OK}"
    assert "Read-only" in await reading("touch ~/data/b")
    assert "built" not in await shell(root, Sandbox(hide=[".venv"]))("cat .venv/a")
    assert await shell(root, Sandbox(write=["~/data"]))("touch ~/data/b") == OK


async def test_a_timeout_keeps_the_output(root):
    with pytest.raises(TimeoutError, match="begun"):
        await shell(root, command_timeout=1)("echo begun; sleep 60")


async def test_plan_mode_runs_commands_that_can_change_nothing(root):
    harness = Harness(working_directory=root, modes=Modes(default="plan"))
    driver = Driver(Workspace(root, shell=True, sandbox=True), harness)
    assert "built" in await driver.do("run_command", command="cat .venv/a")
    assert "Read-only" in await driver.do("run_command", command="touch made")
    await harness.set_mode(driver.agent, driver.session, "execute")
    assert await driver.do("run_command", command="touch made") == OK
    assert "Denied" in await Driver(Workspace(root, shell=True), harness).do("run_command", command="ls")


def test_a_sandbox_that_cannot_start_names_the_remedy(root, tmp_path, monkeypatch):
    with pytest.raises(ConfigurationError, match="home folder"):
        shell(root.parent)
    with pytest.raises(ConfigurationError, match=r"'nowhere'.*does not exist"):
        shell(root, Sandbox(read=["nowhere"]))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigurationError, match="apt install bubblewrap"):
        shell(root)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(ConfigurationError, match=r"No permissions\. Allow user namespaces"):
        shell(root)


async def test_a_commands_output_streams_while_it_runs(root):
    model = ScriptedModel(
        call("run_command", command="echo early; until test -e go; do sleep 0.01; done"), "Done."
    )
    agent = Agent(model, extensions=[Workspace(root, shell=True, sandbox=True)])
    (request,) = (await agent.run("Go.", session="s")).approvals
    async with agent.stream(session="s", decisions=[request.approve()]) as run:
        async for event in run:
            if isinstance(event, ToolOutput):
                (root / "go").write_text(event.text)
    assert (root / "go").read_text() == "early\n"
