"""A chat's conversation and model, either of which the user may change."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from surefoot.cli import terminal
from surefoot.cli.approvals import decide
from surefoot.cli.assistant import Assistant, build, read_conversation, require_same_folder
from surefoot.cli.chat.view import TurnView
from surefoot.cli.credentials import name_the_key, same_server
from surefoot.cli.keyboard import Keyboard
from surefoot.cli.options import AgentOptions
from surefoot.cli.report import warn
from surefoot.core.conversation import Conversation
from surefoot.core.errors import ModelError
from surefoot.core.result import Decision, Result
from surefoot.core.store import Store
from surefoot.core.threads import run_blocking
from surefoot.harness import TodoItem


class Chat:
    assistant: Assistant
    options: AgentOptions

    def __init__(self, store: Store, session: str, keyboard: Keyboard, base_url: str | None) -> None:
        self.store, self.session, self._keyboard = store, session, keyboard
        self._first_url = base_url
        self._open = ExitStack()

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

    def turn(self, prompt: str | None) -> None:
        """Answer a prompt, or without one go on with the last turn."""
        if prompt is None:
            require_same_folder(self.log())
        view = TurnView(self.todos())
        view.space()

        def advance(prompt: str | None, decisions: Sequence[Decision]) -> Result:
            stream = self.assistant.agent.stream(prompt, session=self.session, decisions=decisions)
            with self._keyboard.muted():
                return run_blocking(lambda: view.watch(stream))

        try:
            result = advance(prompt, ())
            while result.approvals:
                view.space()
                view.is_spaced = False
                decisions = decide(result.approvals, self._keyboard)
                view.shown = {request.call.id for request in result.approvals}
                result = advance(None, decisions)
        except ModelError as error:
            name_the_key(error, self.options)
            raise
        except (KeyboardInterrupt, EOFError):
            terminal.note("Stopped. Say what to do next, or /resume.", "yellow")
            view.is_spaced = False
        else:
            if warn(result):
                view.is_spaced = False
            elif result.calls:
                terminal.note(f"{result.text}. The chat cannot run a tool that has no function.", "yellow")
        view.space()
