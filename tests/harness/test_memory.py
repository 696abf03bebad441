import asyncio
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from surefoot.core import ConfigurationError, Entry, MemoryStore
from surefoot.harness import FileMemory, Workspace
from tests.harness.driving import Driver, call

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")


@pytest.fixture
def memory(tmp_path):
    return FileMemory(working_directory=tmp_path)


def folders(memory):
    return sorted(path for path in memory.root.iterdir() if path.is_dir())


def notices(driver):
    return [message.text for message in driver.request.messages if message.origin == "harness"]


async def test_write_read_list_search_replace_delete(memory):
    do = Driver(memory).do
    assert (
        await do("memory_write", name="trip/plan.md", text="Day 1: Oslo\nDay 2: Bergen")
        == "Saved trip/plan.md."
    )
    await do("memory_write", name="b", text="x")
    assert await do("memory_read") == "b\ntrip/plan.md"
    assert await do("memory_read", search="bergen") == "trip/plan.md:2: Day 2: Bergen"
    assert "more than once" in await do("memory_replace", name="trip/plan.md", old="Day", new="")
    await do("memory_replace", name="trip/plan.md", old="Oslo", new="Bodø")
    assert await do("memory_read", name="trip/plan.md") == "Day 1: Bodø\nDay 2: Bergen"
    await do("memory_delete", name="trip/plan.md")
    assert (await do("memory_read", name="trip/plan.md")).endswith("no note trip/plan.md. The notes: b.")
    assert "at most 1 MB" in await do("memory_write", name="b", text="x" * 1_000_001)
    assert await do("memory_read", name="b") == "x"


async def test_no_file_is_made_until_a_note_is_written(memory, tmp_path):
    driver = Driver(memory)
    assert await driver.do("memory_read") == "No notes."
    assert "no note" in await driver.do("memory_delete", name="a")
    assert not os.listdir(tmp_path) and not notices(driver) and not driver.request.instructions


async def test_each_conversation_has_its_own_folder_whatever_its_name(memory, tmp_path):
    sessions = ["../../x", "A", "a", "a", "/", "CON", "会話" * 128]
    drivers = [Driver(memory, session=session) for session in sessions]
    await asyncio.gather(*(d.do("memory_write", name="n", text=str(n)) for n, d in enumerate(drivers)))
    assert len(folders(memory)) == len(sessions) and os.listdir(tmp_path) == ["agent-file-memory"]
    for number, driver in enumerate(drivers):
        fresh = Driver(
            FileMemory(working_directory=tmp_path), session=driver.session, store=driver.agent.store
        )
        assert await fresh.do("memory_read", name="n") == str(number)
    assert len(folders(memory)) == len(sessions)


async def test_a_fork_has_the_notes_as_they_were_in_a_folder_of_its_own(memory):
    store = MemoryStore()
    original, fork = Driver(memory, store=store), Driver(memory, store=store, session="fork")
    await original.do("memory_write", name="a", text="one two one")
    await original.do("memory_replace", name="a", old="two", new="2")
    await original.do("memory_write", name="gone", text="x")
    await original.do("memory_delete", name="gone")
    await store.append("fork", await store.read("one"), expected=0)
    await original.do("memory_write", name="a", text="later")
    assert await fork.do("memory_read", name="a") == "one 2 one"
    assert await fork.do("memory_read") == "a"
    await fork.do("memory_delete", name="a")
    assert await original.do("memory_read", name="a") == "later"


async def test_an_import_brings_its_notes_and_cannot_name_paths(tmp_path):
    (there := tmp_path / "there").mkdir()
    driver = Driver(FileMemory(working_directory=there))
    entries = [Entry("memory.folder", {"session": "one", "folder": "../.."})]
    for name in ("../../../x", "a"):
        entries.append(Entry("memory.write", {"name": name, "head": 0, "text": "kept", "tail": 0}))
    await driver.agent.store.append("one", entries, expected=0)
    assert await driver.do("memory_read", name="a") == "kept"
    assert os.listdir(tmp_path) == ["there"] and os.listdir(there) == ["agent-file-memory"]


async def test_the_index_extends_the_prefix_and_steps_scan_nothing(memory, monkeypatch):
    driver = Driver(memory)
    await driver.do("memory_write", name="a", text="x")
    scans, walk = [], os.walk
    monkeypatch.setattr(os, "walk", lambda path: scans.append(path) or walk(path))
    await driver.run(*[call("memory_read", name="a")] * 10)
    assert len(scans) == 1
    await driver.do("memory_delete", name="a")
    await driver.run()
    assert notices(driver) == ["[Your notes, for memory_read: a]", "[Your notes, for memory_read: none]"]
    for request in driver.model.requests:
        assert list(request.messages) == list(driver.request.messages[: len(request.messages)])
        assert (request.tools, request.instructions) == (driver.request.tools, "")


