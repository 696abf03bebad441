"""Runs a program with a time limit, bounded output and no secrets, and ends whatever it started."""

from __future__ import annotations

import asyncio
import codecs
import math
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from surefoot.core.context import ToolContext, state_of
from surefoot.core.errors import require
from surefoot.core.events import ToolOutput
from surefoot.core.threads import in_thread
from surefoot.core.tools import Tool, tool
from surefoot.harness.workspace.sandbox import Jail

RUN_COMMAND = "run_command"
must_change_nothing: ContextVar[bool] = ContextVar("surefoot_must_change_nothing", default=False)

_GRACE = 1.0
_SHOWN_EVERY = 0.1  # Seconds. With the next limit, this keeps a flood of output from filling the stream.
_MOST_SHOWN = 4096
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

    async def run(
        self, command: str | Sequence[str], folder: Path, show: Callable[[str], None] | None = None
    ) -> str:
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
        showing = asyncio.ensure_future(output.keep_showing(show))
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
            showing.cancel()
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


class Shell:
    """The tool that runs shell commands in a folder, in a sandbox if it has one."""

    def __init__(self, root: Path, runner: CommandRunner, jail: Jail | None) -> None:
        self._root, self._runner, self.jail = root, runner, jail
        about = "Run a shell command in the workspace. Background jobs end with it."
        self.tool = tool(
            self._run,
            name=RUN_COMMAND,
            description=f"{about} A sandbox limits it to this folder and /tmp." if jail else about,
            approval=True,
            timeout=runner.tool_timeout,
            preview=_checked,
        )

    async def _run(self, command: str, context: ToolContext | None = None) -> str:
        def show(text: str) -> None:
            if context:
                state_of(context).emit(ToolOutput(context.call, text))

        words = [shutil.which("bash") or "/bin/sh", "-c", "--", _checked(command)]
        if (jail := self.jail) is None:
            return await self._runner.run(command if sys.platform == "win32" else words, self._root, show)
        survey = await in_thread(jail.survey)
        words = jail.arguments(survey, read_only=must_change_nothing.get()) + words
        try:
            output = await self._runner.run(words, self._root, show)
        finally:
            notice = jail.settle(survey)  # Not in a thread, as it must also happen on a cancellation.
        return output + notice


def can_change_nothing(candidate: Tool) -> bool:
    """Whether the tool heeds `must_change_nothing`."""
    owner = getattr(candidate.function, "__self__", None)
    return isinstance(owner, Shell) and owner.jail is not None


def _checked(command: str) -> str:
    if not command.strip() or "\0" in command:
        raise ValueError("command must be a shell command, such as ls -l.")
    return command


class _Output:
    """Keeps the start and the end of a stream."""

    def __init__(self, max_length: int) -> None:
        self.is_wanted = True
        self._half = max_length // 2
        self._head = self._tail = b""
        self._total = 0
        self._latest = 0, b""  # One value, as another thread reads it.

    def drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while (chunk := pipe.read(65_536)) and self.is_wanted:
                room = self._half - len(self._head)
                self._head += chunk[:room]
                self._tail = (self._tail + chunk[room:])[-self._half :]
                self._total += len(chunk)
                self._latest = self._total, (self._latest[1] + chunk)[-_MOST_SHOWN:]

    async def keep_showing(self, show: Callable[[str], None] | None) -> None:
        decoder, shown = codecs.getincrementaldecoder("utf-8")("replace"), 0
        while show:
            await asyncio.sleep(_SHOWN_EVERY)
            total, latest = self._latest
            if fresh := total - shown:
                show(decoder.decode(latest[-fresh:]))
            shown = total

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
