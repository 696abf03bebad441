"""A chat's conversation and model, either of which the user may change."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from rich.text import Text

from surefoot.cli import terminal
from surefoot.cli.assistant.approvals import decide
from surefoot.cli.assistant.building import Assistant, build
from surefoot.cli.assistant.resuming import read_conversation, require_same_folder
from surefoot.cli.chat.editor import Typing, as_message, is_command
from surefoot.cli.chat.view import TurnView
from surefoot.cli.credentials import name_the_key, same_server
from surefoot.cli.inputs import Keyboard
from surefoot.cli.options import AgentOptions
from surefoot.cli.outcome import warn
from surefoot.core.context import Context, RunState
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ModelError, require
from surefoot.core.model import Settings
from surefoot.core.result import Decision, Result
from surefoot.core.store import Store
from surefoot.core.streaming import RunStream
from surefoot.core.threads import run_blocking
from surefoot.harness import TodoItem
from surefoot.harness.compaction.extension import compact_now

_KEY_SECONDS = 0.03


class Chat:
    assistant: Assistant
    options: AgentOptions

    def __init__(self, store: Store, session: str, keyboard: Keyboard, base_url: str | None) -> None:
        self.store, self.session, self._keyboard = store, session, keyboard
        self._first_url = base_url
        self._open = ExitStack()
        self.typing = Typing()
        self.waiting_commands: deque[str] = deque()  # Typed during a turn.

    def configure(self, options: AgentOptions) -> None:
        """If this fails, the chat stays as it was."""
        assistant = build(options, self.store)
        self.close()  # First, as a tool server may not run twice at once.
        self.assistant, self.options = assistant, options
        self._open.enter_context(assistant.opened())

    def change_model(self, name: str, base_url: str | None) -> None:
        sends_key = base_url is None or same_server(base_url, self._first_url)
        self.configure(replace(self.options, model=name, base_url=base_url, sends_key=sends_key))

    def close(self) -> None:
        self._open.close()

    def log(self) -> Conversation:
        return run_blocking(lambda: read_conversation(self.store, self.session))

    def mode(self) -> str:
        return run_blocking(lambda: self.assistant.harness.mode(self, self.session))

    def set_mode(self, mode: str) -> None:
        run_blocking(lambda: self.assistant.harness.set_mode(self, self.session, mode))

    def todos(self) -> list[TodoItem]:
        return run_blocking(lambda: self.assistant.harness.todos(self, self.session))

    def compact(self) -> tuple[int, int]:
        """The bytes of messages that the model is sent, before and after."""
        agent = self.assistant.agent

        async def work() -> tuple[int, int]:
            log = await read_conversation(self.store, self.session)
            require(log.messages, "There is nothing to compact yet.")
            require(
                log.turn.step is None, "The last turn has calls open. /resume it or send a message first."
            )
            model = agent._model_for(None)
            state = RunState(
                conversation=log,
                name=agent.name,
                max_steps=0,
                deps=None,
                model=model,
                emit=lambda event: None,
            )
            sizes = await compact_now(Context(state), Settings())
            await log.flush()
            return sizes

        with self._keyboard.muted(), terminal.console().status("summarizing · Ctrl-C stops"):
            return run_blocking(work)

    def turn(self, prompt: str | None) -> None:
        """Answer a prompt, or without one go on with the last turn."""
        if prompt is None:
            require_same_folder(self.log())
        view = TurnView(self.todos(), self.typing)
        view.space()

        def advance(prompt: str | None, decisions: Sequence[Decision]) -> Result:
            agent = self.assistant.agent
            stream = agent.stream(prompt, session=self.session, decisions=decisions)
            with self._keyboard.muted():
                result = run_blocking(lambda: self._watch(stream, view))
            waiting = run_blocking(lambda: self.store.inbox(self.session))
            if not (result.approvals or result.calls) and any(item.kind == "message" for item in waiting):
                return advance(None, ())  # It was sent just as the turn ended.
            return result

        try:
            result = advance(prompt, ())
            while result.approvals:
                view.space()
                view.is_spaced = False
                self._finish_typing()
                decisions = decide(result.approvals, self._keyboard)
                view.shown = {request.call.id for request in result.approvals}
                result = advance(None, decisions)
        except ModelError as error:
            name_the_key(error, self.options)
            raise
        except (KeyboardInterrupt, EOFError):
            self.waiting_commands.clear()
            terminal.note("Stopped. Say what to do next, or /resume.", "yellow")
            view.is_spaced = False
        else:
            if warn(result):
                view.is_spaced = False
            elif result.calls:
                terminal.note(f"{result.text}. The chat cannot run a tool that has no function.", "yellow")
        view.space()

    async def _watch(self, stream: RunStream, view: TurnView) -> Result:
        """Draw the run, and meanwhile pass on what the user types."""
        has_ended = False

        async def listen() -> None:
            while not has_ended:
                await asyncio.sleep(_KEY_SECONDS)
                if line := self.typing.add(self._keyboard.typed()):
                    view.echo(line, await self._pass_on(line))

        listening = asyncio.create_task(listen())
        try:
            return await view.watch(stream)
        finally:
            has_ended = True  # Cancelling it could lose a message on its way to the store.
            await listening

    async def _pass_on(self, line: str) -> str:
        """Says what becomes of the line."""
        if is_command(line):
            self.waiting_commands.append(line)
            return "runs after this turn"
        await self.assistant.agent.send(as_message(line), session=self.session)
        return "goes to the model with its next step"

    def _finish_typing(self) -> None:
        """Or else the end of a message, such as the y of "try", could answer the question that comes next."""
        if not (begun := self.typing.take()).strip():
            return
        terminal.note("A call needs approval. First finish your message, and press Enter.", "yellow")
        question = Text.assemble(("› ", "bold cyan"), (terminal.inert(begun), "bold"))
        line = (begun + self._keyboard.ask(question, strip=False)).rstrip()
        run_blocking(lambda: self._pass_on(line))
