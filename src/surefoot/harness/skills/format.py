"""Reads SKILL.md, and holds the format's rules."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surefoot.harness.workspace.decoding import read_text

MAX_FILE_SIZE = 1_000_000
_MAX_FRONT_MATTER = 16_000
_MAX_DEPTH = 8
_MAX_NAME = 64
_MAX_DESCRIPTION = 1024
_NAME_RULE = f"The name must be 1 to {_MAX_NAME} lowercase letters, digits and single inner hyphens"
_FIELDS = frozenset({"name", "description", "license", "allowed-tools", "metadata", "compatibility"})
# Not in the format, but common in skills that were written for a particular agent or catalogue.
_AGENTS_FIELDS = frozenset(
    {"agent", "argument-hint", "arguments", "context", "effort", "hooks", "model", "paths", "shell"}
    | {"user-invocable", "when_to_use", "author", "category", "homepage", "tags", "version"}
)
_USER_ONLY = "disable-model-invocation"
_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LAYOUT = re.compile(r"^[ \xa0]*(?:[\w-]+:\xa0)?", re.MULTILINE)
# A value that does not open a block, with its indented further lines.
_PROSE = re.compile(r"^(?!metadata:|name:)([\w-]+):[ \t]+(?![|>\s])(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


def read_small(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_SIZE:
        raise ValueError(f"The file is larger than {MAX_FILE_SIZE // 10**6} MB. Split it up.")
    return read_text(path)


def split(text: str) -> tuple[str, str]:
    """The front matter and the body."""
    text = text.lstrip("\ufeff \t\n")
    opening = _FENCE.match(text)
    if not opening:
        raise ValueError("It has no front matter. Start it with ---, name:, description: and --- lines.")
    closing = _FENCE.search(text, opening.end())
    if not closing:
        raise ValueError("The front matter is not closed. End it with a --- line.")
    return text[opening.end() : closing.start()], text[closing.end() :].strip()


@dataclass(frozen=True, slots=True)
class Properties:
    name: str
    description: str
    is_for_model: bool
    is_named_rightly: bool
    flaws: list[str]  # Where it breaks the format, and loads anyway.


def properties(front_matter: str, folders: Sequence[str], extra_fields: Collection[str]) -> Properties:
    """Raises `ValueError` only for a skill that cannot be offered. `folders` are its folder's names."""
    written = _parse(front_matter)
    if not isinstance(written, dict):
        raise ValueError("The front matter must be lines of the form name: value.")
    fields = {key.lower(): value for key, value in written.items()} | written
    description = fields.get("description")
    if not isinstance(description, str) or not description.strip():
        raise ValueError("It has no description. Add a line such as description: Use when a release is due.")

    name, flaw = _name(fields.get("name"), folders)
    flaws = [flaw] if flaw else []
    if len(description) > _MAX_DESCRIPTION:
        flaws.append(f"Its description is cut to {_MAX_DESCRIPTION:,} characters. Shorten it.")
    compatibility = fields.get("compatibility", "")
    if not isinstance(compatibility, str) or len(compatibility) > 500:
        flaws.append("compatibility must be text of at most 500 characters.")
    if unknown := sorted(written.keys() - {*_FIELDS, *_AGENTS_FIELDS, _USER_ONLY, *extra_fields}):
        flaws.append(
            f"The format has no field {', '.join(unknown)[:200]}. Move it under metadata:, "
            "or name it in Skills(extra_fields=...)."
        )
    is_for_model = str(fields.get(_USER_ONLY, "")).lower() in ("", "false", "no", "off", "0")
    return Properties(name, description.strip()[:_MAX_DESCRIPTION], is_for_model, not flaw, flaws)


def _name(written: object, folders: Sequence[str]) -> tuple[str, str]:
    """The name to offer the skill under, and what is wrong with the one that it gives."""
    given = _normal(written) if isinstance(written, str) else ""
    name = slug(given)
    if not name:
        name = slug(folders[0])
        if not name:
            raise ValueError("It has no name. Add a line such as name: release-notes.")
        return name, f"It has no name, so it takes its folder's. Add name: {name}."
    if name != given or len(name) > _MAX_NAME:
        return name, f"{_NAME_RULE}, not {given[:80]!r}."
    if name not in map(_normal, folders):
        return name, f"The name {name!r} differs from that of the folder. Make them the same."
    return name, ""


def checked(name: object, description: object) -> tuple[str, str]:
    """The strict rules, for a skill in code: its author is there to mend it."""
    name = _normal(name) if isinstance(name, str) else ""
    if not name or name != slug(name) or len(name) > _MAX_NAME:
        raise ValueError(f"{_NAME_RULE}, not {name[:80]!r}.")
    if not isinstance(description, str) or not description.strip() or len(description) > _MAX_DESCRIPTION:
        raise ValueError(f"The description must be text of 1 to {_MAX_DESCRIPTION} characters.")
    return name, description.strip()


def slug(name: str) -> str:
    """A name as the format spells it: "Tidy Up" becomes "tidy-up"."""
    return re.sub(r"[\W_]+", "-", _normal(name).lower())[:200].strip("-")


def _normal(name: str) -> str:
    return unicodedata.normalize("NFKC", name.strip())


def _parse(front_matter: str) -> Any:
    import yaml

    if len(front_matter) > _MAX_FRONT_MATTER:
        raise ValueError(f"The front matter is over {_MAX_FRONT_MATTER:,} characters. Move text to the body.")
    front_matter = _COLOUR.sub("", front_matter)  # Copied from a terminal.
    # Text that is pasted from a web page has no-break spaces where YAML needs plain ones.
    front_matter = _LAYOUT.sub(lambda match: match[0].replace("\xa0", " "), front_matter)
    try:
        return _load(front_matter)
    except yaml.YAMLError:
        pass
    try:
        # People write "description: Use when: ...", which is prose and not YAML.
        return _load(_PROSE.sub(_quoted, front_matter))
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "a control character")
        where = f" in line {mark.line + 1}" if mark else ""
        raise ValueError(f"The front matter is not valid YAML{where}: {problem}.") from None


def _quoted(match: re.Match[str]) -> str:
    """The field as it is if it is valid, or else with its value taken as written."""
    import yaml

    with suppress(yaml.YAMLError):
        _load(match[0])
        return match[0]
    value = " ".join(match[2].split())
    # The line ends stay, so that a later error names the right line.
    return f"{match[1]}: {json.dumps(value, ensure_ascii=False)}" + "\n" * match[2].count("\n")


def _load(text: str) -> Any:
    """Every scalar stays a string, so that `name: 2024` and `description: no` mean what they say."""
    import yaml

    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise ValueError(f"The front matter is nested more than {_MAX_DEPTH} levels deep. Flatten it.")
        if getattr(event, "anchor", None) or getattr(event, "tag", None):
            raise ValueError(
                "YAML anchors, aliases and tags are not allowed. Write the value out, in quotes."
            )
    node = yaml.compose(text, yaml.BaseLoader)
    if isinstance(node, yaml.MappingNode):
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise ValueError("A field is given twice. Keep one.")
    return yaml.load(text, yaml.BaseLoader)
