"""Connects to Temporal, and turns its failures into errors with a remedy and without the key."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from surefoot.core.errors import ConfigurationError, require
from surefoot.durable.errors import TemporalError
from surefoot.models.keys import checked_key, redact

File: TypeAlias = str | os.PathLike[str] | None

_CONNECT_SECONDS = 15
_KEY = "Check TEMPORAL_API_KEY, the client certificate and the namespace."
_REMEDIES = {
    RPCStatusCode.UNAUTHENTICATED: _KEY,
    RPCStatusCode.PERMISSION_DENIED: _KEY,
    RPCStatusCode.NOT_FOUND: "Check the namespace.",
    RPCStatusCode.RESOURCE_EXHAUSTED: "Try again later.",
}
_UNREACHABLE = "Check the address and the TLS settings, and that the server is running."


class Connection:
    """What is not given comes from Temporal's own environment variables."""

    def __init__(
        self,
        target: object,
        *,
        namespace: str | None,
        api_key: str | None,
        tls: bool | None,
        ca: File,
        cert: File,
        key: File,
    ) -> None:
        self._client: Client | None = None
        self._settings: dict[str, Any] = {}
        if isinstance(target, Client):
            require(
                (namespace, api_key, tls, ca, cert, key) == (None,) * 6,
                "A Temporal client brings its own namespace, key and TLS settings. Leave them out.",
            )
            self._client, self.address = target, target.service_client.config.target_host
            return
        require(tls is not False or not (ca or cert or key), "Certificates need TLS. Do not turn it off.")
        api_key = os.environ.get("TEMPORAL_API_KEY") if api_key is None else api_key
        given = {
            "TEMPORAL_ADDRESS": _address(target),
            "TEMPORAL_NAMESPACE": namespace,
            "TEMPORAL_API_KEY": api_key and checked_key(api_key),
            "TEMPORAL_TLS": None if tls is None else str(bool(tls)).lower(),
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": _pem(ca),
            "TEMPORAL_TLS_CLIENT_CERT_PATH": _pem(cert),
            "TEMPORAL_TLS_CLIENT_KEY_PATH": _pem(key),
        }
        self._settings = _settings({name: value for name, value in given.items() if value is not None})
        self.address = self._settings["target_host"]

    async def client(self) -> Client:
        if self._client is None:
            with self.errors():
                async with asyncio.timeout(_CONNECT_SECONDS):
                    self._client = await Client.connect(**self._settings)
        return self._client

    @contextmanager
    def errors(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except (RPCError, RuntimeError, ValueError, TimeoutError) as error:
            cause, remedy = _explained(error, self._settings.get("api_key") or "")
            raise TemporalError(
                f"Cannot use Temporal at {self.address} ({cause}). {remedy} {advice}".strip()
            ) from None


def _address(target: object) -> str:
    address = os.environ.get("TEMPORAL_ADDRESS") or "localhost:7233" if target is None else target
    shape = r"(?:[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})"
    match = re.fullmatch(shape, address) if isinstance(address, str) else None
    # It is not repeated, as a URL may hold a password.
    require(
        match and 0 < int(match[1]) < 65536, "Write Temporal's address as HOST:PORT, like localhost:7233."
    )
    return str(address)


def _pem(file: File) -> str | None:
    if file is None:
        return None
    require("-----BEGIN" not in str(file), "Give the path of a PEM file, not its content.")
    path = Path(file).expanduser()
    require(os.path.isfile(path), f"There is no file {path}. Check the path.")
    return str(path)


def _settings(given: dict[str, str]) -> dict[str, Any]:
    variables = {name: value for name, value in (os.environ | given).items() if name.startswith("TEMPORAL_")}
    try:
        # Not Temporal's profile file: its key belongs to its own address, and would be sent to this one.
        settings = ClientConfig.load_client_connect_config(
            disable_file=True, override_env_vars={name: value for name, value in variables.items() if value}
        )
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigurationError(f"Cannot read Temporal's TLS settings: {error}.") from None
    tls = settings.get("tls")
    if tls and tls is not True:
        require(
            bool(tls.client_cert) == bool(tls.client_private_key),
            "A client certificate and its private key go together. Give both.",
        )
        for content in filter(None, (tls.server_root_ca_cert, tls.client_cert, tls.client_private_key)):
            require(b"-----BEGIN" in content, "A certificate or key is not PEM text. Convert it to PEM.")
    return dict(settings)


def _explained(error: BaseException, key: str) -> tuple[str, str]:
    while error.__cause__:
        error = error.__cause__
    text = redact(str(error), [key])
    if isinstance(error, RPCError):
        return _short(text), _REMEDIES.get(error.status, _UNREACHABLE)
    # While connecting, the SDK gives only its Rust error, spelled out.
    remedies = (v for k, v in _REMEDIES.items() if k.name.title().replace("_", "") in text)
    found = re.findall(r'(?:message|error): "?([^"{}]+)', text)
    return _short(found[-1] if found else text), next(remedies, _UNREACHABLE)


def _short(text: str) -> str:
    return " ".join(text.split())[:200].rstrip(".") or "no answer"
