import os
import random
import re
import shutil
import subprocess
import tracemalloc

import pytest

from surefoot.core.errors import ConfigurationError
from surefoot.harness import Workspace

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="compares with git itself")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Workspace(root)


def listed(workspace):
    return [line for line in workspace.list_files().split("\n") if not re.match(r"\[|No files|.*/$", line)]


def git(root, *arguments):
    environment = {"PATH": os.environ["PATH"], "HOME": str(root), "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *arguments], cwd=root, env=environment, text=True)


def test_the_tools(root):
    tools = write(root, {"a.txt": "hello"}).tools
    assert {tool.name: list(tool.spec.parameters["properties"]) for tool in tools} == {
        "list_files": ["path"],
        "read_file": ["path", "start_line"],
        "search_files": ["query", "path", "regex"],
    }
    assert all(tool.read_only for tool in tools)
    assert tools[1](path=str(root / "a.txt")) == "hello"
    with pytest.raises(ConfigurationError, match="not a folder"):
        Workspace(root / "a.txt")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "marked utf-16-be"],
)
def test_files_read_as_people_save_them(root, encoding, newline):
    text = "Menu\n“CAFÉ” crème costs 5 €\n"
    saved = ("\ufeff" if "marked" in encoding else "") + text.replace("\n", newline)
    workspace = write(root, {"menu.txt": saved.encode(encoding.split()[-1])})
    assert workspace.read_file("menu.txt") == text
    assert workspace.search_files("café") == "menu.txt:2: “CAFÉ” crème costs 5 €"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет, мир\n", "utf-16-le"),
        ("你好世界，这是一个测试。\n", "utf-16-be"),
        ("é", "cp1252"),
        ("返金には五日かかります。\n", "shift_jis"),
        ("x = 1\n" * 1500 + "# 設定ファイル\n", "shift_jis"),
        ("Возврат занимает пять дней.\n", "cp1251"),
        ("x = 1\n" * 1500 + "# Привет, мир\n", "cp1251"),
        ("item,price\nTea,£5\nCake,£12\n", "cp1252"),
        ("a\x01b\n", "utf-8"),
        ("上午不在", "utf-16"),
        ("\x1b[31mred\x1b[0m\n", "utf-8"),
        ("a" * 8191 + "é😀", "utf-8"),
        ("a" * 9000 + "crème €", "cp1252"),
    ],
    ids=range(13),
)
def test_harder_encodings(root, text, encoding):
    write(root, {"a": text.encode(encoding)})
    assert Workspace(root, page_length=10_000).read_file("a") == text


@pytest.mark.parametrize(
    "content",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        b"%PDF-1.7\n",
        b"\0" * 99,
        b"\0\1\2\3" * 9 + b"\0" * 9,
        random.Random(1).randbytes(999),
    ],
    ids=range(5),
)
def test_binaries_are_refused(root, content):
    workspace = write(root, {"blob": content + b"needle"})
    with pytest.raises(ValueError, match="blob is a binary file"):
        workspace.read_file("blob")
    assert workspace.search_files("needle").endswith("list_files.\n[1 not searched: binary or not readable.]")


def test_following_the_notices_reads_the_whole_file(root):
    text = "".join(f"line {n} {'x' * (n % 90)}\n" for n in range(1000))
    workspace, pages, start = write(root, {"a": text, "empty": ""}), [], "1"
    while start:
        page = workspace.read_file("a", int(start))
        assert len(page) < 8100
        body, start = re.fullmatch(r"(.*\n)(?:\[Lines .*start_line=(\d+)\.\])?", page, re.S).groups()
        pages.append(body)
    assert "".join(pages) == text
    assert workspace.read_file("empty") == "[The file is empty.]"
    with pytest.raises(ValueError, match="ends at line 1000"):
        workspace.read_file("a", 1001)


def test_a_huge_line_costs_little_memory(root):
    # The needle lies across the end of a 64 kB piece.
    workspace = write(root, {"a": "x" * (65_536 * 150 - 3) + "Needle" + "x" * 999 + "\nlast needle"})
    tracemalloc.start()
    try:
        first, second, found = (
            workspace.read_file("a"),
            workspace.read_file("a", 2),
            workspace.search_files("needle"),
        )
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert first.startswith("x" * 8000 + "\n[Line 1 is cut")
    assert second == "last needle"
    assert re.fullmatch(r"a:1: …x{80}Needlex{154}…\na:2: last needle", found)


