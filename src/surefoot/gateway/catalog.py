"""The models that a gateway serves, by the names that clients ask for."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from surefoot.core.errors import require
from surefoot.core.model import Model, ModelWrapper
from surefoot.gateway.asking import Hardening
from surefoot.gateway.failures import Refusal
from surefoot.gateway.protocol import JSON
from surefoot.models import Local, resolve_model


@dataclass(frozen=True, slots=True)
class Served:
    bare: Model  # Without wrappers, so that its server can be reached.
    hardening: Hardening

    @property
    def api(self) -> str:
        """The protocol that the model speaks, if it is one that the gateway can relay."""
        return "chat" if isinstance(self.bare, Local) else getattr(self.bare, "_api", "")

    @property
    def name(self) -> str:
        return self.hardening.model.profile.name


class Catalog:
    """The first model goes by its own name, unless `others` gives it one."""

    def __init__(
        self, first: Model | str, others: Mapping[str, Model | str], harden: Callable[[Model], Hardening]
    ) -> None:
        require(
            isinstance(others, Mapping) and all(isinstance(name, str) and name.strip() for name in others),
            'models takes names and their models, as in models={"fast": "ollama:qwen3:4b"}.',
        )

        def serve(given: Model | str) -> Served:
            model = bare = resolve_model(given) if isinstance(given, str) else given
            while isinstance(bare, ModelWrapper):
                bare = bare.model
            return Served(bare, harden(model))

        made = {key: serve(model) for key, model in {id(m): m for m in (first, *others.values())}.items()}
        self.first, self.all = made[id(first)], list(made.values())
        self._named = {name: made[id(model)] for name, model in others.items()}
        if all(model is not first for model in others.values()):
            name = self.first.name
            require(name not in others, f"Two models have the name {name!r}. Give one of them another.")
            self._named = {name: self.first} | self._named
        self._created = int(time.time())

    def named(self, name: str) -> Served | None:
        return self._named.get(name) or next((served for served in self.all if served.name == name), None)

    def choose(self, name: str | None) -> Served:
        if not name or len(self.all) == 1:
            return self.first
        if served := self.named(name):
            return served
        raise Refusal(404, "model_not_found", f"There is no such model. Ask for {' or '.join(self._named)}.")

    def entry(self, name: str, *, is_anthropic: bool) -> JSON:
        served = self.choose(name)
        profile, name = served.hardening.model.profile, name if name in self._named else served.name
        window = profile.context_window
        if is_anthropic:
            created = datetime.fromtimestamp(self._created, UTC).isoformat()
            entry: JSON = {"id": name, "type": "model", "display_name": name, "created_at": created}
            return entry | ({"max_input_tokens": window} if window else {})
        entry = {"id": name, "object": "model", "created": self._created, "owned_by": profile.provider}
        return entry | ({"max_model_len": window} if window else {})

    def listing(self, *, is_anthropic: bool) -> JSON:
        data = [self.entry(name, is_anthropic=is_anthropic) for name in self._named]
        page = {"has_more": False, "first_id": data[0]["id"], "last_id": data[-1]["id"]}
        return {**(page if is_anthropic else {"object": "list"}), "data": data}
