"""Options that several commands share, and where the commands keep their data."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from surefoot.core.store import Store
from surefoot.policies import Timeout
from surefoot.stores import SQLiteStore, open_store

StoreURL = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="URL",
        envvar="SUREFOOT_STORE",
        help="Where conversations are kept, as in sqlite:///runs.db. By default, in your data folder.",
    ),
]

ModelName = Annotated[
    str,
    typer.Option(
        "--model",
        "-m",
        envvar="SUREFOOT_MODEL",
        help="provider:name, or a bare name together with --base-url.",
    ),
]
BaseURL = Annotated[
    str | None,
    typer.Option(
        "--base-url", metavar="URL", help="An OpenAI-compatible server. Its key, if any, is SUREFOOT_API_KEY."
    ),
]
EscalateTo = Annotated[
    str | None,
    typer.Option("--escalate-to", metavar="MODEL", help="A stronger model, for where the first one fails."),
]
ProfileFile = Annotated[
    Path | None,
    typer.Option("--profile", metavar="FILE", help="How to treat the model, as `eval --tune` saves it."),
]
MaxSteps = Annotated[int, typer.Option("--max-steps", min=1, help="The most model calls for one task.")]
TotalTimeout = Annotated[
    float, typer.Option("--timeout", min=0, help="Seconds for a whole model call. 0 lifts a timeout.")
]
FirstEventTimeout = Annotated[
    float, typer.Option("--first-event-timeout", min=0, help="Seconds until its first data.")
]
IdleTimeout = Annotated[
    float,
    typer.Option("--idle-timeout", min=0, help="Seconds between its data. Unless set, 900 if it has tools."),
]
AsJSON = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
ToolModules = Annotated[
    list[str] | None,
    typer.Option(
        "--tools",
        metavar="MODULE",
        help="Add your own tools: a module or .py file, or its :name. Repeatable.",
    ),
]
MCPFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--mcp", metavar="FILE", help="Use the MCP servers in this mcpServers JSON file. Repeatable."
    ),
]
AllTools = Annotated[
    bool, typer.Option("--all-tools", help="Offer every tool, even to a model with a small context.")
]
Search = Annotated[
    str | None,
    typer.Option(
        "--search",
        metavar="SERVICE",
        envvar="SUREFOOT_SEARCH",
        help="Web search: tavily, brave, a SearXNG URL, hosted (the provider's own) or off.",
    ),
]
ModeName = Annotated[
    str | None, typer.Option("--mode", metavar="MODE", help="execute, or plan, which changes nothing.")
]
SessionName = Annotated[
    str | None, typer.Option("--session", "-s", metavar="NAME", help="The conversation to start or resume.")
]
Continue = Annotated[bool, typer.Option("--continue", "-c", help="Resume this folder's latest conversation.")]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        "--allow", metavar="RULE", help="Approve a tool, or commands such as 'pytest *'. Repeatable."
    ),
]
Yes = Annotated[bool, typer.Option("--yes", help="Approve every call. Needs --sandbox, or --no-sandbox.")]
Sandboxed = Annotated[
    bool | None,
    typer.Option("--sandbox/--no-sandbox", help="Keep commands to this folder, off the network and secrets."),
]
SandboxRead = Annotated[
    list[str] | None,
    typer.Option("--sandbox-read", metavar="PATH", help="Let commands read this. Repeatable."),
]
SandboxWrite = Annotated[
    list[str] | None, typer.Option("--sandbox-write", metavar="PATH", help="Let them write this. Repeatable.")
]
SandboxNetwork = Annotated[bool, typer.Option("--sandbox-network", help="Let them use the network.")]
CommandTimeout = Annotated[float, typer.Option("--command-timeout", min=1, help="Seconds for a command.")]
TrustProject = Annotated[
    bool, typer.Option("--trust-project", help="Use the project's .surefoot/settings.toml without asking.")
]

_TIMEOUT = Timeout()


def data_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("SUREFOOT_DATA_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("surefoot", appauthor=False)


def default_store(url: str | None = None) -> Store:
    """The store that `--store` or SUREFOOT_STORE names, or else the user's own."""
    url = url or os.environ.get("SUREFOOT_STORE")
    return open_store(url) if url else SQLiteStore(data_folder() / "sessions.db")


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """The flags of `run` and `chat`."""

    model: ModelName = "local"
    base_url: BaseURL = None
    max_steps: MaxSteps = 50
    session: SessionName = None
    latest: Continue = False
    mode: ModeName = None
    tools: ToolModules = None
    mcp: MCPFiles = None
    search: Search = None
    all_tools: AllTools = False
    store: StoreURL = None
    escalate_to: EscalateTo = None
    profile: ProfileFile = None
    timeout: TotalTimeout = _TIMEOUT.total or 0
    first_event_timeout: FirstEventTimeout = _TIMEOUT.first_event or 0
    idle_timeout: IdleTimeout = _TIMEOUT.idle or 0
    command_timeout: CommandTimeout = 120
    allow: Allow = None
    yes: Yes = False
    sandbox: Sandboxed = None
    sandbox_read: SandboxRead = None
    sandbox_write: SandboxWrite = None
    sandbox_network: SandboxNetwork = False
    trust_project: TrustProject = False
    # The rest have no flag.
    sends_key: bool = True  # False once a chat has moved to a server other than --base-url.
    mcp_servers: Mapping[str, Any] = field(default_factory=dict)
    # What flags and variables said, before the settings.
    given: Mapping[str, Any] = field(default_factory=dict)

    def timeouts(self) -> Timeout:
        first_event, idle = self.first_event_timeout or None, self.idle_timeout or None
        return Timeout(total=self.timeout or None, first_event=first_event, idle=idle)


def with_agent_options(command: Callable[..., int]) -> Callable[..., int]:
    """Give a command the flags of `AgentOptions`. It gets them as one value, its parameter `options`."""
    kind = inspect.signature(command, eval_str=True).parameters["options"].annotation  # Or a class like it.
    fields = inspect.signature(kind, eval_str=True).parameters
    shared = {name: flag for name, flag in fields.items() if get_origin(flag.annotation) is Annotated}
    parameters = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for name, own in inspect.signature(command, eval_str=True).parameters.items()
        for flag in (shared.values() if name == "options" else [own])
    ]

    parameters.append(inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context))

    @functools.wraps(command)
    def grouped(context: typer.Context, **others: Any) -> int:
        values = {name: others.pop(name) for name in shared}
        if "given" in fields:
            sources = {name: context.get_parameter_source(name) for name in values}
            values["given"] = {
                name: values[name] for name, at in sources.items() if at and at.name != "DEFAULT"
            }
        return command(options=kind(**values), **others)

    grouped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    grouped.__annotations__ = {flag.name: flag.annotation for flag in parameters}
    return grouped
