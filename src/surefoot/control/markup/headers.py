"""Reads the header of a turn, which says who speaks and, for gpt-oss, on what channel and to whom."""

from __future__ import annotations

import re
from dataclasses import dataclass

from surefoot.control.markup.cursor import BLANKS, Cursor
from surefoot.control.markup.markers import Marker

_WORD = re.compile(r"[\w.=:/-]{0,200}")
_OWN_ROLES = ("assistant", "model", "ai")
_OTHER_ROLES = ("user", "system", "developer", "tool", "tool_response", "ipython", "function", "observation")
_MOST_PARTS = 12


@dataclass(frozen=True, slots=True)
class Header:
    foreign: bool = False  # the model goes on to write somebody else's turn
    channel: str = ""
    recipient: str = ""


def read_turn(cur: Cursor, marker: Marker) -> Header:
    """From just after a token such as `<|im_start|>`."""
    start = cur.pos
    role = cur.run(_WORD).lower()
    if role in _OTHER_ROLES:
        return Header(foreign=True)
    if role not in _OWN_ROLES:
        cur.pos = start
    elif marker.closer and cur.take(marker.closer):
        cur.take("\n\n")
    return Header()


def read_harmony(cur: Cursor) -> Header | None:
    """From the header's first token to just after `<|message|>`. None if it is no header."""
    role = channel = recipient = ""
    for _ in range(_MOST_PARTS):
        cur.run(BLANKS)
        if cur.take("<|message|>"):
            foreign = role not in ("", "assistant") or recipient == "assistant"
            return Header(foreign, channel, recipient)
        token = cur.take("<|start|>", "<|channel|>", "<|constrain|>")
        word = cur.run(_WORD)
        if cur.ended:
            cur.pos = len(cur.text)
            return Header(recipient=recipient or ("" if not word.startswith("to=") else word[3:]))
        if word.startswith("to="):
            recipient = word[3:]
        elif token == "<|start|>":
            role = word
        elif token == "<|channel|>":
            channel = channel or word
        elif not token and word not in ("json", "code"):
            break
    return None
