"""A chat's conversation and model, either of which the user may change."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from surefoot.cli import terminal
from surefoot.cli.approvals import decide
from surefoot.cli.assistant import Assistant, build, read_conversation, require_same_folder
from surefoot.cli.chat.view import TurnView
from surefoot.cli.keyboard import Keyboard
from surefoot.cli.options import AgentOptions
from surefoot.core.conversation import Conversation
from surefoot.core.result import Decision, Result
from surefoot.core.store import Store
from surefoot.core.threads import run_blocking
from surefoot.harness import TodoItem


class Chat:
    assistant: Assistant
    options: AgentOptions

    def __init__(self, store: Store, session: str, keyboard: Keyboard) -> None:
        self.store, self.session, self._keyboard = store, session, keyboard
        self._open = ExitStack()

    def configure(self, options: AgentOptions) -> None:
        """If this fails, the chat stays as it was."""
        assistant = build(options, self.store)
        self.close()  # First, as a tool server may not run twice at once.
        self.assistant, self.options = assistant, options
        self._open.enter_context(assistant.opened())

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

        def advance(prompt: str | None, decisions: Sequence[Decision]) -> Result:
            stream = self.assistant.agent.stream(prompt, session=self.session, decisions=decisions)
            with self._keyboard.muted():
                return run_blocking(lambda: view.watch(stream))

        try:
            result = advance(prompt, ())
            while result.approvals:
                view.is_spaced = False
                result = advance(None, decide(result.approvals, self._keyboard))
        except (KeyboardInterrupt, EOFError):
            terminal.note("Stopped. Say what to do next, or /resume.", "yellow")
            view.is_spaced = False
        else:
            if result.error:
                terminal.note(f"Partial: {terminal.with_flags(str(result.error))}", "yellow")
                view.is_spaced = False
            elif result.calls:
                terminal.note(f"{result.text}. The chat cannot run a tool that has no function.", "yellow")
        view.finish()
