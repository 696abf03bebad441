import codecs
import os
import shutil
import subprocess
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surefoot import Agent, tool
from surefoot.harness import Workspace
from surefoot.testing import ScriptedModel
from tests.harness.driving import Driver, call

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")


def writers(root):
    return Workspace(root, write=True).tools[-2:]


@pytest.fixture
def driver(tmp_path):
    return Driver(Workspace(tmp_path, write=True))


async def test_the_stored_request_shows_the_diff_and_nothing_changes_before_approval(tmp_path, driver):
    (tmp_path / "a.txt").write_text("".join(f"line {n}\n" for n in range(1, 21)))
    await driver.run(call("edit_file", path="a.txt", old="line 10\n", new="ten\n"))
    assert "ten" not in (tmp_path / "a.txt").read_text()
    other = Driver(Workspace(tmp_path, write=True), store=driver.agent.store).agent
    (request,) = (await other.run(session="one")).approvals
    assert request.preview == (
        "--- a/a.txt\n+++ b/a.txt\n@@ -7,7 +7,7 @@\n"
        " line 7\n line 8\n line 9\n-line 10\n+ten\n line 11\n line 12\n line 13\n"
    )
    await other.run(session="one", decisions=[request.approve()])
    assert "line 9\nten\nline 11" in (tmp_path / "a.txt").read_text()


async def test_a_new_file_gets_its_folders(tmp_path, driver):
    assert await driver.do("write_file", path="a/b.txt", content="é\r\n") == "Created a/b.txt."
    assert driver.approvals[0].preview.startswith("--- /dev/null\n+++ b/a/b.txt\n@@ -0,0 +1,1 @@\n+é")
    assert (tmp_path / "a/b.txt").read_bytes() == "é\r\n".encode()


async def test_a_preview_runs_once_off_the_loop_and_binds_to_its_object():
    class Shop:
        def describe(self, order):
            self.threads = [*getattr(self, "threads", ()), threading.current_thread()]
            return f"Refund {order + 1}"

        @tool(approval=True, preview=describe)
        def refund(self, order: int) -> str:
            """Refund."""
            return "ok"

    shop = Shop()
    agent = Agent(ScriptedModel(call("refund", order="1"), "Done."), tools=[shop.refund])
    (request,) = (await agent.run("Go.", session="s")).approvals
    await agent.run(session="s", decisions=[request.approve()])
    assert request.preview == "Refund 2"
    assert len(shop.threads) == 1 and shop.threads[0] is not threading.current_thread()


@posix
@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("../x", "outside"),
        ("out/x", "outside"),
        ("dangling", "outside"),
        (".git/hooks/pre-commit", "off limits"),
        ("sub/.GIT/config", "off limits"),
        (".env", "off limits"),
        ("alias", "off limits"),
        ("build/new/x", "off limits"),
        (".", "is a folder"),
        ("new/", "not a valid name"),
        ("a\nb", "not a valid name"),
        ("locked/x", "Not a directory"),
        ("locked", "read-only"),
        ("image", "binary"),
        ("pipe", "Not a regular file"),
        ("big", "too large"),
    ],
)
async def test_a_call_that_cannot_work_fails_without_asking(tmp_path, path, error):
    (root := tmp_path / "root").mkdir()
    (root / ".gitignore").write_text(".env\nbuild/\n")
    for link, target in {"out": tmp_path, "dangling": tmp_path / "x", "alias": ".env"}.items():
        (root / link).symlink_to(target)
    (root / "locked").touch(0o444)
    (root / "image").write_bytes(b"\x89PNG\0\0\0\1")
    with open(root / "big", "wb") as file:
        file.truncate(10_000_001)
    os.mkfifo(root / "pipe")
    driver = Driver(Workspace(root, write=True))
    content = await driver.do("write_file", path=path, content="x")
    assert error in content and str(tmp_path) not in content
    assert not driver.approvals and os.listdir(tmp_path) == ["root"]


@pytest.mark.parametrize(
    ("old", "error"),
    [
        ("return", "more than once: at lines 2, 4."),
        ("def two():\n return 2", "closest text is at line 3:\ndef two():\n    return 2"),
        ("def two(): \n    return 2", "spaces at the ends of lines"),
        ("absent", "Read the file again"),
        ("", "old is empty"),
    ],
)
async def test_a_bad_old_text_gets_help(tmp_path, driver, old, error):
    (tmp_path / "a.py").write_text("def one():\n    return 1\ndef two():\n    return 2\n")
    assert error in await driver.do("edit_file", path="a.py", old=old, new="x")
    assert not driver.approvals


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (codecs.BOM_UTF32_BE, "utf-32-be"),
        (b"", "utf-16-be"),
        (b"", "cp1252"),
    ],
)
def test_a_file_keeps_its_form(tmp_path, mark, encoding, end):
    def saved(text):
        return mark + text.replace("\n", end).encode(encoding)

    (write, edit), file = writers(tmp_path), tmp_path / "a"
    start = "some text\n" * 900  # The first accent comes late.
    file.write_bytes(saved(start + "café\nau lait"))
    edit("a", "é\nau", "é\n5 €\nau")
    assert file.read_bytes() == saved(start + "café\n5 €\nau lait")
    write("a", "thé\nvert\n")
    assert file.read_bytes() == saved("thé\nvert\n")


