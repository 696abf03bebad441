"""Says what a run's results depend on, so that a resumed run never mixes them with others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from surefoot.core.messages import Message
from surefoot.core.model import Model, Request, Settings, complete, load
from surefoot.core.tools import Tool
from surefoot.evaluation.attempt import Limits, product_digest, source_of
from surefoot.evaluation.journal import digest
from surefoot.evaluation.own_agent import OwnAgent
from surefoot.models.http_model import HTTPModel
from surefoot.policies import Policy
from surefoot.policies.defaults import with_defaults


async def identify(
    model: Model,
    limits: Limits,
    *,
    python_tools: Mapping[str, Tool],
    agent: OwnAgent | None = None,
    policies: Sequence[Policy] = (),
) -> dict[str, Any]:
    """Makes one short call, as many servers answer to any name and only the reply says who is there."""
    await load(model)
    profile = asdict(model.profile)
    settings = Settings(temperature=limits.temperature, max_tokens=16)
    reply = await complete(
        with_defaults(model, policies), Request(messages=[Message.user("Hi")], settings=settings)
    )
    return {
        "model": profile,
        "served_by": reply.model,
        "server": digest(repr(model) if isinstance(model, HTTPModel) else None),  # Its URL is in there.
        "tools": digest(_sources(python_tools)),
        **(
            {"agent": digest([agent.name, agent.version, agent.instructions, _sources(agent.tools)])}
            if agent
            else {}
        ),
        "surefoot": version("surefoot"),
        "code": product_digest(),
        **asdict(limits),
    }


def _sources(tools: Mapping[str, Tool]) -> dict[str, object]:
    return {
        name: [tool.spec.description, tool.spec.parameters, source_of(tool.function)]
        for name, tool in tools.items()
    }
