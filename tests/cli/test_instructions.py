"""AGENTS.md and CLAUDE.md, as the commands read them."""

import pytest

from surefoot.cli.instructions import folder_instructions


@pytest.fixture
def root(tmp_path):
    for folder in (".git", "pkg/app"):
        (tmp_path / "repo" / folder).mkdir(parents=True)
    (tmp_path / "AGENTS.md").write_text("Above the repository.")
    return tmp_path / "repo"


def test_files_are_read_from_the_root_down(root):
    files = {
        "AGENTS.md": "Root.",
        "CLAUDE.md": "Unused.",
        "pkg/CLAUDE.md": "Pkg.",
        "pkg/app/AGENTS.md": "App.",
    }
    for name, text in files.items():
        (root / name).write_text(text)
    assert folder_instructions(root / "pkg/app", limit=100) == (
        "From ../../AGENTS.md:\nRoot.\n\nFrom ../CLAUDE.md:\nPkg.\n\nFrom AGENTS.md:\nApp.\n\n"
        "Where these files disagree, the later one holds."
    )
    assert folder_instructions(root, limit=100) == "From AGENTS.md:\nRoot."
    (root / ".git").rmdir()
    assert folder_instructions(root / "pkg/app", limit=100) == "From AGENTS.md:\nApp."


def test_the_nearest_file_gets_room_first(root, capsys):
    for folder, letter in (("", "1"), ("pkg", "2"), ("pkg/app", "3")):
        (root / folder / "AGENTS.md").write_text(letter * 60)
    text = folder_instructions(root / "pkg/app", limit=100)
    assert [text.count(letter) for letter in "123"] == [0, 40, 60]
    notes = capsys.readouterr().err
    assert "first 40" in notes and "Skipped ../../AGENTS.md" in notes


@pytest.mark.parametrize("name", ["AGENTS.md", "CLAUDE.md"])
@pytest.mark.parametrize(
    ("folder", "target"),
    [
        ("", ".env"),
        ("", ".git/config"),
        ("", "pkg/.env"),
        ("", "step"),
        ("", "../AGENTS.md"),
        ("pkg", ".env"),
        ("pkg", "../keys"),
        ("pkg", "loop"),
    ],
)
def test_a_link_does_not_reach_what_is_hidden(root, capsys, name, folder, target):
    (root / ".gitignore").write_text(".env\n")
    for secret in (".env", "pkg/.env", ".git/config", "keys"):
        (root / secret).write_text("CANARY")
    (root / "step").symlink_to(".env")
    (root / "pkg/loop").symlink_to("loop")
    (root / folder / name).symlink_to(target)
    assert folder_instructions(root / "pkg", limit=100) == "" and "Skipped" in capsys.readouterr().err


def test_personal_and_linked_instructions_are_read_once(root):
    (root / ".gitignore").write_text("AGENTS.md\nCLAUDE.md\n")
    (root / "CLAUDE.md").write_text("Mine.")
    (root / "AGENTS.md").symlink_to("CLAUDE.md")
    (root / "pkg/AGENTS.md").symlink_to("../AGENTS.md")
    (root / "pkg/app/rules.md").write_text("Ours.")
    (root / "pkg/app/AGENTS.md").symlink_to("rules.md")
    text = folder_instructions(root / "pkg/app", limit=100)
    assert text.count("Mine.") == text.count("Ours.") == 1
