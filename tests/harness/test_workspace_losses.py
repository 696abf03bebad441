"""The writes that would lose work or uncover a secret, and the honest ones that look like them."""

import re

import pytest

from surefoot import Agent, ToolOptions
from surefoot.harness import Approval, Workspace
from surefoot.testing import ScriptedModel
from tests.harness.driving import Driver, call

LONG = "".join(f"entry number {n}\n" for n in range(50))
CODE = "import os\n\ndef one():\n    return 1\n\ndef two():\n    return 2\n"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path, write=True, page_length=500)


@pytest.fixture
def driver(workspace):
    return Driver(workspace)


@pytest.fixture
def unasked(workspace):
    return Driver(workspace, Approval(approve=[lambda call: True]))


async def test_only_a_file_that_was_wholly_read_is_overwritten_in_any_process(tmp_path, driver):
    (file := tmp_path / "a").write_text(LONG)
    assert "have not read" in await driver.do("write_file", path="a", content="new")
    start = re.search(r"start_line=(\d+)", await driver.do("read_file", path="a"))[1]
    assert f"start_line={start} " in await driver.do("write_file", path="a", content="new")
    assert not driver.approvals and file.read_text() == LONG

    await driver.do("read_file", path="./a", start_line=start)
    store = driver.agent.store
    stranger = Driver(Workspace(tmp_path, write=True), store=store, session="two")
    assert "have not read" in await stranger.do("write_file", path="a", content="new")
    other = Driver(Workspace(tmp_path, write=True), store=store)
    assert await other.do("write_file", path="a", content="new") == "Changed a."


async def test_the_models_own_changes_need_no_second_read_but_the_users_do(tmp_path, driver):
    await driver.do("write_file", path="a", content="one\n")
    await driver.do("edit_file", path="a", old="one", new="two")
    assert await driver.do("write_file", path="a", content="three\n") == "Changed a."
    (tmp_path / "a").write_text("three\nmine\n")
    assert "has changed" in await driver.do("write_file", path="a", content="four\n")
    await driver.do("edit_file", path="a", old="three", new="3")  # An edit shows nothing of the rest.
    assert "not overwritten" in await driver.do("write_file", path="a", content="four\n")
    await driver.do("read_file", path="a")
    assert await driver.do("write_file", path="a", content="four\n") == "Changed a."


async def test_a_change_while_the_request_waits_is_kept(tmp_path, driver):
    (file := tmp_path / "a").write_text("one\n")
    paused = await driver.run(call("read_file", path="a"), call("write_file", path="a", content="two\n"))
    file.write_text("one\nmine\n")
    await driver.agent.run(session="one", decisions=[paused.approvals[0].approve()])
    assert file.read_text() == "one\nmine\n"


async def test_a_read_in_the_same_reply_does_not_count_and_an_empty_file_needs_none(tmp_path, unasked):
    (tmp_path / "a").write_text("one\n")
    (tmp_path / "empty").touch()
    await unasked.run([call("read_file", path="a"), call("write_file", path="a", content="two\n")])
    assert (tmp_path / "a").read_text() == "one\n"
    assert await unasked.do("write_file", path="empty", content="x") == "Changed empty."


@pytest.mark.parametrize("reads_on", [False, True])
async def test_a_result_that_was_cut_counts_once_it_is_read_to_its_end(tmp_path, reads_on):
    (tmp_path / "a").write_text(LONG)
    read = call("read_file", path="a")
    more = [call("read_result", call_id=read.id, offset=400)] if reads_on else []
    await Agent(
        ScriptedModel(read, *more, call("write_file", path="a", content="new"), "It failed."),
        extensions=[Workspace(tmp_path, write=True), Approval(approve=[lambda call: True])],
        tool_options=ToolOptions(max_result_length=600),
    ).run("Go.")
    assert (tmp_path / "a").read_text() == ("new" if reads_on else LONG)


@pytest.mark.parametrize(
    "line",
    [
        "# ... rest of the file unchanged",
        "// ... existing code ...",
        "/* rest of the code remains the same */",
        "<!-- remaining sections omitted for brevity -->",
        "# (other functions unchanged)",
        "[... truncated ...]",
        "# Your existing code here",
        "[Lines 1-3. For more, call read_file with start_line=4.]",
    ],
)
async def test_a_placeholder_is_refused(tmp_path, driver, line):
    (tmp_path / "a").write_text(CODE)
    await driver.do("read_file", path="a")
    assert "stands in for" in await driver.do("write_file", path="a", content=f"import sys\n{line}\n")
    assert "stands in for" in await driver.do("edit_file", path="a", old=CODE[10:], new=line)
    assert (tmp_path / "a").read_text() == CODE


@pytest.mark.parametrize(
    "text",
    [
        "def one(): ...\n...\n",
        "# Leave the original file unchanged if this fails\n",
        "# Stop the other workers...\n",
        "# Other imports\n",
        "# Read the rest of the file\n",
        'print("... existing code ...")\n',
        "Write it so:\n```\n# ... existing code ...\n```\n",
        CODE + "# ... existing code ...\n",
    ],
)
async def test_an_honest_write_goes_through(tmp_path, driver, text):
    (tmp_path / "a").write_text(CODE)
    await driver.do("read_file", path="a")
    assert await driver.do("write_file", path="a", content=text) == "Changed a."


@pytest.mark.parametrize(
    ("path", "content", "is_refused"),
    [
        (".gitignore", "build/\n*.key\n", True),
        (".gitignore", ".env\n*.key\n", True),
        (".gitignore", ".env\nbuild/\n*.key\n!.env\n", True),
        (".gitignore", ".env\nbuild/\n*.key\n\0", True),  # A binary file has no rules.
        ("alias", "", True),
        ("sub/.gitignore", "!a.key\n", True),
        ("sub/deep/.gitignore", "!*\n", True),
        (".gitignore", ".env\nbuild/\n*.key\n*.log\n", False),
        (".gitignore", "/.env\n/build\nsub/**/*.key\n", False),
        ("sub/.gitignore", "!absent.key\n", False),
        ("new/.gitignore", "!*\n", False),
    ],
)
async def test_no_rule_may_uncover_what_is_hidden(tmp_path, unasked, path, content, is_refused):
    for name in (".env", "build/out", "sub/a.key", "sub/deep/b.key"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("secret")
    (tmp_path / ".gitignore").write_text(".env\nbuild/\n*.key\nunused\n")
    (tmp_path / "alias").symlink_to(".gitignore")
    await unasked.do("read_file", path=".gitignore")
    result = await unasked.do("write_file", path=path, content=content)
    assert re.search("would uncover" if is_refused else "^(Changed|Created)", result)
    assert "would uncover" in await unasked.do("edit_file", path=".gitignore", old=".env", new="#")
    assert (await unasked.do("search_files", query="secret")).startswith("No matches")


async def test_settings_are_never_written_and_servers_only_with_their_own_approval(tmp_path, driver, unasked):
    for path in (".surefoot/settings.toml", "sub/.surefoot/x", ".SUREFOOT/x"):
        assert "only the user" in await driver.do("write_file", path=path, content="x")
        assert not driver.approvals
    assert "standing rule" in await unasked.do("write_file", path=".mcp.json", content="{}")
    assert not list(tmp_path.iterdir())
    assert await driver.do("write_file", path=".mcp.json", content="{}") == "Created .mcp.json."

    (tmp_path / "shared").mkdir()
    (tmp_path / ".surefoot").symlink_to("shared")
    assert "only the user" in await driver.do("write_file", path="shared/settings.toml", content="x")
