"""Says what a run's results depend on, so that a resumed run never mixes them with others."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from surefoot.core.messages import Message
from surefoot.core.model import Model, Request, Settings, complete, load
from surefoot.core.tools import Tool
from surefoot.evaluation.attempt import Limits, product_digest
from surefoot.evaluation.journal import digest, digest_files
from surefoot.models.http_model import HTTPModel
from surefoot.policies.defaults import with_defaults


async def identify(model: Model, limits: Limits, *, python_tools: Mapping[str, Tool]) -> dict[str, Any]:
    """Makes one short call, as many servers answer to any name and only the reply says who is there."""
    await load(model)
    profile = asdict(model.profile)
    settings = Settings(temperature=limits.temperature, max_tokens=16)
    reply = await complete(with_defaults(model), Request(messages=[Message.user("Hi")], settings=settings))
    return {
        "model": profile,
        "served_by": reply.model,
        "server": digest(repr(model) if isinstance(model, HTTPModel) else None),  # Its URL is in there.
        "tools": digest({name: _source(tool) for name, tool in python_tools.items()}),
        "surefoot": version("surefoot"),
        "code": product_digest(),
        **asdict(limits),
    }


def _source(tool: Tool) -> list[object]:
    facts: list[object] = [tool.spec.description, tool.spec.parameters]
    with suppress(TypeError, OSError):  # Not every callable has a file.
        function = getattr(tool.function, "func", tool.function)
        facts.append(digest_files([Path(inspect.getfile(inspect.unwrap(function)))]))  # type: ignore[arg-type]
    return facts
