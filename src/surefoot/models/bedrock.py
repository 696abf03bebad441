"""Amazon Bedrock: Claude through InvokeModel, and every other model through Converse.

Both are written and read as Messages. Converse differs only in shape, so it is translated at the edge.
"""

from __future__ import annotations

import asyncio
import base64
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from surefoot.core.errors import (
    AuthenticationError,
    ModelConnectionError,
    ModelError,
    ServerError,
    ToolCallingUnsupported,
    import_extra,
    require,
)
from surefoot.core.model import ProfileOption, Request, Response
from surefoot.models.anthropic import MESSAGES, Anthropic, MessagesDecoder
from surefoot.models.http_model import Framer, Outgoing, profile_for
from surefoot.models.keys import ApiKey, key_from_environment
from surefoot.models.remedies import JSON, Remedy, without
from surefoot.models.wire import JSONFramer, dumps, merge, present

_EAGER_BETA = "fine-grained-tool-streaming-2025-05-14"
_STATUSES = {"validationException": 400, "throttlingException": 429, "serviceUnavailableException": 503}
_STOPS = {"guardrail_intervened": "refusal", "content_filtered": "refusal"}
_LEVELS = {"minimal": "low", "xhigh": "high", "max": "high"}
_INFERENCE = {
    "max_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop_sequences": "stopSequences",
}


def _unforced(body: JSON) -> None:
    if body["tool_choice"]["type"] != "none":
        name = body["tool_choice"].get("name")
        body["tools"] = [tool for tool in body["tools"] if tool["name"] == name] or body["tools"]
        body["tool_choice"] = {"type": "auto"}


def _system_as_user(body: JSON) -> None:
    body["messages"].insert(0, {"role": "user", "content": body.pop("system")})


def _no_thinking(body: JSON) -> None:
    for message in body["messages"]:
        message["content"] = [block for block in message["content"] if not block["type"].endswith("thinking")]


def _results_alone(body: JSON) -> None:
    messages: list[JSON] = []
    for message in body["messages"]:
        if messages and messages[-1]["content"][0]["type"] == "tool_result" and message["role"] == "user":
            messages.append({"role": "assistant", "content": [{"type": "text", "text": "Noted."}]})
        messages.append(message)
    body["messages"] = messages


_CONVERSE = (
    Remedy("results_alone", r"in the same turn|after role 'tool'", body=_results_alone),
    Remedy("no_streaming", r"in streaming mode|unsupported for streaming", body=without("stream")),
    Remedy("unforced_calls", r"toolChoice", body=_unforced),
    Remedy("no_system_role", r"support system messages", body=_system_as_user),
    Remedy("no_stop", r"stopSequences", body=without("stop_sequences")),
    Remedy("no_topP", r"support the topP", body=without("top_p")),
    Remedy("reasoning_refused", r"reasoning.?content", body=_no_thinking),
    *MESSAGES,
)


