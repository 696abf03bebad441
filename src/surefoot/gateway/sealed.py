"""Carries signatures and encrypted reasoning through a client of another protocol, as one opaque string."""

from __future__ import annotations

import base64
import json
from dataclasses import replace

from surefoot.core.errors import SurefootError
from surefoot.core.messages import Message, Opaque, Reasoning, ToolCall
from surefoot.core.records import dump_part, load_part
from surefoot.gateway.failures import invalid
from surefoot.models.wire import dumps

PREFIX = "surefoot.1."


def seal(message: Message) -> str | None:
    """`None` if the model will not need anything of this reply back."""
    signed = [part for part in message.parts if isinstance(part, Reasoning) and part.provider_data]
    kept = [part for part in message.parts if isinstance(part, Opaque) or part in signed]
    calls = [call.provider_data for call in message.calls]
    if calls:
        is_needed = bool(kept) or any(calls)
    else:
        is_needed = any("signature" in (part.provider_data or ()) for part in signed)
    if not is_needed:
        return None
    return PREFIX + base64.b64encode(dumps([message.origin, list(map(dump_part, kept)), calls])).decode()


def is_sealed(data: object) -> bool:
    return isinstance(data, str) and data.startswith(PREFIX)


def unseal(message: Message, data: str) -> Message:
    try:
        origin, dumped, calls = json.loads(base64.b64decode(data.removeprefix(PREFIX)))
        kept = [part for part in map(load_part, dumped) if isinstance(part, Reasoning | Opaque)]
        signatures = iter([dict(item) if item else None for item in calls])
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError, SurefootError):
        raise invalid(
            "A message's encrypted reasoning was changed. Send it unchanged, or leave it out."
        ) from None
    rest = [
        replace(part, provider_data=next(signatures, None)) if isinstance(part, ToolCall) else part
        for part in message.parts
        if not isinstance(part, Reasoning)
    ]
    return Message("assistant", (*kept, *rest), origin=str(origin))
