"""The flags that `worker` and `submit` share."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from surefoot.agent import Agent
from surefoot.cli.loading import load_object
from surefoot.core.errors import ConfigurationError
from surefoot.durable import Fleet


def _flag(help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Temporal", show_default=False, **options)


AgentName = Annotated[
    str,
    typer.Argument(metavar="MODULE:AGENT", help="Your agent, as in shop.agents:support or shop.py:support."),
]
Address = Annotated[
    str | None, _flag("The server (localhost:7233). Its API key is TEMPORAL_API_KEY.", metavar="HOST:PORT")
]
Namespace = Annotated[str | None, _flag("The namespace (default).", metavar="NAME")]
Queue = Annotated[str | None, _flag("The task queue (surefoot.NAME, after the agent).", metavar="NAME")]
TLS = Annotated[bool | None, _flag("A key or a certificate turns it on.", "--tls/--no-tls")]
Authority = Annotated[str | None, _flag("Trust this certificate authority.", metavar="PEM")]
Certificate = Annotated[str | None, _flag("A client certificate.", metavar="PEM")]
PrivateKey = Annotated[str | None, _flag("Its private key.", metavar="PEM")]


@dataclass(frozen=True, kw_only=True)
class FleetOptions:
    temporal: Address = None
    namespace: Namespace = None
    queue: Queue = None
    tls: TLS = None
    tls_ca: Authority = None
    tls_cert: Certificate = None
    tls_key: PrivateKey = None

    def words(self) -> Iterator[str]:
        """As they would be typed."""
        for name, value in vars(self).items():
            if isinstance(value, bool):
                yield "--tls" if value else "--no-tls"
            elif value is not None:
                yield from (f"--{name.replace('_', '-')}", value)


def open_fleet(spec: str, options: FleetOptions) -> tuple[Agent, Fleet]:
    agent = load_object(spec, default="agent")
    if not isinstance(agent, Agent):
        raise ConfigurationError(f"{spec} is a {type(agent).__name__}. Name an Agent, as in shop:support.")
    fleet = Fleet(agent, **vars(options))
    _forward_core_logs()
    return agent, fleet


def _forward_core_logs() -> None:
    """Temporal's Rust core would write to stdout, with escape codes."""
    from temporalio import runtime

    logging.getLogger("temporalio").addHandler(logging.NullHandler())
    forwarding = runtime.LogForwardingConfig(
        logging.getLogger("temporalio"), append_log_fields_to_message=False
    )
    logs = runtime.LoggingConfig(runtime.LoggingConfig.default.filter, forwarding)
    runtime.Runtime.set_default(
        runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs)), error_if_already_set=False
    )