async def test_the_index_returns_when_the_history_is_shortened(memory):
    class Window:
        def prepare(self, context, request):
            return replace(request, messages=request.messages[-8:])

    driver = Driver(Window(), memory)
    await driver.run(call("memory_write", name="a", text="x"), *[call("memory_read", name="a")] * 12)
    assert len(driver.model.requests) > 8  # So the window has dropped the first index.
    for request in driver.model.requests[4:]:
        assert [m.text for m in request.messages].count("[Your notes, for memory_read: a]") == 1


WORKER = """
import asyncio, sys
from surefoot.harness import FileMemory
from tests.harness.driving import Driver, call
driver = Driver(FileMemory(working_directory=sys.argv[1], shared="team"))
print(flush=True), input()
asyncio.run(driver.run(*[call("memory_replace", name="shared/log", old="END", new="x END")] * 30))
"""


async def test_processes_share_a_folder_without_losing_edits(tmp_path, pytestconfig):
    memory = FileMemory(working_directory=tmp_path, shared="team")
    await Driver(memory).do("memory_write", name="shared/log", text="END")
    options = {
        "cwd": pytestconfig.rootpath,
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "bufsize": 0,
    }
    with subprocess.Popen([sys.executable, "-c", WORKER, tmp_path], **options) as worker:
        worker.stdout.readline()
        worker.stdin.write(b"\n")
        await Driver(memory).run(*[call("memory_replace", name="shared/log", old="END", new="y END")] * 30)
    reader = Driver(memory, session="two")
    text = await reader.do("memory_read", name="shared/log")
    assert (text.count("x"), text.count("y")) == (30, 30)
    assert notices(reader) == ["[Your notes, for memory_read: shared/log]"]


@posix
async def test_notes_are_private_and_nothing_leaves_the_folder(memory, tmp_path):
    do = Driver(memory).do
    await do("memory_write", name="d/a", text="x")
    (own,) = folders(memory)
    modes = [path.stat().st_mode & 0o777 for path in (memory.root, own, own / "d", own / "d/a")]
    assert modes == [0o700, 0o700, 0o700, 0o600]
    (tmp_path / "secret").write_text("hidden")
    (own / "link").symlink_to(tmp_path / "secret")
    (own / "up").symlink_to(tmp_path)
    for name in ("link", "up/secret", "../../secret", str(tmp_path / "secret"), "../.gitignore"):
        assert "outside the memory folder" in await do("memory_read", name=name)
        assert "outside the memory folder" in await do("memory_write", name=name, text="x")
        assert "outside the memory folder" in await do("memory_delete", name=name)
    for name in (".lock", "a\0", "", "x" * 300):
        assert (await do("memory_write", name=name, text="x")).startswith("ValueError")
    assert await do("memory_read", search="hidden") == "No matches."


@posix
async def test_links_that_came_with_a_repository_reach_no_secret(tmp_path):
    (secret := tmp_path / ".env").write_text("needle")
    memory = FileMemory(working_directory=tmp_path, shared="team")
    memory.shared.mkdir(parents=True)
    (memory.shared / ".env").write_text("needle")
    for name, target in {"a.md": secret, "b.md": ".env", "up": tmp_path, ".lock": secret}.items():
        (memory.shared / name).symlink_to(target)
    do = Driver(memory).do
    for name in ("a.md", "b.md", "up/.env", ".env", ""):
        assert "needle" not in await do("memory_read", name=f"shared/{name}")
    assert await do("memory_read", search="needle") == "No matches."
    await do("memory_write", name="shared/c.md", text="x")
    assert secret.read_text() == "needle"


@posix
async def test_a_root_that_is_a_link_is_refused(memory, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    memory.root.symlink_to(tmp_path / "elsewhere")
    assert "is a link" in await Driver(memory).do("memory_write", name="a", text="x")
    assert not os.listdir(tmp_path / "elsewhere")


@pytest.mark.skipif(not shutil.which("git"), reason="asks git itself")
async def test_git_and_the_workspace_do_not_see_notes(memory, tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    await Driver(memory).do("memory_write", name="a", text="needle")
    assert subprocess.check_output(["git", "status", "--porcelain", "-uall"], cwd=tmp_path) == b""
    assert Workspace(tmp_path).search_files("needle").startswith("No matches")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_no_handle_stays_open_and_closing_keeps_the_notes(memory):
    driver = Driver(memory)
    await driver.do("memory_write", name="a", text="x")
    handles = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    assert not [path for path in handles if str(memory.root) in path]
    memory.close()
    assert "closed" in await driver.do("memory_delete", name="a")
    assert (folders(memory)[0] / "a").read_text() == "x"


@pytest.mark.parametrize("options", [{"shared": True}, {"shared": ".."}, {"working_directory": "absent"}])
def test_bad_options(options):
    with pytest.raises(ConfigurationError):
        FileMemory(**options)
