"""The classifier, with its options and cache, and what hardening asks of it."""

from __future__ import annotations

import json
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from time import monotonic
from typing import Literal, NamedTuple

from surefoot.control.intent.cues import IntentCues, Language, delivers, ending, score, waits
from surefoot.core.errors import require
from surefoot.core.options import require_count

_LONGEST_BARE = 300
# A prompt whose answer is a piece of text, which may well read like an announcement.
_ASKS_FOR_TEXT = (
    r"\b(?:translat|rephras|reword|paraphras|proofread|draft|compose|role.?play|pretend|"
    r"(?:re)?write (?:\w+ ){0,4}(?:line|sentence|story|poem|reply|message|e-?mail|note|dialog|slogan|this)|"
    r"how (?:do|would|can|should) (?:I|you|we)|what (?:should|would|could) \w+ say|(?:reply|answer) with|"
    r"make (?:this|it) (?:more|less|sound)|the (?:grammar|spelling)|^shorten|\w+ tense\b|does [\"'“].+ mean|"
    r"^say\b|repeat (?:this|after)|(?:in|into) (?:English|Spanish|French|German)|"
    r"übersetz|formulier|tradu[cizt]|redact[ae]|rédige|reformul)|翻译|翻譯|改写|翻訳|訳して|説明して|手順"
)
_HAS_MATERIAL = r"[:：]\s+\S|：\S|[\"“«「]|(?<!\w)'"


@dataclass(frozen=True, slots=True)
class IntentResult:
    """`score` runs from 0 to 10. `is_intent` means that it reached the threshold."""

    is_intent: bool
    score: int
    reason: str
    cached: bool = False


class CacheStats(NamedTuple):
    size: int
    capacity: int


class IntentClassifier:
    """Tells an announcement of work ("Now update the call site:") from a real end of turn.

    Only the last `max_intent_length` characters are judged. With `judge_long_text=False`, longer text is
    never an announcement. `cues` add to those that ship.
    """

    def __init__(
        self,
        *,
        max_intent_length: int = 500,
        judge_long_text: bool = True,
        high_score_threshold: float = 3,
        short_response_length: int = 300,
        cache: bool = True,
        cache_ttl: float = 300.0,
        cache_size: int = 1000,
        cues: IntentCues | Iterable[IntentCues] = (),
    ) -> None:
        require_count("max_intent_length", max_intent_length)
        require_count("short_response_length", short_response_length, least=0)
        require_count("cache_size", cache_size)
        require(
            isinstance(high_score_threshold, int | float) and 0 < high_score_threshold <= 10,
            f"high_score_threshold must be above 0 and at most 10, not {high_score_threshold!r}.",
        )
        require(
            isinstance(cache_ttl, int | float) and cache_ttl > 0,
            f"cache_ttl must be above 0 seconds, not {cache_ttl!r}. For no cache, pass cache=False.",
        )
        self._cues = (cues,) if isinstance(cues, IntentCues) else tuple(cues)
        require(all(isinstance(c, IntentCues) for c in self._cues), "cues must be a list of IntentCues.")
        self._max_length = max_intent_length
        self._judge_long_text = judge_long_text
        self._threshold = high_score_threshold
        self._short_length = short_response_length
        self._ttl = cache_ttl
        self._capacity = cache_size if cache else 0
        self._cache: OrderedDict[tuple[int, str], tuple[float, IntentResult]] = OrderedDict()
        self._lock = threading.Lock()

    def classify(self, text: str) -> IntentResult:
        """Judge the text of a reply that made no tool call."""
        require(isinstance(text, str), f"The text must be a str, not {type(text).__name__}.")
        text = text.strip()
        key = hash(text), text[-self._max_length :]  # So that the cache holds no long text.
        with self._lock:
            entry = self._cache.get(key)
            if entry and monotonic() < entry[0]:
                self._cache.move_to_end(key)
                return replace(entry[1], cached=True)
        result = self._judge(text)
        with self._lock:
            self._cache[key] = monotonic() + self._ttl, result
            self._cache.move_to_end(key)
            if len(self._cache) > self._capacity:
                self._cache.popitem(last=False)
        return result

    def clear_cache(self) -> None:
        with self._lock:
            self._cache.clear()

    def cache_stats(self) -> CacheStats:
        """How many results are cached and still fresh, and how many fit."""
        with self._lock:
            now = monotonic()
            return CacheStats(sum(now < expiry for expiry, _ in self._cache.values()), self._capacity)

    def _judge(self, text: str) -> IntentResult:
        if len(text) > self._max_length and not self._judge_long_text:
            return IntentResult(False, 0, "is longer than max_intent_length")
        sentences = ending(_unwrapped(text), self._max_length)
        points, reason = score(sentences, _languages(self._cues), short=len(text) <= self._short_length)
        return IntentResult(points >= self._threshold, points, reason)


def announcement(classifier: IntentClassifier, text: str, prompt: str) -> Literal["bare", "doubtful"] | None:
    """Whether a reply announces work. A bare announcement says nothing else, so it is no answer."""
    if not classifier.classify(text).is_intent:
        return None
    if asked := re.search(_ASKS_FOR_TEXT, prompt[:2000], re.IGNORECASE):
        # With the material in the prompt, no tool is needed.
        return None if re.search(_HAS_MATERIAL, prompt[asked.start() : 2000]) else "doubtful"
    if len(text) > _LONGEST_BARE or _unwrapped(text) != text:
        return "doubtful"
    languages = _languages(classifier._cues)
    sentences = ending(text, _LONGEST_BARE)
    return "doubtful" if any(delivers(sentence, languages) for sentence in sentences) else "bare"


def waits_for_user(text: str) -> bool:
    return waits(ending(text, 1000), _languages(()))


def _unwrapped(text: str) -> str:
    """The message in a JSON object with one field. Any other JSON is data, and announces nothing."""
    try:
        value = json.loads(text, strict=False) if text.lstrip()[:1] in ("{", "[") else None
    except (ValueError, RecursionError):
        return text
    if value is None:
        return text
    fields = list(value.values()) if isinstance(value, dict) else []
    return fields[0] if len(fields) == 1 and isinstance(fields[0], str) else ""


@lru_cache(maxsize=16)
def _languages(extra: tuple[IntentCues, ...]) -> tuple[Language, ...]:
    from surefoot.control.intent.languages import SHIPPED

    cues = (*SHIPPED, *extra)
    names = dict.fromkeys(each.language for each in cues)
    return tuple(Language(each for each in cues if each.language == name) for name in names)
