"""Splits a run's steps between exploring with tools and writing the answer."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from surefoot.core.errors import require
from surefoot.core.options import is_number, require_count


class QueryComplexity(StrEnum):
    """How much exploring a query is likely to need."""

    SIMPLE = "simple"
    MEDIUM = "medium"
    COMPLEX = "complex"


@dataclass(frozen=True, slots=True)
class BudgetStatus:
    """A step budget at one moment."""

    total_steps: int
    current_step: int
    exploration_steps: int
    synthesis_steps: int
    remaining_steps: int
    remaining_exploration_steps: int
    complexity: QueryComplexity | None
    can_explore: bool
    must_synthesize: bool
    is_in_synthesis: bool


class StepBudget:
    """Exploration gets floor(total × ratio) steps, and at least one. Synthesis gets the rest.

    The ratio follows the query's complexity. Until that is detected it is `1 - synthesis_ratio`.
    """

    def __init__(
        self,
        total_steps: int = 15,
        *,
        simple_ratio: float = 0.50,
        medium_ratio: float = 0.70,
        complex_ratio: float = 0.85,
        synthesis_ratio: float = 0.20,
    ) -> None:
        self._ratios = {
            QueryComplexity.SIMPLE: _exact("simple_ratio", simple_ratio),
            QueryComplexity.MEDIUM: _exact("medium_ratio", medium_ratio),
            QueryComplexity.COMPLEX: _exact("complex_ratio", complex_ratio),
            None: 1 - _exact("synthesis_ratio", synthesis_ratio),
        }
        self._lock = threading.Lock()
        self.set_total_steps(total_steps)
        self.reset()

    def detect_complexity(self, query: str) -> QueryComplexity:
        """Judge the query, and use that complexity's ratio from now on."""
        complexity = _complexity_of(query)
        with self._lock:
            self._complexity: QueryComplexity | None = complexity
        return complexity

    def increment(self, steps: int = 1) -> int:
        """Spend steps, and return how many have been spent in all."""
        require_count("steps", steps, least=0)
        with self._lock:
            self._step: int = self._step + steps
            return self._step

    def set_total_steps(self, total_steps: int) -> None:
        """Change the total. Steps already spent stay spent."""
        require_count("total_steps", total_steps)
        with self._lock:
            self._total = total_steps

    def enter_synthesis(self) -> None:
        """End exploration, whatever is left of it."""
        with self._lock:
            self._in_synthesis = True

    def reset(self) -> None:
        """Start a new query with the same total and ratios."""
        with self._lock:
            self._step, self._complexity, self._in_synthesis = 0, None, False

    def status(self) -> BudgetStatus:
        """All the figures, read together."""
        with self._lock:
            exploration = max(1, int(self._total * self._ratios[self._complexity]))
            left = 0 if self._in_synthesis else max(0, exploration - self._step)
            return BudgetStatus(
                total_steps=self._total,
                current_step=self._step,
                exploration_steps=exploration,
                synthesis_steps=self._total - exploration,
                remaining_steps=max(0, self._total - self._step),
                remaining_exploration_steps=left,
                complexity=self._complexity,
                can_explore=left > 0,
                must_synthesize=left == 0,
                is_in_synthesis=self._in_synthesis,
            )

    @property
    def total_steps(self) -> int:
        return self._total

    @property
    def current_step(self) -> int:
        return self._step

    @property
    def complexity(self) -> QueryComplexity | None:
        """None until `detect_complexity` is called."""
        return self._complexity

    @property
    def exploration_steps(self) -> int:
        return self.status().exploration_steps

    @property
    def synthesis_steps(self) -> int:
        return self.status().synthesis_steps

    @property
    def remaining_steps(self) -> int:
        return self.status().remaining_steps

    @property
    def remaining_exploration_steps(self) -> int:
        return self.status().remaining_exploration_steps

    @property
    def can_explore(self) -> bool:
        return self.status().can_explore

    @property
    def must_synthesize(self) -> bool:
        return self.status().must_synthesize

    @property
    def is_in_synthesis(self) -> bool:
        """True only after `enter_synthesis`."""
        return self._in_synthesis


def _exact(name: str, ratio: float) -> Fraction:
    require(is_number(ratio) and 0 <= ratio <= 1, f"{name} must be a number from 0 to 1, not {ratio!r}.")
    # Through its decimal form: as floats, 90 * 0.7 is just under 63.
    return Fraction(str(ratio))


_BROAD_WORK = (
    r"\b(?:refactor|migrat|implement|debug|investigat|audit|analy[sz]|compar|architect|redesign|rewrit|"
    r"optimi[sz]|trac(?:e|ing)\b|(?:all|every|across|entire|whole|throughout)\b|end.to.end|step.by.step)"
)
_LOOKUP = (
    r"(?:what|where|which|who|when|is|are|does|do|how (?:many|much)|show|list|read|find|print|open|get)\b"
)
_SEVERAL_PARTS = r"\b(?:and|then|also|why)\b|[.?;]\s|\n"


def _complexity_of(query: str) -> QueryComplexity:
    """Long or broad work is complex, one short look-up is simple, and all else is medium."""
    text = query.strip()
    if len(text) > 400 or re.search(_BROAD_WORK, text, re.IGNORECASE):
        return QueryComplexity.COMPLEX
    is_lookup = len(text) <= 100 and re.match(_LOOKUP, text, re.IGNORECASE)
    if is_lookup and not re.search(_SEVERAL_PARTS, text, re.IGNORECASE):
        return QueryComplexity.SIMPLE
    return QueryComplexity.MEDIUM
