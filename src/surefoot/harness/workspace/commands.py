"""Runs a program with a time limit, bounded output and no secrets, and ends whatever it started."""

from __future__ import annotations

import asyncio
import math
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from surefoot.core.errors import require
from surefoot.core.threads import in_thread

_GRACE = 1.0
_SECRET_NAME = re.compile(
    r"KEYS?(_|\d|$)|TOKENS?(_|\d|$)|SECRET|PASS(WORD|WD|PHRASE)|CREDENTIAL|AUTHORIZATION|CONNECTION_?STR|WEBHOOK"
    r"|(^|_)(O?AUTH|PASS|PAT|DSN|JWT|BEARER|COOKIES?|CREDS|HEADERS)(_|$)|_PWD?$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"://[^/\s@]+@|PRIVATE KEY-----|(?i:\b(password|api_?key|token)=)"
    r"|^(sk-|tvly-|gsk_|xai-|hf_|gh[pousr]_|github_pat_|xox[a-z]-|AIza|AKIA|eyJ)[\w.-]{16}"
)


class CommandRunner:
    """`pass_env` names variables to pass on although they look secret."""

    def __init__(self, *, timeout: float, pass_env: Sequence[str], max_length: int) -> None:
        require(
            isinstance(timeout, int | float) and 0 < timeout < math.inf,
            "The timeout must be a positive number of seconds.",
        )
        require(
            not isinstance(pass_env, str | Mapping) and all(isinstance(name, str) for name in pass_env),
            'pass_env takes a list of names, as in pass_env=["GH_TOKEN"].',
        )
        self._timeout = timeout
        self._pass_env = frozenset(pass_env)
        self._max_length = max_length
        # The runner's own limit must strike first, as it has the output to show.
        self.tool_timeout = timeout + 10 * _GRACE

    async def shell(self, command: str, folder: Path) -> str:
        if sys.platform == "win32":
            return await self.run(command, folder)
        return await self.run([shutil.which("bash") or "/bin/sh", "-c", "--", command], folder)

    async def run(self, command: str | Sequence[str], folder: Path) -> str:
        """The output and the exit code. Raises `TimeoutError`, with the output so far."""
        process = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            bufsize=0,
            cwd=folder,
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert process.stdout
        pipe, output = process.stdout, _Output(self._max_length)
        reading = asyncio.ensure_future(in_thread(lambda: output.drain(pipe)))
        exited = asyncio.ensure_future(in_thread(process.wait))
        try:
            try:
                in_time, _ = await asyncio.wait([exited], timeout=self._timeout)
                if not in_time:
                    _end(process.pid, gently=True)  # A chance to remove lock files.
                    await asyncio.wait([exited], timeout=_GRACE)
            finally:
                _end(process.pid, gently=False)
            # A daemon that left the session may hold the pipe open for ever.
            await asyncio.wait([reading, exited], timeout=_GRACE)
        finally:
            output.is_wanted = False
            reading.cancel()
            exited.cancel()
        if not in_time:
            raise TimeoutError(f"The command was stopped after {self._timeout:g} s.\n{output.text()}".strip())
        code = process.returncode
        return output.text() + (f"[Ended by signal {-code}]" if code < 0 else f"[Exit code {code}]")

    def _environment(self) -> dict[str, str]:
        return {
            name: value
            for name, value in os.environ.items()
            if name in self._pass_env or not (_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))
        }


class _Output:
    """Keeps the start and the end of a stream."""

    def __init__(self, max_length: int) -> None:
        self.is_wanted = True
        self._half = max_length // 2
        self._head = self._tail = b""
        self._total = 0

    def drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while (chunk := pipe.read(65_536)) and self.is_wanted:
                room = self._half - len(self._head)
                self._head += chunk[:room]
                self._tail = (self._tail + chunk[room:])[-self._half :]
                self._total += len(chunk)

    def text(self) -> str:
        dropped = self._total - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes left out]\n" if dropped > 0 else ""
        text = (self._head + gap.encode() + self._tail).decode(errors="replace").replace("\0", "\ufffd")
        return text + "\n" if text and not text.endswith("\n") else text


def _end(leader: int, *, gently: bool) -> None:
    """Signal every process of the session that `leader` began."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(leader)], capture_output=True, check=False)
        return
    groups = {leader}
    # `timeout` and shells with job control make groups of their own. Only Linux lists those cheaply.
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError):
            if os.getsid(int(name)) == leader:
                groups.add(os.getpgid(int(name)))
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGTERM if gently else signal.SIGKILL)