class Bedrock(Anthropic):
    """`name` is a model's id, an inference profile or an ARN.

    Requests are signed with the credentials that botocore finds, unless there is a Bedrock API key.
    """

    def __init__(
        self,
        name: str,
        *,
        region: str | None = None,
        aws_profile: str | None = None,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        streaming: bool = True,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        profile: ProfileOption = None,
    ) -> None:
        self._session = import_extra("botocore.session", "bedrock").Session(profile=aws_profile)
        self._region = region or os.environ.get("AWS_REGION") or self._configured_region()
        require(
            re.fullmatch(r"[a-z0-9-]+", self._region),
            "Bedrock needs a region, such as us-east-1: set AWS_REGION, or pass region=.",
        )
        if api_key is None and not aws_profile:
            api_key = key_from_environment("AWS_BEARER_TOKEN_BEDROCK", required=False) or None
        self._signs, self._lock = api_key is None, threading.Lock()
        home = f"https://bedrock-runtime.{self._region}.amazonaws.com"
        super().__init__(
            name,
            base_url=base_url or os.environ.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME") or home,
            api_key=api_key or "",
            streaming=streaming,
            headers=headers,
            proxy=proxy,
        )
        self.profile = profile_for(
            name, replace(self.profile, provider="bedrock", hosted_search=False), profile
        )
        self._is_claude = "anthropic.claude" in name
        if not self._is_claude:
            self._api, self._remedies = "", _CONVERSE

    def _configured_region(self) -> str:
        from botocore.exceptions import BotoCoreError  # type: ignore[import-untyped]

        try:
            return self._session.get_config_variable("region") or ""
        except BotoCoreError as error:
            raise AuthenticationError(f"{error}. Check AWS_PROFILE and your AWS configuration.") from None

    def _auth_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def _explain(self, error: ModelError) -> str:
        return str(error).replace(
            "Check the API key.", "Check the AWS credentials and their access to the model."
        )

    def _encode(self, request: Request) -> bytes:
        if self._is_claude:
            return super()._encode(request)
        settings = request.settings
        fields: JSON = {"max_tokens": settings.max_tokens, "top_p": settings.top_p}  # No default suits all.
        if (effort := settings.reasoning_effort) not in (None, "none"):
            fields["additionalModelRequestFields"] = _reasoning(
                self.profile.name, _LEVELS.get(effort, effort)
            )
        extra = {"cache_control": None, **fields, **settings.extra, **merge(fields, settings.extra)}
        return super()._encode(
            replace(request, settings=replace(settings, reasoning_effort=None, extra=extra))
        )

    async def _outgoing(self, url: str, headers: dict[str, str], body: bytes) -> Outgoing:
        _, headers, body = await super()._outgoing(url, headers, body)
        fields = json.loads(body)
        del fields["model"]
        is_streamed = fields.pop("stream", False)
        if self._is_claude:
            action = "invoke-with-response-stream" if is_streamed else "invoke"
            body = dumps(_invocation(fields, headers.pop("anthropic-beta", "")))
        else:
            action, body = "converse-stream" if is_streamed else "converse", dumps(_conversation(fields))
        url = self._endpoint.url(f"/model/{quote(self.profile.name, safe='')}/{action}")
        if self._signs:  # Finding or renewing credentials may block.
            headers = headers | await asyncio.to_thread(self._signature, url, body)
        return url, headers, body

    def _signature(self, url: str, body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
        from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
        from botocore.exceptions import ConnectionError as Unreachable

        try:
            with self._lock:
                found = self._session.get_credentials()
            credentials = found and found.get_frozen_credentials()
        except (Unreachable, HTTPClientError) as error:
            raise ModelConnectionError(f"Cannot renew the AWS credentials ({error}). Try again.") from None
        except (BotoCoreError, ClientError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise AuthenticationError(f"Cannot get AWS credentials ({cause}). Sign in again.") from None
        if not credentials:
            raise AuthenticationError(
                "No AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_BEARER_TOKEN_BEDROCK."
            )
        if credentials.token and credentials.token not in self._secrets:
            self._secrets.append(credentials.token)  # AWS quotes it when it refuses a signature.
        request = AWSRequest("POST", url, data=body)
        SigV4Auth(credentials, "bedrock", self._region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    def _framer(self, content_type: str) -> Framer:
        return _EventStream() if "eventstream" in content_type else JSONFramer()

    def _decoder(self) -> MessagesDecoder:
        return super()._decoder() if self._is_claude else _ConverseDecoder(self._origin)

    def _despite(self, error: ModelError, *rest: Any) -> Response:
        if "doesn't support tool use" in str(error):
            error = ToolCallingUnsupported(str(error), status=error.status)
        return super()._despite(error, *rest)


# ---- Requests ----


def _invocation(fields: JSON, header: str) -> JSON:
    """Bedrock reads betas from the body, and has one in place of the tools' `eager_input_streaming`."""
    betas = [*fields.get("anthropic_beta", ()), *header.replace(",", " ").split()]
    betas += [_EAGER_BETA for tool in fields.get("tools", ()) if tool.pop("eager_input_streaming", None)]
    own = {"anthropic_version": "bedrock-2023-05-31", "anthropic_beta": list(dict.fromkeys(betas)) or None}
    return present(fields | own)


def _reasoning(model: str, level: str) -> JSON | None:
    """Converse leaves this to each maker."""
    if "amazon.nova-2" in model:
        return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": level}}
    return {"reasoning_effort": level} if re.search(r"gpt-oss|xai\.grok", model) else None


def _conversation(fields: JSON) -> JSON:
    """A Messages body as Converse takes it. Fields that Messages lacks are the caller's, and stay."""
    tools, choice = fields.pop("tools", ()), fields.pop("tool_choice", {})
    # Converse cannot forbid calls, and refuses past ones unless tools are on offer.
    has_tools = bool(tools) and choice.get("type") != "none"
    messages: list[JSON] = []
    for message in fields.pop("messages"):
        content = [_block(block, has_tools=has_tools) for block in message["content"]]
        if messages and messages[-1]["role"] == message["role"]:
            messages[-1]["content"] += content
        else:
            messages.append({"role": message["role"], "content": content})
    if messages and messages[0]["role"] != "user":
        messages.insert(0, {"role": "user", "content": [{"text": "Begin."}]})
    documents = (block["document"] for m in messages for block in m["content"] if "document" in block)
    for number, document in enumerate(documents, 1):
        document["name"] = f"{document['name']} ({number})"  # Two may not share a name.
    own: JSON = {
        "messages": messages,
        "system": [{"text": block["text"]} for block in fields.pop("system", ())] or None,
        "inferenceConfig": {to: fields.pop(name) for name, to in _INFERENCE.items() if name in fields}
        or None,
    }
    if has_tools:
        forced = {"any": {"any": {}}, "tool": {"tool": {"name": choice.get("name")}}}.get(choice.get("type"))
        own["toolConfig"] = present({"tools": [_tool(tool) for tool in tools], "toolChoice": forced})
    return merge(own, fields)


def _tool(tool: JSON) -> JSON:
    spec = {"name": tool["name"], "description": tool["description"] or None}
    return {"toolSpec": present(spec) | {"inputSchema": {"json": tool["input_schema"]}}}


def _block(block: JSON, *, has_tools: bool) -> JSON:
    kind = block["type"]
    if kind == "tool_use":
        if not has_tools:
            return {"text": f"[Called {block['name']} with {dumps(block['input']).decode()}]"}
        return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
    if kind == "tool_result":
        if not has_tools:
            return {"text": f"Tool result: {block['content']}"}
        # Only some models take a status, and the text of a failed result says that it failed.
        return {"toolResult": {"toolUseId": block["tool_use_id"], "content": [{"text": block["content"]}]}}
    if kind == "thinking":
        thought = {"text": block["thinking"], "signature": block["signature"]}
        return {"reasoningContent": {"reasoningText": thought}}
    if kind == "redacted_thinking":
        return {"reasoningContent": {"redactedContent": block["data"]}}
    return {"text": block["text"]} if kind == "text" else _media(block)


def _media(block: JSON) -> JSON:
    kind, source = block["type"], block["source"]
    if "data" not in source:  # An error would fail every later request of the conversation too.
        return {"text": f"[The {kind} at {source['url']} cannot be shown: this model takes only bytes.]"}
    media = {"format": source["media_type"].rpartition("/")[2], "source": {"bytes": source["data"]}}
    if kind == "document":
        media["name"] = " ".join(re.findall(r"[A-Za-z0-9-]+", block["title"]))[:150] or "document"
    return {kind: media}


# ---- Replies ----


class _EventStream:
    """Cuts AWS's binary frames into JSON values."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer  # type: ignore[import-untyped]

        self._buffer = EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[Any]:
        from botocore.eventstream import ParserError

        self._buffer.add_data(chunk)
        try:
            return [_event(frame.headers, frame.payload) for frame in self._buffer]
        except ParserError as error:
            raise ModelConnectionError(f"The event stream is damaged ({error}). Try again.") from None
        except (LookupError, TypeError, ValueError, RecursionError):
            raise ServerError("An event of the reply is not Bedrock's. Check the base URL.") from None

    def finish(self) -> list[Any]:
        return []  # The decoder notices a reply that stops short.


def _event(headers: Mapping[str, str], payload: bytes) -> Any:
    if headers[":message-type"] != "event":
        kind = headers.get(":exception-type") or headers.get(":error-code", "")
        detail = json.loads(payload) if payload else {"message": headers.get(":error-message")}
        return {"error": {**detail, "type": kind, "status": _STATUSES.get(kind, 500)}}
    kind, value = headers[":event-type"], json.loads(payload)
    return json.loads(base64.b64decode(value["bytes"])) if kind == "chunk" else {kind: value}


class _ConverseDecoder(MessagesDecoder):
    def feed(self, value: Any) -> list[Any]:
        read = super().feed
        return [event for translated in self._as_messages(value) for event in read(translated)]

    def _as_messages(self, value: JSON) -> Iterator[JSON]:
        if "error" in value:
            yield value
        elif "output" in value:
            for index, block in enumerate(value["output"]["message"]["content"]):
                yield from self._content(index, block)
        elif event := value.get("contentBlockStart") or value.get("contentBlockDelta"):
            yield from self._content(event["contentBlockIndex"], event.get("start") or event.get("delta", {}))
        usage = value.get("metadata", value).get("usage", {})
        counts = {
            "input_tokens": usage.get("inputTokens"),
            "output_tokens": usage.get("outputTokens"),
            "cache_read_input_tokens": usage.get("cacheReadInputTokens"),
            "cache_creation_input_tokens": usage.get("cacheWriteInputTokens"),
        }
        reason = value.get("messageStop", value).get("stopReason", "")
        if reason.startswith("malformed_"):
            raise ServerError(
                f"Bedrock could not parse the tool call that the model wrote ({reason}). Try again."
            )
        ending = {"stop_reason": _STOPS.get(reason, reason)}
        yield {"type": "message_delta", "delta": ending, "usage": present(counts)}

    def _content(self, index: int, block: JSON) -> Iterator[JSON]:
        """A whole block and a piece of one look much alike, and only a call announces its start."""
        thought = block.get("reasoningContent", {})
        delta: JSON = {}
        if call := block.get("toolUse"):
            start = {"type": "tool_use", "id": call.get("toolUseId"), "name": call.get("name")}
            arguments = call.get("input", "")
            delta["partial_json"] = arguments if isinstance(arguments, str) else dumps(arguments).decode()
        elif "redactedContent" in thought:
            start = {"type": "redacted_thinking", "data": thought["redactedContent"]}
        elif thought:
            thought = thought.get("reasoningText", thought)
            start = {"type": "thinking"}
            delta = {"thinking": thought.get("text"), "signature": thought.get("signature")}
        elif "text" in block:
            start, delta = {"type": "text"}, block
        else:
            return
        key = index, start["type"]
        if key not in self._blocks:
            yield {"type": "content_block_start", "index": key, "content_block": start}
        yield {"type": "content_block_delta", "index": key, "delta": delta}
