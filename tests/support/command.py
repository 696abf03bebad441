"""Runs the real `surefoot` command."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

SUREFOOT = [sys.executable, "-m", "surefoot"]


def surefoot(*arguments, cwd, input=b"", env=None):
    done = subprocess.run(
        [*SUREFOOT, *arguments],
        cwd=cwd,
        input=input,
        env=os.environ | (env or {}),
        capture_output=True,
        timeout=90,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_running(pid):
    """A zombie does not count: a container may have nobody to collect it."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    with suppress(OSError), open(f"/proc/{pid}/stat") as stat:
        return stat.read().rpartition(") ")[2][0] != "Z"
    return True


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value
