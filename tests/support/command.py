"""Runs the real `surefoot` command."""

import os
import socket
import subprocess
import sys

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
