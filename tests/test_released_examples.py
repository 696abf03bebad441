"""A program that was copied from the released manual keeps working.

data/released_examples holds every Python block of the manual at commit c4cda66, byte for byte. Never edit
them: if one fails, mend the product. In that manual, the blocks of a page built on each other and used
top-level `await`, so they run here as they would in a notebook.
"""

import ast
import asyncio
import sys
import types

import pytest

from tests.support.manual import ROOT, blocks, script_the_readmes_model

PAGES = sorted((ROOT / "tests/data/released_examples").glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_released_page_still_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":
        script_the_readmes_model(monkeypatch)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    with asyncio.Runner() as runner:
        for number, source in enumerate(blocks(page, "python"), 1):
            code = compile(source, f"{page.name}, block {number}", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if waiting := eval(code, vars(module)):
                runner.run(waiting)


def test_no_released_example_is_missing():
    assert sum(len(blocks(page, "python")) for page in PAGES) == 50
