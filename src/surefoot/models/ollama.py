"""Ollama's own API. Its OpenAI imitation cannot set the context size, and cuts long prompts silently."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from surefoot.core.errors import BadRequestError, ModelError
from surefoot.core.events import CallDelta, ReasoningDelta, TextDelta
from surefoot.core.messages import Document, Image, Message, Part, Reasoning, Text, ToolCall
from surefoot.core.model import ModelEvent, Profile, ProfileOption, Request, Response, Usage
from surefoot.models import schemas
from surefoot.models.failures import provider_error
from surefoot.models.history import paired
from surefoot.models.http_model import HTTPModel, profile_for, sized
from surefoot.models.keys import ApiKey, key_from_environment
from surefoot.models.remedies import SHARED, TEMPLATES
from surefoot.models.transport import host_of
from surefoot.models.wire import (
    Decoder,
    argument_text,
    base64_data,
    dumps,
    merge,
    opens_reasoning,
    present,
    read_call,
    result_text,
    splice,
    user_content,
)

# Memory grows with the context, so a model's full window is too much for most machines.
DEFAULT_CONTEXT = 16_384


class Ollama(HTTPModel):
    """`base_url` is a host as in OLLAMA_HOST, such as "gpu-box" or "http://localhost:11434".

    `profile.context_window` sets the size of the context that Ollama allocates.
    """

    _path = "/api/chat"
    _remedies = (*TEMPLATES, *SHARED)

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        streaming: bool = True,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        profile: ProfileOption = None,
    ) -> None:
        base_url = _url(base_url or os.environ.get("OLLAMA_HOST", ""))
        is_hosted = host_of(base_url) == "ollama.com"
        self._is_cloud = is_hosted or name.endswith(("-cloud", ":cloud"))
        if api_key is None:
            api_key = key_from_environment("OLLAMA_API_KEY", required=is_hosted)
        default = Profile(provider="ollama", constrained_decoding=not self._is_cloud)
        super().__init__(
            profile=profile_for(name, default, profile),
            base_url=base_url,
            api_key=api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )
        self._can_think = True
        self._is_known = self._has_answered = False

    async def load(self) -> None:
        """Ask the server what the model can do, and how long a context it was trained for."""
        if self._is_known:
            return
        shown = await self._probe(self._endpoint.url("/api/show"), dumps({"model": self.profile.name}))
        if not shown:
            # The model may yet be pulled, or the server started. One that has answered will never tell.
            self._is_known = self._has_answered
            return
        facts = shown["model_info"] if isinstance(shown.get("model_info"), dict) else {}
        profile = replace(self.profile, context_window=self._context_window(shown, facts))
        profile = sized(profile, facts.get("general.parameter_count"))
        if isinstance(capabilities := shown.get("capabilities"), list):
            self._can_think = "thinking" in capabilities
            profile = replace(profile, native_tools=profile.native_tools and "tools" in capabilities)
        if not self._can_think and opens_reasoning(shown.get("template")):
            profile = replace(profile, opens_reasoning=True)
        self.profile, self._is_known = profile, True

    def _context_window(self, shown: Mapping[str, Any], facts: Mapping[str, Any]) -> int:
        trained = facts.get(f"{facts.get('general.architecture')}.context_length")
        trained = trained if isinstance(trained, int) and trained > 0 else None
        own = re.search(r"^num_ctx\s+(\d{1,9})\s*$", str(shown.get("parameters")), re.MULTILINE)
        default = trained if self._is_cloud else None
        if own:
            default = int(own[1])
        wanted = self.profile.context_window or default or DEFAULT_CONTEXT
        return min(wanted, trained or wanted)

    def _observe(self, response: Response) -> None:
        super()._observe(response)
        self._has_answered = True

    def _explain(self, error: ModelError) -> str:
        if error.status == 404 and re.search("model .* not found", str(error)):
            return f"{error} To download the model, run: ollama pull {self.profile.name}"
        return str(error)

    def _encode(self, request: Request) -> bytes:
        return encode_request(
            request,
            profile=self.profile,
            origin=self._origin,
            streaming=self.streaming,
            context=self.profile.context_window or DEFAULT_CONTEXT,
            can_think=self._can_think,
        )

    def _decoder(self) -> OllamaDecoder:
        return OllamaDecoder(self._origin)


def _url(host: str) -> str:
    """Without a scheme the port defaults to Ollama's own, as in its client."""
    host = host.strip()
    if "://" not in host:
        address, slash, path = host.partition("/")
        name = re.sub(r":\d+$", "", address)
        port = address[len(name) :]
        host = f"http://{name or '127.0.0.1'}{port or ':11434'}{slash}{path}"
    # 0.0.0.0 tells the server to listen everywhere. It is no address to connect to.
    host = re.sub(r"(?<=//)0\.0\.0\.0(?=[:/]|$)", "127.0.0.1", host, count=1)
    return host.rstrip("/").removesuffix("/v1")


