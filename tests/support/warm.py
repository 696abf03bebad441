"""Runs the `surefoot` command in a fork of a process that has imported it, as imports are most of a run.

Each run is still a process of its own, with its own folder, environment, streams and exit code.
"""

import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_STREAMS = ("stdin", "stdout", "stderr")


class WarmCommand:
    """Called like `command.surefoot`."""

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._parent = subprocess.Popen([sys.executable, "-P", __file__], text=True, bufsize=1, **pipes)
        return self

    def __exit__(self, *exception):
        self._parent.communicate()

    def __call__(self, *arguments, cwd, input=b"", env=None):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "stdin").write_bytes(input)
            print(
                json.dumps([arguments, str(cwd), os.environ | (env or {}), folder]), file=self._parent.stdin
            )
            code = int(self._parent.stdout.readline())
            output, notes = (Path(folder, name).read_bytes().decode() for name in _STREAMS[1:])
        assert "Traceback" not in notes, notes
        return subprocess.CompletedProcess(arguments, code, output, notes)


def _become_the_command(arguments, cwd, environment, folder):
    for number, name in enumerate(_STREAMS):
        os.dup2(os.open(Path(folder, name), os.O_RDWR | os.O_CREAT), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    signal.alarm(90)
    runpy.run_module("surefoot", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    import gc
    from importlib import import_module

    for module in ("surefoot.cli.app", "httpx2", "httpcore2", "jsonschema"):
        import_module(module)
    gc.freeze()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            _become_the_command(*json.loads(line))
            sys.exit()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
