"""Real PostgreSQL, Valkey and Temporal servers, on free loopback ports and in temporary folders.

with Postgres() as server:
    store = open_store(server.new_database())
    server.restart(crash=True)  # Same port, same data.
"""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import pytest

TOOLS = os.pathsep.join(map(str, Path(__file__).parents[2].glob(".tools/*/bin")))
START_TIMEOUT = 120
PASSWORD = "s3cret p@ss/w0rd"
_NOBODY = 65534


def program(name):
    if path := shutil.which(name) or shutil.which(name, path=TOOLS):
        return Path(path).resolve()
    message = f"{name} is neither on PATH nor in .tools. Get it with `make servers`."
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Service:
    """Runs inside a `with` block. `stop`, `start` and `restart` block, and keep the port and the data."""

    name = ""
    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL

    def __init__(self):
        self.binary = program(self.name)
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.process = None
        self._user = {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"surefoot-{self.name}-"))
        try:
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop(crash=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        """Returns once the server answers."""
        if self.process:
            return
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, self._command())), stdout=output, stderr=output, **self._options()
            )
        deadline = time.monotonic() + START_TIMEOUT
        while not self._is_up():
            is_starting = self.process.poll() is None and time.monotonic() < deadline
            assert is_starting, f"{self.name} did not start:\n{log.read_text(errors='replace')[-2000:]}"
            time.sleep(0.05)

    def stop(self, *, crash=False):
        process, self.process = self.process, None
        if process:
            process.send_signal(self.crash_signal if crash else self.stop_signal)
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def _options(self):
        environment = {"PATH": os.defpath, "HOME": str(self.folder), "LC_ALL": "C"}
        return {"cwd": self.folder, "env": environment, "stdin": subprocess.DEVNULL, **self._user}

    def _run(self, *command):
        return subprocess.run(
            list(map(str, command)), capture_output=True, text=True, timeout=START_TIMEOUT, **self._options()
        )

    def _prepare(self):
        pass

    def _command(self):
        raise NotImplementedError

    def _is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Postgres(Service):
    """`url` names the database "postgres", as a superuser with a password."""

    name = "postgres"
    stop_signal = signal.SIGINT  # A fast shutdown: it does not wait for clients to leave.
    crash_signal = signal.SIGQUIT  # No checkpoint, so the next start recovers. SIGKILL would leave orphans.

    def __init__(self):
        super().__init__()
        self._server = f"postgresql://surefoot:{quote(PASSWORD, safe='')}@{self.address}"
        self.url = f"{self._server}/postgres"
        self._numbers = itertools.count()

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{next(self._numbers)}"
        self.sql(self.url, f"CREATE DATABASE {name}")
        return f"{self._server}/{name}"

    def sql(self, url, script):
        """Runs a script with psql, and returns what it prints."""
        (self.folder / "script.sql").write_text(script, encoding="utf-8")
        (self.folder / "script.sql").chmod(0o644)
        return self.tool("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-f", "script.sql", url).strip()

    def tool(self, name, *arguments):
        done = self._run(self.binary.with_name(name), *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _prepare(self):
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._user = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, _NOBODY, _NOBODY)
            prefix = self.binary.parents[1]
            if (prefix / "conda-meta").is_dir() and self._run("test", "-x", self.binary).returncode:
                # It lies where only root may look, such as under /root.
                shutil.copytree(prefix, self.folder / "tools", symlinks=True)
                self.binary = self.folder / "tools" / "bin" / "postgres"
        options = ["--username=surefoot", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"]
        self.tool("initdb", "--pgdata=data", "--no-sync", *options)

    def _command(self):
        # Without fsync, data still outlives a crash of the server, though not one of the machine.
        settings = ["-c", "fsync=off", "-c", "unix_socket_directories=", "-c", "shared_buffers=32MB"]
        return [self.binary, "-D", "data", "-h", "127.0.0.1", "-p", self.port, *settings]

    def _is_up(self):
        ready = self.binary.with_name("pg_isready")
        return self._run(ready, "-h", "127.0.0.1", "-p", self.port, "-U", "surefoot").returncode == 0


class Valkey(Service):
    """Needs a password, which `url` has. With `tls=(certificate, key)` it speaks TLS only."""

    name = "valkey-server"

    def __init__(self, *, tls=None):
        super().__init__()
        self._tls = tls
        self.url = f"{'rediss' if tls else 'redis'}://:{quote(PASSWORD, safe='')}@{self.address}"

    def _command(self):
        command = [self.binary, "--bind", "127.0.0.1", "--requirepass", PASSWORD, "--appendonly", "yes"]
        if not self._tls:
            return [*command, "--port", self.port]
        command += ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"]
        return [*command, "--tls-cert-file", self._tls[0], "--tls-key-file", self._tls[1]]


class Temporal(Service):
    """The development server, at `address`. Its database is a file, so workflows outlive a restart."""

    name = "temporal"

    def __init__(self, *arguments):
        super().__init__()
        self._arguments = arguments

    def _command(self):
        command = [self.binary, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", self.port]
        command += ["--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=off"]  # No fsync.
        return [*command, "--db-filename", "temporal.db", "--log-level", "error", *self._arguments]

    def _is_up(self):
        command = [self.binary, "workflow", "count", "--address", self.address, "--command-timeout", "5s"]
        return super()._is_up() and self._run(*command).returncode == 0
