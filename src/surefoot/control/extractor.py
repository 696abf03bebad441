"""Builds a partial answer from tool results when the model gives no usable one."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.core.errors import require
from surefoot.core.options import require_count

logger = logging.getLogger(__name__)

_DISCLAIMER = "This is a partial answer: the run ended early, so it lists only what the tools found."
_MAX_FILES_SHOWN = 20
_FILE_ARGUMENTS = ("file", "file_path", "filepath", "filename", "file_name", "path")
_EXTENSIONS = (
    "c|cc|cfg|conf|cpp|cs|css|csv|go|h|hpp|html|ini|ipynb|java|js|json|jsonl|jsx|kt|lock|log|md|pdf|php|"
    "py|rb|rs|rst|sh|sql|swift|toml|ts|tsv|tsx|txt|vue|xml|yaml|yml"
)
# Starts only where a word starts, which keeps the scan linear and leaves URLs out.
_PATH = rf"(?<![\w./\\:@-])(?:[A-Za-z]:)?[\w./\\-]{{1,200}}\.(?:{_EXTENSIONS})(?![\w(/]|\.\w)"
_FILLER = (
    "a about an and any are as at be by can could did do does for from has have how i in is it its me my "
    "of on or our please that the their there this to was we were what when where which who why will with "
    "would you your"
)
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_MAX_KEYWORDS = 24


@dataclass(frozen=True, slots=True)
class Finding:
    """One tool result. The call's `arguments` tell which file it came from."""

    name: str
    content: str
    success: bool = True
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Extraction:
    """`source_count` counts the results that succeeded with content, and `file_count` the files in them."""

    response: str
    is_fallback: bool
    source_count: int
    file_count: int


class BufferExtractor:
    """Passes a final response through, or replaces a missing one with what the tools found.

    A result is a `Finding`, a `ToolResult`, or any object, mapping or tuple with the fields of either.
    """

    def __init__(
        self,
        *,
        min_final_response_length: int = 50,
        max_summary_length: int = 500,
        max_findings: int = 10,
        include_disclaimer: bool = True,
    ) -> None:
        require_count("min_final_response_length", min_final_response_length, least=0)
        require_count("max_summary_length", max_summary_length)
        require_count("max_findings", max_findings)
        self.min_final_response_length = min_final_response_length
        self.max_summary_length = max_summary_length
        self.max_findings = max_findings
        self.include_disclaimer = include_disclaimer

    def extract(self, query: str, final_response: str | None, results: Iterable[object] = ()) -> Extraction:
        """The final response unchanged if it is long enough, and otherwise a fallback."""
        findings = [_as_finding(result) for result in results]
        usable = [finding for finding in findings if _is_usable(finding)]
        files = list(dict.fromkeys(path for finding in usable for path in _files_in(finding)))
        length = len((final_response or "").strip())
        if final_response and length >= max(1, self.min_final_response_length):
            return Extraction(final_response, False, len(usable), len(files))

        why = f"too short ({length} < {self.min_final_response_length} characters)" if length else "empty"
        logger.info("Falling back to %d tool results: the final response is %s.", len(usable), why)
        sections = [_DISCLAIMER] if self.include_disclaimer else []
        if files:
            more = len(files) - _MAX_FILES_SHOWN
            tail = f" and {more} more" if more > 0 else ""
            sections.append(f"Files seen: {', '.join(files[:_MAX_FILES_SHOWN])}{tail}")
        sections.append(self._summary(query, usable) if usable else _nothing_found(findings))
        return Extraction("\n\n".join(sections), True, len(usable), len(files))

    def has_usable_content(self, results: Iterable[object]) -> bool:
        """Whether a fallback would have anything to show."""
        return any(_is_usable(_as_finding(result)) for result in results)

    def _summary(self, query: str, findings: Sequence[Finding]) -> str:
        words = keywords(query)
        # A repeated call is one finding.
        shown = list(
            dict.fromkeys((_label(f), excerpt(f.content, words, self.max_summary_length)) for f in findings)
        )
        matches = [[word for word in words if word in f"{label} {text}".lower()] for label, text in shown]
        # A word that few findings share says more than one that they all have.
        spread = Counter(word for found in matches for word in found)
        order = sorted(range(len(shown)), key=lambda i: -sum(1 / spread[word] for word in matches[i]))
        lines = ["Findings:"]
        for label, text in (shown[i] for i in order[: self.max_findings]):
            lines.append(f"- {label}: " + text.replace("\n", "\n  "))
        if len(shown) > self.max_findings:
            lines.append(f"({len(shown) - self.max_findings} more not shown)")
        return "\n".join(lines)


