"""Reads SKILL.md, and holds the format's rules."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from surefoot.harness.workspace.decoding import read_text

MAX_FILE_SIZE = 1_000_000
_MAX_FRONT_MATTER = 16_000
_MAX_DEPTH = 8
_FIELDS = frozenset({"name", "description", "license", "allowed-tools", "metadata", "compatibility"})
# Not in the format, but common in skills that were written for a particular agent or catalogue.
_AGENTS_FIELDS = frozenset(
    {"agent", "argument-hint", "arguments", "context", "effort", "hooks", "model", "paths", "shell"}
    | {"user-invocable", "when_to_use", "author", "category", "homepage", "tags", "version"}
)
_USER_ONLY = "disable-model-invocation"
_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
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


def properties(front_matter: str, extra_fields: Collection[str]) -> tuple[str, str, bool]:
    """The name, the description and whether a model may choose the skill, once every rule is met."""
    fields = _parse(front_matter)
    if not isinstance(fields, dict):
        raise ValueError("The front matter must be lines of the form name: value.")
    if unknown := sorted(fields.keys() - {*_FIELDS, *_AGENTS_FIELDS, _USER_ONLY, *extra_fields}):
        raise ValueError(
            f"The format has no field {', '.join(unknown)[:200]}. Move it under metadata:, "
            "or name it in Skills(extra_fields=...)."
        )
    compatibility = fields.get("compatibility", "")
    if not isinstance(compatibility, str) or len(compatibility) > 500:
        raise ValueError("compatibility must be text of at most 500 characters.")
    is_for_model = str(fields.get(_USER_ONLY, "")).lower() in ("", "false", "no", "off", "0")
    return *checked(fields.get("name"), fields.get("description")), is_for_model


def checked(name: object, description: object) -> tuple[str, str]:
    name = normal(name) if isinstance(name, str) else ""
    if len(name) > 64 or name != name.lower() or not all(word.isalnum() for word in name.split("-")):
        raise ValueError(
            f"The name must be 1 to 64 lowercase letters, digits and single inner hyphens, not {name[:80]!r}."
        )
    if not isinstance(description, str) or not description.strip() or len(description) > 1024:
        raise ValueError("The description must be text of 1 to 1024 characters.")
    return name, description.strip()


def normal(name: str) -> str:
    return unicodedata.normalize("NFKC", name.strip())


def _parse(front_matter: str) -> Any:
    import yaml

    if len(front_matter) > _MAX_FRONT_MATTER:
        raise ValueError(f"The front matter is over {_MAX_FRONT_MATTER:,} characters. Move text to the body.")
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
