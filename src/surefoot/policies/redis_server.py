"""The connection to a Redis or Valkey server, for blocking code and for any event loop."""

from __future__ import annotations

import functools
import logging
import math
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit

from surefoot.core.errors import ConfigurationError, PolicyError, import_extra, require

T = TypeVar("T")

TIMEOUT = 2.0
_REST = 1.0  # Seconds without another try, so that the calls in a queue do not each wait for a timeout.
_LONG_REST = 5.0  # For those who carry on without the server, and should seldom be held up by it.
_BAD_URL = (
    'shared takes a URL like "redis://:password@host:6379/0", or "rediss://…" for TLS, with only redis-py\'s '
    "options. In a password, write / as %2F, ? as %3F, # as %23 and a space as %20."
)

logger = logging.getLogger("surefoot.policies")


class Unavailable(PolicyError):
    """The server is down, or cannot serve for now."""


class Server:
    def __init__(self, url: str) -> None:
        self._redis = redis = import_extra("redis", "redis")
        try:
            parts = urlsplit(url)
            # With a stray /, ? or #, part of a password would be taken for the host and repeated in errors.
            if not parts.hostname or "@" in parts.query or not re.fullmatch(r"/?\d*", parts.path):
                raise ValueError
            # Nothing is retried, as a command whose answer was lost may have been counted.
            self._client = redis.Redis.from_url(
                url, protocol=2, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT, socket_keepalive=True
            )
            pool = self._client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Checks the options, without connecting.
        except (TypeError, ValueError, redis.RedisError):
            raise ConfigurationError(_BAD_URL) from None
        self._where = parts.netloc.rpartition("@")[2]
        self._script = functools.cache(self._client.register_script)
        self._workers: dict[int, ThreadPoolExecutor] = {}  # By process id, for forks.
        self._failure = -math.inf, ""
        self._has_warned = False

    def submit(self, job: Callable[[], T]) -> Future[T]:
        if (workers := self._workers.get(os.getpid())) is None:
            workers = self._workers.setdefault(os.getpid(), ThreadPoolExecutor(8, "surefoot-limits"))
        return workers.submit(job)

    def run(self, script: str, key: bytes, *values: float | str, is_optional: bool = False) -> Any:
        """Run a Lua script, which is atomic. Blocks. `is_optional` says that the caller can do without."""
        errors = self._redis.exceptions
        failed, cause = self._failure
        if time.monotonic() - failed > (_LONG_REST if is_optional else _REST):
            try:
                result = self._script(script)([key], values)
            except (errors.AuthenticationError, errors.NoPermissionError) as error:
                raise PolicyError(
                    f"The server for shared limits at {self._where} refused the login ({_cause(error)}). "
                    "Check the user and the password in the URL, and that the user may run scripts."
                ) from None
            except (errors.RedisError, OSError, UnicodeError) as error:
                cause = _cause(error)
                self._failure = time.monotonic(), cause
            else:
                self._failure, self._has_warned = (-math.inf, ""), False
                return result
        problem = f"Cannot use the server for shared limits at {self._where} ({cause})."
        if is_optional and not self._has_warned:
            self._has_warned = True
            logger.warning("%s Until it is back, this process counts by itself.", problem)
        raise Unavailable(
            f"{problem} Check the URL, and that it is running. To carry on without it, pass fail_open=True."
        )


_server = functools.lru_cache(maxsize=32)(Server)  # A budget for each customer must not mean a pool for each.


def locate(kind: str, shared: str, key: str | None) -> tuple[Server, bytes]:
    """The server, and the key there, of one limit."""
    require(isinstance(shared, str) and re.fullmatch(r"(?i)(redis|valkey)s?://[^\s#]+", shared), _BAD_URL)
    require(
        isinstance(key, str) and key,
        'A shared limit needs a name, such as key="openai". All processes that give that key share it.',
    )
    scheme, _, rest = shared.partition(":")
    url = f"{scheme.lower().replace('valkey', 'redis')}:{rest}"
    return _server(url), f"surefoot:{kind}:{key}".encode(errors="surrogatepass")


def _cause(error: Exception) -> str:
    # A server that does not know a command quotes its arguments, which for AUTH are the password.
    return re.split(r"\n|, with args", str(error))[0].rstrip(". ") or type(error).__name__