@pytest.mark.parametrize(
    "path", ["notes.md", "docs/notse.md", "Notes.txt", "docs\\notes.md", "b.txt/notes.md"]
)
def test_a_missing_file_suggests_visible_ones(root, path):
    workspace = write(root, {"docs/notes.md": "", "b.txt": "", ".gitignore": "old/", "old/notes.md": ""})
    with pytest.raises(FileNotFoundError, match=r"does not exist. Did you mean: docs/notes.md\?"):
        workspace.read_file(path)


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("", IsADirectoryError),
        ("a\0", ValueError),
        ("a" * 300, OSError),
        ("a/" * 9999, ValueError),
        ("zz", OSError),
    ],
    ids=range(5),
)
def test_errors_are_short_and_show_no_absolute_path(root, path, error):
    with pytest.raises(error) as caught:
        Workspace(root).read_file(path)
    assert str(root) not in str(caught.value)
    assert len(str(caught.value)) < 300


@posix
def test_nothing_outside_is_reached(root):
    workspace = write(root, {"a.txt": "inside", "../root2/secret": "secret"})
    links = {"file": "../root2/secret", "folder": "../root2", "loop": "loop", "here": ".", "alias": "a.txt"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    for call in (workspace.read_file, workspace.list_files, lambda path: workspace.search_files("s", path)):
        for path in (
            "..",
            "../root2/secret",
            str(root.parent / "root2"),
            "file",
            "folder/secret",
            "folder/no",
        ):
            with pytest.raises(PermissionError, match="outside the workspace"):
                call(path)
        for path in ("loop", "loop/../file", "loop/../folder/secret"):
            with pytest.raises(OSError, match=r"links|outside"):
                call(path)
    with pytest.raises(OSError, match="pipe: Not a regular file"):
        workspace.read_file("pipe")
    assert workspace.read_file("here/alias") == "inside"
    assert workspace.list_files().startswith("a.txt\nalias\nhere/\n[4 left out")
    assert workspace.search_files("secret").startswith("No matches")


@posix
def test_ignored_files_are_hidden_from_every_tool(root):
    hidden = [".env", "build/a", ".git/config", "local.txt", "sub/x.key"]
    rules = {
        ".gitignore": "\ufeff.env\r\nbuild/\r\n",
        ".git/info/exclude": "local.txt",
        "sub/.gitignore": "*.key",
    }
    workspace = write(root, dict.fromkeys(hidden, "secret") | rules)
    (root / "link").symlink_to(".env")
    for path in [*hidden, "link", "sub/../.env", "build/missing"]:
        for call in (
            workspace.read_file,
            workspace.list_files,
            lambda path: workspace.search_files("s", path),
        ):
            with pytest.raises(PermissionError, match="gitignore"):
                call(path)
    assert listed(workspace) == [".gitignore", "sub/.gitignore"]
    assert "[4 hidden by .gitignore.]" in workspace.list_files()
    assert workspace.search_files("secret").startswith("No matches")
    (root / ".gitignore").unlink()
    assert workspace.read_file(".env") == "secret"


def test_rules_above_the_root_hold_only_in_a_repository(root):
    workspace = write(root, {"../.gitignore": "/root/a\n.env", "a": "", "b": "", ".env": ""})
    assert listed(workspace) == [".env", "a", "b"]
    (root.parent / ".git").mkdir()
    assert listed(workspace) == ["b"]


@pytest.mark.parametrize("rule", ["root/", "*"])
def test_an_ignored_folder_can_be_the_root(root, rule):
    assert listed(
        write(root, {"../.git/HEAD": "", "../.gitignore": f".env\n{rule}", "a": "", ".env": ""})
    ) == ["a"]


def test_a_worktree_uses_its_repositorys_excludes(root):
    main = {"../main/.git/worktrees/w/commondir": "../..\n", "../main/.git/info/exclude": "a"}
    assert listed(write(root, main | {".git": "gitdir: ../main/.git/worktrees/w\n", "a": "", "b": ""})) == [
        "b"
    ]


@needs_git
def test_random_rules_agree_with_git(root):
    folders = ["", "a/", "b/", "a/b/", "a/b/a/", "b/c.log/"]
    names = ["x", "y.log", "z1", "#n", "!n", "s p"]
    write(root, {folder + name: "" for folder in folders for name in names})
    git(root, "init", "-q")
    globs = r"* ** a b x *.log a/b a/* a/** **/b **/b/** a/**/x */x z? z[0-9] z[[:digit:]] [!x] \#n #n \!n"
    globs = [*globs.split(), "s p", "x  ", "s\\ p", "", "[", "**/*", "*.*g", "*?o*", "a*/*b*/*", "y**g"]
    pick = random.Random(0).choice
    for _ in range(150):
        rules = {
            file: "\n".join(
                pick(["", "", "!"]) + pick(["", "", "/"]) + pick(globs) + pick(["", "", "/"]) for _ in "123"
            )
            for file in (".gitignore", "a/.gitignore", ".git/info/exclude")
        }
        workspace = write(root, rules)
        expected = git(root, "ls-files", "-oz", "--exclude-standard").split("\0")[:-1]
        assert sorted(listed(workspace)) == sorted(expected), rules


def test_a_rule_with_many_stars_does_not_hang(root):
    workspace = write(root, {".gitignore": "*a" * 20 + "*b", "a" * 99: "", "a" * 99 + "b": ""})
    assert listed(workspace) == [".gitignore", "a" * 99]


def test_a_listing_is_shallow_first_and_says_what_it_left_out(root):
    workspace = write(root, {f"a/{n:03}": "" for n in range(300)} | {"z.txt": "", "b/c": ""})
    lines = workspace.list_files().split("\n")
    assert lines[:3] == ["b/", "z.txt", "a/000"]
    assert lines[-1].startswith("[104 more not shown, in a/, b/.")
    assert workspace.list_files("b") == "b/c"


def test_search_is_literal_caseless_and_bounded(root):
    long_line = "ß" * 999 + " Straße " + "y" * 999
    workspace = write(root, {"a": "f(a+)+$\naaa\n", "b/many.txt": "hit\n" * 999, "c": long_line})
    assert workspace.search_files("(A+)+$") == "a:1: f(a+)+$"
    assert "ß Straße y" in workspace.search_files("STRASSE")
    assert workspace.search_files("many.txt") == "Files with that name: b/many.txt"
    assert workspace.search_files("hit", "a").startswith("No matches")
    lines = workspace.search_files("hit", "b").split("\n")
    assert (len(lines), lines[0], lines[-1][:13]) == (41, "b/many.txt:1: hit", "[More matches")
    with pytest.raises(ValueError, match="a few words"):
        workspace.search_files(" ")


def test_search_finds_text_however_it_was_typed(root):
    line = "Cafe\u0301\u00a0noir"
    assert write(root, {"a": line}).search_files("café noir") == f"a:1: {line}"


def test_search_falls_back_to_words_and_prefers_rare_ones(root):
    workspace = write(root, {"a": "the server starts\n" * 99, "b": "PORT = 1\nserver_port = 8080\n"})
    lines = workspace.search_files("Which ports does the server use?").split("\n")
    assert lines[1:4] == ["b:2: server_port = 8080", "b:1: PORT = 1", "a:1: the server starts"]


def test_a_slow_search_stops_and_says_so(root, monkeypatch):
    monkeypatch.setattr("surefoot.harness.workspace.tools.monotonic", iter(range(999)).__next__)
    found = write(root, {"a": "early hit\n" + "-\n" * 99 + "late hit"}).search_files("hit")
    assert found == "a:1: early hit\n[Stopped after 30 seconds. Search a smaller folder.]"


def test_search_takes_a_regular_expression(root):
    workspace = write(root, {"a.py": "def one():\r\n    one()\r\nDEF two():\r\n", "b": "x" * 70_000 + "y7"})
    assert workspace.search_files(r"^def \w+\(\):$", regex=True) == "a.py:1: def one():\na.py:3: DEF two():"
    assert workspace.search_files(r"(?-i)DEF", regex=True) == "a.py:3: DEF two():"
    assert workspace.search_files(r"y\d", regex=True).endswith("xy7")
    assert workspace.search_files(r"\.py$", regex=True) == "Files with that name: a.py"
    assert workspace.search_files(r"one\d", regex=True).startswith("No matches")


@pytest.mark.parametrize(
    ("query", "error"),
    [("(", "not a valid"), ("(a|aa)+$", "too long at a:1"), ("((a{999}){999}){999}", "too large")],
)
def test_a_bad_regular_expression_is_named(root, monkeypatch, query, error):
    monkeypatch.setattr("surefoot.harness.workspace.search._MATCH_SECONDS", 0.2)
    with pytest.raises(ValueError, match=error):
        write(root, {"a": "a" * 200 + "!"}).search_files(query, regex=True)
