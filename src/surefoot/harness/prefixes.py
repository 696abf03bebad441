"""Judges a shell command by the words that it begins with, as in `pytest *`.

Only a small part of the shell's grammar is understood, and a command that goes beyond it matches no rule.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

ANY = "*"

# No expansion of variables, commands or braces, no escapes, and no comments.
_WORD = r"""(?:[\w@%+=:,./^~*?\[\]-]|'[^']*+'|"[^"$`\\]*+")++"""
_HARMLESS_REDIRECTION = r"(?:2>&1|[12]?>[ ]?/dev/null)(?=[ \t;|]|&&|\Z)"
_TOKEN = re.compile(rf"[ \t]*+(?:{_HARMLESS_REDIRECTION}|(?P<word>{_WORD})|(?P<joint>&&|\|\||[;|\n]))")

_CHECKERS = {"pytest", "mypy", "pyright", "flake8", "pylint", "tsc", "eslint", "jest", "vitest", "rspec"}
_WITH_SUBCOMMANDS = {"git", "make", "cargo", "go", "npm", "pnpm", "yarn", "uv", "poetry", "ruff", "dotnet"}
_ROUTINE = {
    "test",
    "check",
    "build",
    "lint",
    "format",
    "fmt",
    "vet",
    "clippy",
    "status",
    "diff",
    "log",
    "show",
}


def parse(command: str) -> list[list[str]] | None:
    """The words of each program that the command runs, or `None` if that cannot be known from its text."""
    programs: list[list[str]] = [[]]
    text, position = command.strip(" \t\n"), 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            return None
        if token["word"]:
            programs[-1] += shlex.split(token["word"])
        elif token["joint"]:
            programs.append([])
        position = token.end()
    return [words for words in programs if words] or None


def covers(rules: Sequence[Sequence[str]], command: object) -> bool:
    """Whether each program of the command matches a rule. A rule is words, of which the last may be `ANY`."""
    programs = parse(command) if rules and isinstance(command, str) else None
    return programs is not None and all(any(_matches(rule, words) for rule in rules) for words in programs)


def _matches(rule: Sequence[str], words: list[str]) -> bool:
    return words[: len(rule) - 1] == list(rule[:-1]) if rule[-1] == ANY else words == list(rule)


def suggestion(command: object) -> tuple[str, ...] | None:
    """A rule for this command and its like, if its opening words say well enough what it does.

    A stored "always" is read through this, so a later release may only make it stricter.
    """
    programs = parse(command) if isinstance(command, str) else None
    if programs is None or len(programs) > 1:
        return None
    words = programs[0]
    length = _length_of_name(words)
    return (*words[:length], ANY) if length else None


def _length_of_name(words: list[str]) -> int:
    """How many words name the job: one of `pytest -x`, two of `git diff a`, three of `npm run lint`."""
    program = words[0].rpartition("/")[2]
    if "=" in words[0]:
        return 0
    if program in _CHECKERS:
        return 1
    if re.fullmatch(r"python[\d.]*", program):
        return 3 if words[1:2] == ["-m"] and _CHECKERS.union(["unittest"]).intersection(words[2:3]) else 0
    if program not in _WITH_SUBCOMMANDS or len(words) < 2:
        return 0
    if words[1] != "run":
        return 2 if words[1] in _ROUTINE else 0
    return 3 if _CHECKERS.union(_ROUTINE).intersection(words[2:3]) else 0
