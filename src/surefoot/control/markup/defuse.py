"""Makes markup inert in text that will be pasted into a prompt."""

from __future__ import annotations

import re

from surefoot.control.markup.cursor import Cursor
from surefoot.control.markup.markers import START, Role, read_marker

_SITES = re.compile(rf"{START}|functools(?=\[\s*\{{)|`(?=``tool_(?:code|call|output))|to=functions\.")
_ANY_TOKEN = re.compile(r"<[|｜][^\s<>|｜]{1,100}[|｜]>")
# These are ordinary XML unless a call goes on from them.
_IN_A_CALL = {
    "<invoke ": re.compile(r"name=[^<>]{1,200}>\s*(?:<parameter name=|</invoke>)"),
    "<execute>": re.compile(r"\s*<command>"),
}
_ENTITIES = {
    "<": "&lt;",
    "[": "&#91;",
    "]": "&#93;",
    "◁": "&#9665;",
    "`": "&#96;",
    "f": "&#102;",
    "t": "&#116;",
}


def defuse(text: str) -> str:
    """Write the first character of each marker and special token as an HTML entity: `&lt;|im_end|>`."""
    strikes = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal strikes
        site = match[0]
        if site[0] in "<[]◁" and not _ANY_TOKEN.match(text, match.start()):
            cur = Cursor(text, match.start())
            marker = read_marker(cur)
            if marker is None or (
                marker.tag in _IN_A_CALL and not _IN_A_CALL[marker.tag].match(text, cur.pos)
            ):
                return site
            if marker.role is Role.STRIKE or (marker.tag == "</s>" and strikes):
                strikes += 1 if marker.role is Role.STRIKE else -1
                return site
        return _ENTITIES[site[0]] + site[1:]

    return _SITES.sub(replace, text)


def restore(text: str) -> str:
    """The text as it was before `defuse`, near enough to compare calls."""
    for char, entity in _ENTITIES.items():
        text = text.replace(entity, char)
    return text