# ---- Requests ----

_LEVELS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}


def encode_request(
    request: Request, *, profile: Profile, origin: str, streaming: bool, context: int, can_think: bool
) -> bytes:
    settings, instructions = request.settings, request.instructions
    options = {
        "num_ctx": context,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "num_predict": settings.max_tokens,
        "stop": settings.stop or None,
        "seed": settings.seed,
    }
    fields: dict[str, Any] = {
        "model": profile.name,
        "stream": streaming,
        "options": present(options),
        # By default Ollama forgets the start of a conversation that does not fit, and answers anyway.
        "truncate": False,
        "shift": False,
    }
    if can_think and (effort := settings.reasoning_effort):
        fields["think"] = _LEVELS.get(effort, effort) if "gpt-oss" in profile.name else effort != "none"
    if schemas.may_call(request):
        # There is no tool_choice. Offering one tool is the nearest thing to naming it.
        tools = [tool for tool in request.tools if tool.name == settings.tool_choice] or request.tools
        fields["tools"] = schemas.functions(tools)
    if (schema := request.output_schema) is not None:
        if "tools" in fields or not profile.constrained_decoding:
            instructions = schemas.with_schema(instructions, schema)  # A format leaves no way to call.
        else:
            fields["format"] = schema
    _check_attachments(request)

    def encode(message: Message) -> bytes:
        return b",".join(map(dumps, _messages(message, is_own=message.origin == origin)))

    key = f"ollama {origin}"
    system = dumps({"role": "system", "content": instructions}) if instructions else b""
    history = [message.cached(key, encode) for message in paired(request.messages)]
    return splice(merge(fields, settings.extra), "messages", [system, *history])


def _check_attachments(request: Request) -> None:
    """Only the latest message is refused, so that a conversation begun elsewhere can go on here."""
    for message in request.messages[-1:]:
        if any(map(_is_unreadable, user_content(message.parts))):
            raise BadRequestError(
                "Ollama reads no PDFs and fetches no URLs. Send a document's text, or an image's bytes."
            )


def _is_unreadable(part: Text | Image | Document) -> bool:
    return isinstance(part, Document) or (isinstance(part, Image) and part.data is None)


def _messages(message: Message, *, is_own: bool) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"role": "tool", "tool_name": r.name, "content": result_text(r)} for r in message.results]
    if message.role == "assistant":
        calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in message.calls]
        extras = {"tool_calls": calls or None, "thinking": (is_own and message.reasoning) or None}
        is_empty = not (calls or message.text.strip())
        return [] if is_empty else [{"role": "assistant", "content": message.text, **present(extras)}]
    parts = user_content(message.parts)
    text = "".join(part.text for part in parts if isinstance(part, Text))
    for part in parts:
        if _is_unreadable(part):
            text += "\n[An attachment is left out: you cannot read it.]"
    images = [base64_data(part) for part in parts if isinstance(part, Image) and part.data is not None]
    return [present({"role": message.role, "content": text, "images": images or None})] if parts else []


# ---- Replies ----


class OllamaDecoder(Decoder):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[ToolCall] = []

    def feed(self, value: Any) -> list[ModelEvent]:
        if value.get("error"):
            raise provider_error(value)
        events: list[ModelEvent] = []
        message = value.get("message") or {}
        if thought := message.get("thinking"):
            self._reasoning.append(thought)
            events.append(ReasoningDelta(thought))
        if text := message.get("content"):
            self._text.append(text)
            events.append(TextDelta(text))
        for call in message.get("tool_calls") or ():
            name, raw = call["function"]["name"], argument_text(call["function"].get("arguments"))
            self._calls.append(read_call(name, raw, call_id=call.get("id") or ""))
            events.append(CallDelta(name, raw, self._calls[-1].id))
        if value.get("done"):
            self.has_ended = self.is_closed = True
            self._early_end = "length" if value.get("done_reason") == "length" else None
            self._model = value.get("model") or ""
            if "eval_count" in value or "prompt_eval_count" in value:
                read, written = value.get("prompt_eval_count"), value.get("eval_count")
                self._usage = Usage(input_tokens=int(read or 0), output_tokens=int(written or 0))
        return events

    def _parts(self) -> list[Part]:
        reasoning, text = "".join(self._reasoning), "".join(self._text)
        return [*([Reasoning(reasoning)] if reasoning else []), *([Text(text)] if text else []), *self._calls]
