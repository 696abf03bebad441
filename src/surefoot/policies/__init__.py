"""Policies for model calls. Each turns a Model into a Model, for an agent or for a bare model."""

from surefoot.policies.base import Policy, wrap
from surefoot.policies.budget import (
    TokenBudget,
    TokenBudgetExceeded,
    TokenBudgetPolicy,
    current_token_budget,
    use_token_budget,
)
from surefoot.policies.fallback import Fallback
from surefoot.policies.rate_limit import RateLimit, RateLimitExceeded
from surefoot.policies.retry import Retry
from surefoot.policies.timeout import Timeout
from surefoot.policies.tokens import approximate_token_count

__all__ = [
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
