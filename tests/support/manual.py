"""Reads the manual's pages, for the tests that run what they show."""

import re
from pathlib import Path

import surefoot.agent
from surefoot import ToolCall
from surefoot.testing import ScriptedModel

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def script_the_readmes_model(monkeypatch):
    """The README names a real model. This one looks the order up, and repeats what it found."""

    def reply(request):
        results = request.messages[-1].results
        return results[0].content if results else ToolCall("order_status", {"order_id": "A-17"})

    monkeypatch.setattr(surefoot.agent, "resolve_model", lambda name: ScriptedModel(reply, repeat_last=True))