def test_stray_bytes_and_mixed_line_ends_stay(tmp_path):
    (write, edit), file = writers(tmp_path), tmp_path / "a"
    file.write_bytes(b"eee\r\none \x81\xe9\ntwo\r\nthree\nfour\r\n")
    edit("a", "one", "1")
    write("a", Workspace(tmp_path).read_file("a").replace("eee", "eeee").replace("four", "4"))
    assert file.read_bytes() == b"eeee\r\n1 \x81\xe9\ntwo\r\nthree\n4\r\n"


def test_a_character_that_the_encoding_lacks_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(b"caf\xe9 cr\xe8me")
    with pytest.raises(ValueError, match="cp1252, which has no '茶'"):
        writers(tmp_path)[1]("a", "caf", "茶")
    assert (tmp_path / "a").read_bytes() == b"caf\xe9 cr\xe8me"


@posix
def test_permissions_and_links_stay(tmp_path):
    (tmp_path / "run.sh").write_text("echo a\n")
    (tmp_path / "run.sh").chmod(0o751)
    os.utime(tmp_path / "run.sh", (1, 1))
    (tmp_path / "link").symlink_to("run.sh")
    writers(tmp_path)[1]("link", " a", " b")
    found = (tmp_path / "run.sh").stat()
    assert (tmp_path / "link").is_symlink() and (tmp_path / "run.sh").read_text() == "echo b\n"
    assert found.st_mode & 0o777 == 0o751 and found.st_mtime > 1


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(handle):
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="a: No space left"):
        writers(tmp_path)[0]("a", "new")
    assert os.listdir(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "old"


texts = st.lists(st.sampled_from(["a\n", "b\n", "c", "\n", "d\n" * 8]), max_size=12).map("".join)


@pytest.mark.skipif(not shutil.which("git"), reason="compares with git itself")
@settings(max_examples=40)
@given(texts, texts)
def test_the_diff_is_what_gets_written(tmp_path_factory, before, after):
    root = tmp_path_factory.mktemp("diff")
    write = writers(root)[0]
    (root / "a").write_bytes(before.encode())
    if before != after:
        diff = write.preview(path="a", content=after)
        subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff.encode(), cwd=root, check=True)
    assert (root / "a").read_bytes() == after.encode()
    (root / "a").write_bytes(b"x\r\n" + before.replace("\n", "\r\n").encode())
    write("a", after)
    assert (root / "a").read_bytes() == after.replace("\n", "\r\n").encode()


@pytest.mark.parametrize(
    ("encoding", "text", "old", "new", "more"),
    [
        # The second code for ≒, which Python reads and never writes.
        ("cp932", "返金には五日かかります。\n", "五日", "三日", b"\x87\x90\n"),
        ("cp1251", "Возврат занимает пять дней.\n", "пять", "семь", b""),
    ],
)
def test_an_edit_keeps_a_legacy_encoding(tmp_path, encoding, text, old, new, more):
    (tmp_path / "a").write_bytes(text.encode(encoding) + more)
    writers(tmp_path)[1]("a", old, new)
    assert (tmp_path / "a").read_bytes() == text.replace(old, new).encode(encoding) + more


@pytest.mark.parametrize(
    ("text", "old", "new", "after"),
    [
        ("all:\n\tcc a\n", "    cc a", "    cc b\n        ld", "all:\n\tcc b\n\t\tld\n"),
        ("if a:\n    b\n", "if a:\n\tb", "if a:\n\tif c:\n\t\tb", "if a:\n    if c:\n        b\n"),
        ("Prix\xa0: 5\xa0€\n", "Prix : 5 €", "Prix : 6 €", "Prix\xa0: 6\xa0€\n"),
        ("a\t1\nb\t2\n", "b 2", "b 3", "a\t1\nb\t3\n"),
    ],
)
def test_an_edit_that_misses_only_by_blanks_keeps_those_of_the_file(tmp_path, text, old, new, after):
    (tmp_path / "a").write_bytes(text.encode())
    assert "tabs or no-break spaces" in writers(tmp_path)[1]("a", old, new)
    assert (tmp_path / "a").read_bytes() == after.encode()


async def test_replace_all(tmp_path, driver):
    (tmp_path / "a").write_text("x = 1\ny = x\n")
    assert "or set replace_all" in await driver.do("edit_file", path="a", old="x", new="z")
    assert "2 places" in await driver.do("edit_file", path="a", old="x", new="z", replace_all=True)
    assert "+z = 1\n+y = z" in driver.approvals[0].preview
    assert (tmp_path / "a").read_text() == "z = 1\ny = z\n"
