"""Runs the Python blocks of the README and of each page in docs/, and checks their links and commands."""

import ast
import asyncio
import re
import shlex
import sys
import types
from pathlib import Path

import pytest
import typer

import surefoot.agent
from surefoot import ToolCall
from surefoot.cli.app import app
from surefoot.testing import ScriptedModel

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def run_page(page, monkeypatch):
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    with asyncio.Runner() as runner:
        for number, source in enumerate(blocks(page, "python"), 1):
            code = compile(source, f"{page.name}, block {number}", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if waiting := eval(code, vars(module)):
                runner.run(waiting)


@pytest.mark.parametrize("page", [p for p in PAGES[1:] if blocks(p, "python")], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page, monkeypatch)


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.live)])
def test_the_code_of_the_readme_runs(is_real, tmp_path, monkeypatch, capsys):
    def answer(request):
        return request.messages[-1].results[0].content

    if not is_real:
        model = ScriptedModel(ToolCall("order_status", {"order_id": "A-17"}), answer)
        monkeypatch.setattr(surefoot.agent, "resolve_model", lambda name: model)
    monkeypatch.chdir(tmp_path)
    run_page(PAGES[0], monkeypatch)
    assert "Tuesday" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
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
