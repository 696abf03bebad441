"""What a client is told when its request fails."""

from __future__ import annotations

import math

from surefoot.core import errors
from surefoot.policies import CostBudgetExceeded, RateLimitExceeded, TokenBudgetExceeded


class Refusal(errors.SurefootError):
    """An error on its way to the client. `code` is stable, and holds nothing of the request."""

    def __init__(
        self, status: int, code: str, message: str, *, retry_after: float | None = None, allow: str = ""
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.retry_after, self._allow = status, code, retry_after, allow

    @property
    def headers(self) -> dict[str, str]:
        if self.retry_after is not None:
            return {"retry-after": str(math.ceil(self.retry_after))}
        if self._allow:
            return {"allow": self._allow}
        if self.status == 401:
            return {"www-authenticate": "Bearer"}
        # The gateway has made its own attempts, and the SDKs would multiply them.
        return (
            {}
            if self.code in ("rate_limit_exceeded", "request_timeout", "unavailable")
            else {"x-should-retry": "false"}
        )


def invalid(message: str) -> Refusal:
    return Refusal(400, "invalid_request", message)


_KINDS: tuple[tuple[type[Exception], int, str], ...] = (
    (errors.AuthenticationError, 401, "upstream_authentication"),
    (errors.NoCreditError, 402, "insufficient_quota"),
    (errors.ContextLengthError, 400, "context_length_exceeded"),
    (errors.BadRequestError, 400, "upstream_refused"),
    (errors.ProviderRateLimitError, 429, "rate_limit_exceeded"),
    (errors.ModelTimeoutError, 504, "upstream_timeout"),
    (errors.ModelError, 502, "upstream_failed"),
    (RateLimitExceeded, 429, "rate_limit_exceeded"),
    (TokenBudgetExceeded, 429, "insufficient_quota"),
    (CostBudgetExceeded, 429, "insufficient_quota"),
    (errors.SurefootError, 503, "unavailable"),
)

# Models and policies advise in Python's terms. A client is told the flags, as in our own errors.
_FLAGS = {
    "raise Timeout(total=...)": "raise the gateway's --timeout",
    "raise Timeout(first_event=...)": "raise the gateway's --first-event-timeout",
    "raise Timeout(idle=...)": "raise the gateway's --idle-timeout",
    "raise RateLimit(tokens=...)": "raise the gateway's --token-rate-limit",
    'use RateLimit(mode="wait")': "start the gateway without --no-wait",
    "pass fail_open=True": "start the gateway with --fail-open",
    "Raise it or reset it": "Raise the gateway's --token-budget",
    "Raise or reset the budget": "Raise the gateway's --cost-budget",
    "Check the API key": "Check the key that the gateway sends it. For --base-url, that is SUREFOOT_API_KEY",
}


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    for kind, status, code in _KINDS:
        if isinstance(error, kind):
            message = str(error)
            for option, flag in _FLAGS.items():
                message = message.replace(option, flag)
            if isinstance(error, errors.ModelError):
                message = f"The model behind the gateway failed. {message}"
                is_overflow = isinstance(error, errors.ContextLengthError)  # Clients compact only on a 400.
                if error.status and status < 500 and 400 <= error.status < 500 and not is_overflow:
                    status = error.status
            return Refusal(status, code, message, retry_after=getattr(error, "retry_after", None))
    return Refusal(500, "internal_error", f"The gateway failed ({type(error).__name__}). See its log.")
