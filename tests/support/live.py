"""Real model servers, started on loopback for one test and stopped again."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx2

from surefoot.models.local.cache import Cache
from surefoot.models.local.model import _cache_dir
from surefoot.models.local.source import FALLBACK
from surefoot.models.local.worker import usable_cores
from tests.support.services import free_port, program

START_TIMEOUT = 600
THREADS = usable_cores()


class _Quiet:
    def notice(self, text):
        print(text, file=sys.stderr)

    def progress(self, label, done, total):
        pass


def weights():
    """SmolLM2-1.7B as a GGUF file in Surefoot's cache. The first call downloads 3.4 GB."""
    return Cache(_cache_dir(), _Quiet()).find(FALLBACK)[1]


@contextmanager
def ollama(folder):
    """Yields the URL of an Ollama that has the model "smol"."""
    binary, address = program("ollama"), f"127.0.0.1:{free_port()}"
    environment = _environment(folder, OLLAMA_HOST=address, OLLAMA_NO_CLOUD="1", OLLAMA_LOAD_TIMEOUT="10m")
    (folder / "Modelfile").write_text(f'FROM "{weights()}"\nPARAMETER num_thread {THREADS}\n')
    try:
        with _running([binary, "serve"], f"http://{address}/api/version", folder, environment):
            command = [binary, "create", "smol"]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=900)
            assert done.returncode == 0, done.stderr[-2000:]
            yield f"http://{address}"
    finally:
        shutil.rmtree(folder / ".ollama", ignore_errors=True)  # It holds a copy of the weights.


@contextmanager
def llama_server(folder, *, context, flags=()):
    """Yields the base URL of a llama-server."""
    binary, address = program("llama-server"), f"127.0.0.1:{free_port()}"
    host, port = address.split(":")
    command = [binary, "--model", weights(), "--host", host, "--port", port, "--jinja", "--no-warmup"]
    command += ["--ctx-size", context, "--parallel", 1, "--threads", THREADS, "--offline", *flags]
    with _running(list(map(str, command)), f"http://{address}/health", folder, _environment(folder)):
        yield f"http://{address}/v1"


def _environment(folder, **variables):
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    # Threads that spin while they wait starve each other on a busy machine.
    return inherited | {"HOME": str(folder), "OMP_WAIT_POLICY": "passive"} | variables


@contextmanager
def _running(command, health_url, folder, environment):
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT
        while not _is_up(health_url):
            is_starting = process.poll() is None and time.monotonic() < deadline
            assert is_starting, f"{command[0]} did not start:\n{log.read_text(errors='replace')[-2000:]}"
            time.sleep(0.2)
        yield
    finally:
        # The group is the server's own, and holds the runner that Ollama starts.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_up(url):
    try:
        return httpx2.get(url, trust_env=False, verify=False).is_success
    except httpx2.TransportError:
        return False
