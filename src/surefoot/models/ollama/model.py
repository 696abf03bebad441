"""Ollama's own API. Its OpenAI imitation cannot set the context size, and cuts long prompts silently."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from surefoot.core.errors import ModelError
from surefoot.core.model import Profile, ProfileOption, Request, Response
from surefoot.models.http_model import HTTPModel, profile_for, sized
from surefoot.models.keys import ApiKey, key_from_environment
from surefoot.models.ollama.decode import OllamaDecoder
from surefoot.models.ollama.encode import encode_request
from surefoot.models.remedies import SHARED, TEMPLATES
from surefoot.models.templates import opens_reasoning
from surefoot.models.transport import host_of
from surefoot.models.wire import dumps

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
        default = int(own[1]) if own else trained if self._is_cloud else None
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
