"""Builds the agent that `run` and `chat` share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from surefoot.agent import Agent
from surefoot.cli import instructions, terminal
from surefoot.cli.assistant.approvals import allowed_in_advance
from surefoot.cli.assistant.consent import mcp_extensions
from surefoot.cli.assistant.resuming import FolderRecord, folder_of, working_directory
from surefoot.cli.assistant.settings import model_record, user_file
from surefoot.cli.credentials import choose_model, other_model
from surefoot.cli.loading import load_tools
from surefoot.cli.options import AgentOptions, data_folder
from surefoot.core.context import Context
from surefoot.core.conversation import Conversation
from surefoot.core.errors import require
from surefoot.core.extension import Deny, Pause
from surefoot.core.messages import ToolCall
from surefoot.core.model import Model, load
from surefoot.core.store import Store
from surefoot.core.threads import run_blocking
from surefoot.harness import Approval, Harness, MCPServer, Mode, Modes, Sandbox, WebSearch, Workspace
from surefoot.harness.workspace.beginner import BeginnerWorkspace

_SMALL_CONTEXT = 8192  # Tokens. The whole harness would take a large part of that.


@dataclass(frozen=True, slots=True)
class Assistant:
    """`limits` says what a small model was not offered, if anything."""

    agent: Agent
    harness: Harness
    limits: str

    @contextmanager
    def opened(self) -> Iterator[Assistant]:
        """Keeps tool servers running between turns, and while a person decides."""
        run_blocking(self.agent.__aenter__)
        try:
            yield self
        finally:
            run_blocking(self.agent.__aexit__)

    async def enter(self, log: Conversation, mode: str | None) -> None:
        """Get ready to work on a conversation in this folder."""
        if (earlier := folder_of(log.entries)) not in (None, str(self.harness.working_directory)):
            rules = await self.harness.rules(self.agent, log.session)
            for rule in rules:
                await self.harness.revoke(self.agent, log.session, rule)
            lapsed = " Its standing approvals do not hold here, and are dropped." if rules else ""
            terminal.note(f"This conversation was last in {earlier}.{lapsed}", "yellow")
        if mode:
            await self.harness.set_mode(self.agent, log.session, mode)


def build(options: AgentOptions, store: Store) -> Assistant:
    folder, names = working_directory(), Modes().names
    require(options.mode in (None, *names), f"There is no mode {options.mode!r}. Use {' or '.join(names)}.")
    own = [tool for spec in dict.fromkeys(options.tools or ()) for tool in load_tools(spec)]
    search, approval = _search(options.search), allowed_in_advance(options)
    workspace: Workspace | BeginnerWorkspace = Workspace(
        folder,
        write=True,
        shell=True,
        command_timeout=options.command_timeout,
        sandbox=_sandbox(options, folder),
    )
    model = choose_model(
        options.model, options.base_url, sends_key=options.sends_key, profile=options.profile
    )
    stronger = None
    if options.escalate_to:
        stronger = other_model(options.escalate_to, options.base_url, sends_key=options.sends_key)
    run_blocking(lambda: load(model))  # After the quick checks, as it may download gigabytes.

    profile = model.profile
    is_small = profile.coached or (profile.context_window or math.inf) <= _SMALL_CONTEXT
    is_full = options.all_tools or not is_small
    can_change = is_full or profile.native_tools
    if is_full:
        harness = Harness(
            working_directory=folder, search=True if search is None else search, approval=approval
        )
    else:
        harness = _lean_harness(folder, search or False, approval)
    told = (
        instructions.FOR_WORKING if can_change else instructions.FOR_READING,
        instructions.folder_instructions(folder, limit=4000 if is_small else 32_000),
    )
    servers = mcp_extensions(options.mcp, folder=folder) if is_full or options.mcp else []
    named = {
        name: entry for name, entry in options.mcp_servers.items() if all(s.name != name for s in servers)
    }
    if is_full and named:
        servers += MCPServer.from_config({"mcpServers": named})
    if not can_change:
        workspace = BeginnerWorkspace(folder, look_first=not (own or servers or search))
    record = FolderRecord(folder, model_record(options), sandbox=bool(options.sandbox))
    agent = Agent(
        model,
        instructions="\n\n".join(filter(None, told)),
        tools=own,
        extensions=[record, workspace, *servers, harness],
        store=store,
        max_steps=options.max_steps,
        policies=[options.timeouts()],
        escalate_to=stronger,
    )
    return Assistant(agent, harness, "" if is_full else _limits(model, can_change))


def _sandbox(options: AgentOptions, folder: Path) -> Sandbox | bool:
    if not options.sandbox:
        opened = {"sandbox_read", "sandbox_write", "sandbox_network"} & options.given.keys()
        require(not opened, "--sandbox-read, --sandbox-write and --sandbox-network go with --sandbox.")
        return False
    # They hold conversations, tokens, and what the user has agreed to.
    own = [path for path in (data_folder().resolve(), user_file().parent.resolve()) if path.exists()]
    return Sandbox(
        read=options.sandbox_read or (),
        write=options.sandbox_write or (),
        hide=[path for path in own if not folder.is_relative_to(path)],
        network=options.sandbox_network,
    )


def _limits(model: Model, can_change: bool) -> str:
    offered = "the workspace tools only" if can_change else "the tools that read files only"
    cause = (
        "Small model" if model.profile.coached else f"Small context ({model.profile.context_window:,} tokens)"
    )
    return f"{cause}: {offered}. --all-tools adds the rest."


def _lean_harness(folder: Path, search: WebSearch | bool, approval: Approval) -> Harness:
    """Gates and compaction, without the tools and instructions that would crowd a small context."""
    plan = Mode("plan", "Change nothing: only read-only tools run. Look, then give a plan.", read_only=True)
    return Harness(
        working_directory=folder,
        instructions=False,
        todo=False,
        modes=_UserModes(Mode("execute"), plan),
        memory=False,
        skills=False,
        search=search,
        approval=approval,
    )


class _UserModes(Modes):
    """Modes that only the user switches."""

    tools = ()  # type: ignore[assignment]

    def gate(self, context: Context, call: ToolCall) -> Deny | Pause | None:
        verdict = super().gate(context, call)
        return Deny(f"{call.name} cannot run in plan mode. Give your plan instead.") if verdict else None


def _search(choice: str | None) -> WebSearch | bool | None:
    match choice:
        case None:
            return None
        case "off":
            return False
        case "hosted":
            return True
        case "tavily" | "brave":
            return WebSearch(choice, hosted=False)
    require(
        choice.startswith(("http://", "https://")),
        "--search takes tavily, brave, hosted, off, or the http(s):// URL of a SearXNG server.",
    )
    return WebSearch("searxng", base_url=choice, hosted=False)
