"""Requests to a model's server that are not for a reply: embeddings and token counts, passed on unread."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

from surefoot.core.errors import ModelError, ModelTimeoutError
from surefoot.core.model import Model
from surefoot.models.failures import http_error
from surefoot.models.http_model import MAX_ERROR_BYTES, HTTPModel
from surefoot.models.keys import redact

# By the path at which a server replies. Anthropic's API has no embeddings.
_EMBEDDINGS = {"/chat/completions": "/embeddings", "/responses": "/embeddings", "/api/chat": "/v1/embeddings"}
_COUNTS = {"/v1/messages": "/v1/messages/count_tokens"}
EMBEDDING_SECONDS = 300
COUNTING_SECONDS = 10


async def embed(model: Model, body: bytes) -> bytes | None:
    """The reply to an OpenAI embeddings request, or `None` if the model's API has none."""
    return await _post(model, _EMBEDDINGS, body, {}, EMBEDDING_SECONDS)


async def count(model: Model, body: bytes, headers: Mapping[str, str]) -> bytes | None:
    """The reply to an Anthropic request for a token count, or `None` if the model's API has none."""
    return await _post(model, _COUNTS, body, headers, COUNTING_SECONDS)


async def _post(
    model: Model, paths: Mapping[str, str], body: bytes, relayed: Mapping[str, str], seconds: float
) -> bytes | None:
    if not (isinstance(model, HTTPModel) and (path := paths.get(model._path))):
        return None
    if model.profile.provider in ("bedrock", "vertex"):  # Their addresses and envelopes are only for replies.
        return None
    key, endpoint = await model._key(), model._endpoint
    headers = {"content-type": "application/json", "user-agent": "surefoot", **relayed}
    headers |= model._auth_headers(key) | model._headers
    try:
        async with asyncio.timeout(seconds), endpoint.open(endpoint.url(path), headers, body) as response:
            data = await response.aread()
        if not response.is_success:
            raise http_error(response.status_code, response.headers, data[:MAX_ERROR_BYTES])
    except TimeoutError:
        raise ModelTimeoutError(f"{path} gave no reply in {seconds} s. Send less at a time.") from None
    except ModelError as error:
        error.args = (redact(str(error), [key, *model._secrets]),)
        raise
    return data
