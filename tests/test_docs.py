"""Runs each Python block of the README, CONTRIBUTING and docs/ alone, and checks their links and commands."""

import re
import runpy
import shlex

import pytest
import typer

from surefoot.cli.app import app
from tests.support.manual import ROOT, blocks, script_the_readmes_model

README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(page, source, id=f"{page.name}-{number}")
    for page in PAGES
    if page.name != "tutorial.md"  # Its files import each other, so test_tutorial.py runs them together.
    for number, source in enumerate(blocks(page, "python"), 1)
]


def paste_and_run(source, folder, monkeypatch):
    """As `python example.py` would in an empty folder, but without the time that a new process takes."""
    monkeypatch.chdir(folder)
    (folder / "example.py").write_text(source, encoding="utf-8")
    runpy.run_path(str(folder / "example.py"), run_name="__main__")


@pytest.mark.parametrize(("page", "source"), EXAMPLES)
def test_an_example_runs_when_pasted_alone_into_a_file(page, source, tmp_path, monkeypatch):
    if page == README:
        script_the_readmes_model(monkeypatch)
    paste_and_run(source, tmp_path, monkeypatch)


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.live)])
def test_the_agent_of_the_readme_answers(is_real, tmp_path, monkeypatch, capsys):
    if not is_real:
        script_the_readmes_model(monkeypatch)
    source = next(source for source in blocks(README, "python") if "def order_status" in source)
    paste_and_run(source, tmp_path, monkeypatch)
    assert "Tuesday" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = README.read_text(encoding="utf-8")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []


def test_shown_commands_and_flags_exist():
    shown = [
        shlex.split(line, comments=True)
        for page in PAGES
        for block in blocks(page, "(?:sh|bash|console)")
        for line in re.findall(r"(?m)(?:^|[$|&] )surefoot (.*)$", block.replace("\\\n", " "))
    ]
    assert shown
    for words in shown:
        command = typer.main.get_command(app)
        while hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {flag for item in command.params for flag in (*item.opts, *item.secondary_opts)} | {"--help"}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known
