import asyncio
import os
import shutil
import sys
from pathlib import Path

import pytest

from surefoot.core import ConfigurationError
from surefoot.harness import Workspace
from tests.harness.driving import Driver

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
CHILD = "sh -c 'echo $$ > pid; exec sleep 60' & until test -s pid; do sleep 0.01; done"


def runner(root, **options):
    return Workspace(root, shell=True, **options).tools[-1]


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


def has_ended(root):
    try:
        return Path("/proc", (root / "pid").read_text().strip(), "stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return (root / "pid").exists()


async def test_a_command_is_shown_then_run_in_the_root_without_stdin(tmp_path):
    driver, command = Driver(Workspace(tmp_path, shell=True)), r"pwd; cat; printf 'bad \377' >&2; exit 3"
    assert await driver.do("run_command", command=command) == f"{tmp_path}\nbad \ufffd\n[Exit code 3]"
    assert driver.approvals[0].preview == command
    assert "must be a shell command" in await driver.do("run_command", command=" ")
    assert not driver.approvals


@pytest.mark.parametrize("prefix", ["", "set -m; ", "timeout 60 "])
async def test_background_children_end_with_the_command(tmp_path, prefix):
    if "timeout" in prefix and not shutil.which("timeout"):
        pytest.skip("needs timeout")
    assert (await runner(tmp_path)(prefix + CHILD)).endswith("[Exit code 0]")
    await until(lambda: has_ended(tmp_path))


async def test_a_timeout_ends_children_that_ignore_it_and_keeps_the_output(tmp_path):
    with pytest.raises(TimeoutError, match=r"stopped after 1 s.\nso far"):
        await runner(tmp_path, command_timeout=1)(f"trap '' TERM; echo so far; {CHILD}; wait")
    await until(lambda: has_ended(tmp_path))


async def test_cancelling_ends_the_children(tmp_path):
    task = asyncio.create_task(runner(tmp_path)(f"{CHILD}; touch ready; wait"))
    await until((tmp_path / "ready").exists)
    assert not has_ended(tmp_path)
    task.cancel()
    await asyncio.wait([task])
    await until(lambda: has_ended(tmp_path))


@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
async def test_a_daemon_that_holds_the_pipe_does_not_hang_the_call(tmp_path):
    try:
        assert await runner(tmp_path)(f"setsid {CHILD}; echo up") == "up\n[Exit code 0]"
        assert not has_ended(tmp_path)
    finally:
        os.kill(int((tmp_path / "pid").read_text()), 9)


async def test_long_output_keeps_head_and_tail(tmp_path):
    output = await runner(tmp_path, page_length=500)("seq 200000")
    assert output.startswith("1\n2\n") and output.endswith("\n200000\n[Exit code 0]")
    assert "\n[1,288,395 bytes left out]\n" in output and len(output) < 560


async def test_secrets_are_not_inherited(tmp_path, monkeypatch):
    names = "OPENAI_API_KEY HF_TOKEN AWS_SECRET_ACCESS_KEY PGPASSWORD MYSQL_PWD my_apikey SSH_AUTH_SOCK"
    secret = dict.fromkeys(names.split(), "v") | {"DB": "postgresql://u:p@db/x", "LLM": "sk-" + "a" * 20}
    plain = dict.fromkeys(["GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "KEYBOARD", "GH_TOKEN"], "v")
    for name, value in (secret | plain).items():
        monkeypatch.setenv(name, value)
    seen = {
        line.partition("=")[0]
        for line in (await runner(tmp_path, pass_env=["GH_TOKEN"])("env | cut -d= -f1")).split()
    }
    assert seen >= {"PATH", *plain} and not seen & secret.keys()


@pytest.mark.parametrize("options", [{"pass_env": "GH_TOKEN"}, {"command_timeout": 0}, {"write": "no"}])
def test_bad_options(tmp_path, options):
    with pytest.raises(ConfigurationError):
        Workspace(tmp_path, **options)
