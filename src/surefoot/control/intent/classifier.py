"""The classifier's options and cache."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from time import monotonic
from typing import NamedTuple

from surefoot.control.intent import rules
from surefoot.control.intent.cues import IntentCues, Language
from surefoot.control.intent.sentences import ending
from surefoot.core.errors import require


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
        for name, value, least in (
            ("max_intent_length", max_intent_length, 1),
            ("short_response_length", short_response_length, 0),
            ("cache_size", cache_size, 1),
        ):
            require(
                type(value) is int and value >= least,
                f"{name} must be a whole number, {least} or more, not {value!r}.",
            )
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
        sentences = ending(text, self._max_length)
        score, reason = rules.score(sentences, _languages(self._cues), short=len(text) <= self._short_length)
        return IntentResult(score >= self._threshold, score, reason)


@lru_cache(maxsize=16)
def _languages(extra: tuple[IntentCues, ...]) -> tuple[Language, ...]:
    from surefoot.control.intent.english import ENGLISH
    from surefoot.control.intent.languages import OTHERS

    cues = (ENGLISH, *OTHERS, *extra)
    names = dict.fromkeys(each.language for each in cues)
    return tuple(Language(each for each in cues if each.language == name) for name in names)
