"""Policies for model calls. Each turns a Model into a Model, for an agent or for a bare model."""

from typing import TYPE_CHECKING

from surefoot.core import lazy
from surefoot.policies.base import Policy, wrap
from surefoot.policies.budget import (
    CostBudget,
    CostBudgetExceeded,
    TokenBudget,
    TokenBudgetExceeded,
    TokenBudgetPolicy,
    current_token_budget,
    use_token_budget,
)
from surefoot.policies.fallback import Fallback
from surefoot.policies.retry import Retry
from surefoot.policies.timeout import Timeout
from surefoot.policies.tokens import approximate_token_count

if TYPE_CHECKING:
    from surefoot.policies.rate_limit import RateLimit, RateLimitExceeded
else:
    __getattr__, __dir__ = lazy.exports(__name__, rate_limit="RateLimit RateLimitExceeded")

__all__ = [
    "CostBudget",
    "CostBudgetExceeded",
    "Fallback",
    "Policy",
    "RateLimit",
    "RateLimitExceeded",
    "Retry",
    "Timeout",
    "TokenBudget",
    "TokenBudgetExceeded",
    "TokenBudgetPolicy",
    "approximate_token_count",
    "current_token_budget",
    "use_token_budget",
    "wrap",
]
