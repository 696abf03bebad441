"""`Local`: a model that runs on this machine with no key and no server to set up."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from surefoot.core.errors import import_extra, require
from surefoot.core.model import ModelEvent, Profile, ProfileOption, Request, Settings
from surefoot.models.http_model import profile_for
from surefoot.models.local.engine import Endpoint, Job, engine_for
from surefoot.models.local.source import DEFAULT, normalize
from surefoot.models.openai_chat import OpenAIChat

_EXTRA = ("xllamacpp", "gguf", "huggingface_hub")
# Small models call tools best when greedy, and some never stop by themselves.
_DEFAULTS = Settings(temperature=0, max_tokens=2048)


class Local:
    """llama.cpp, embedded. Needs the `local` extra.

    `source` is a GGUF file, a folder, or a Hugging Face repository (`OWNER/REPO`, `OWNER/REPO:QUANT` or
    `OWNER/REPO/FILE.gguf`) that holds GGUF or Llama safetensors. Without one, Surefoot picks a model.
    `context_window` is in tokens: 16,384 by default, and never more than the model was trained for.
    `threads` defaults to the cores that this process may use.
    `profile` is a `Profile`, a dict of some of its fields, or the path of a profile file.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | None = None,
        *,
        context_window: int | None = None,
        threads: int | None = None,
        streaming: bool = True,
        profile: ProfileOption = None,
    ) -> None:
        for option, value, most in (("context_window", context_window, 2**24), ("threads", threads, 512)):
            require(
                value is None or (type(value) is int and 0 < value <= most),
                f"{option} must be a whole number from 1 to {most}, not {value!r}.",
            )
        name = None if source is None else normalize(source)
        for module in _EXTRA:
            if importlib.util.find_spec(module) is None:
                import_extra(module, "local")
        self._engine = engine_for(Job(name, _cache_dir(), context_window, threads))
        self._streaming = streaming
        default = Profile(provider="local", constrained_decoding=True)
        self._unloaded = replace(profile_for(name or DEFAULT, default, profile), provider="local")
        self._loaded: tuple[Endpoint, OpenAIChat] | None = None

    @property
    def profile(self) -> Profile:
        """What the model can do. Tool support and the context window are known once it is loaded."""
        return self._loaded[1].profile if self._loaded else self._unloaded

    async def load(self) -> None:
        """Download, convert and load the model, unless that is done. The first call would do it otherwise."""
        await self._client()

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        client = await self._client()
        request = replace(request, settings=_DEFAULTS.merge(request.settings))
        async with aclosing(client.stream(request)) as events:
            async for event in events:
                yield event

    async def _client(self) -> OpenAIChat:
        endpoint = await self._engine.endpoint()
        loaded = self._loaded
        if loaded is None or loaded[0] is not endpoint:
            client = OpenAIChat(
                endpoint.name,
                base_url=f"{endpoint.url}/v1",
                api_key=endpoint.key,
                streaming=self._streaming,
                # The server hangs up after each stream without warning, which breaks a quick next call.
                headers={"connection": "close"},
                profile=replace(self._unloaded, name=endpoint.name),
            )
            await client.load()
            loaded = self._loaded = endpoint, client
        return loaded[1]


def _cache_dir() -> str:
    import platformdirs

    folder = os.environ.get("SUREFOOT_CACHE_DIR") or platformdirs.user_cache_dir("surefoot", appauthor=False)
    return os.path.abspath(os.path.expanduser(folder))