def _as_finding(result: object) -> Finding:
    if isinstance(result, tuple) and 2 <= len(result) <= 4:
        result = Finding(*result)
    keys = ("name", "content", "success", "error", "arguments")
    given = result if isinstance(result, Mapping) else {key: getattr(result, key, None) for key in keys}
    name, content, success, error, arguments = (given.get(key) for key in keys)
    require(
        name is not None,
        f"A result needs a name, content and success, and this {type(result).__name__} has no name. "
        "Pass Finding(name, content, success).",
    )
    return Finding(
        str(name),
        "" if content is None else str(content),
        error is None if success is None else bool(success),
        arguments if isinstance(arguments, Mapping) else {},
    )


def _is_usable(finding: Finding) -> bool:
    return finding.success and bool(finding.content.strip())


def _named_file(finding: Finding) -> str | None:
    for key in _FILE_ARGUMENTS:
        value = finding.arguments.get(key)
        if not (isinstance(value, str) and 0 < len(value) <= 300 and value.isprintable()):
            continue
        # "path" is as often a folder.
        if key != "path" or "read" in finding.name.lower() or re.search(r"\w\.\w+$", value):
            return value
    return None


def _files_in(finding: Finding) -> list[str]:
    """The file that the call named, or else those that its result names, as a listing or search does."""
    named = _named_file(finding)
    return [named] if named else re.findall(_PATH, finding.content)


def _label(finding: Finding) -> str:
    named = _named_file(finding)
    return f"{finding.name} {named}" if named else finding.name


def _nothing_found(findings: Sequence[Finding]) -> str:
    failed = sum(not finding.success for finding in findings)
    return "Nothing was found." + (f" {failed} of {len(findings)} tool calls failed." if failed else "")


def keywords(query: str) -> list[str]:
    """The query's telling words, in lower case and cut to a stem, to be looked for as substrings."""
    filler = _FILLER.split()
    words: list[str] = []
    text = query[:2000].lower()
    for unspaced, word in re.findall(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]{{2,}})", text):
        if unspaced:  # Chinese and Japanese mark no word ends, so take each pair of characters.
            words += [unspaced[i : i + 2] for i in range(max(1, len(unspaced) - 1))]
        elif word not in filler:
            words.append(re.sub(r"(?<=\w{4})(?:ing|ed|ies|es|s)$", "", word))
    return list(dict.fromkeys(words))[:_MAX_KEYWORDS]


def excerpt(text: str, words: Sequence[str], limit: int) -> str:
    """At most `limit` characters of the text, from where it has the most of the words."""
    text = text.strip()
    if len(text) <= limit:
        return text
    # Windows overlap by half, so that words near each other share one.
    width = max(limit * 3 // 4, 40)
    start, most = 0, 0
    for offset in range(0, len(text) if words else 0, width // 2):
        window = text[offset : offset + width].lower()
        found = [word for word in words if word in window]
        if len(found) > most:
            start, most = offset + min(map(window.find, found)), len(found)
    # Go back to the start of the line, if that is near.
    earliest = max(0, start - limit // 5)
    start = max(earliest, text.rfind("\n", earliest, start) + 1)
    piece = "…" + text[start : start + limit] if start else text[: limit + 1]
    return piece if len(piece) <= limit else piece[: limit - 1].rstrip() + "…"
