"""What the models of OpenAI's two APIs share, and the change from one to the other when a server insists."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from surefoot import models
from surefoot.core.errors import BadRequestError
from surefoot.core.events import Intervention
from surefoot.core.model import ModelEvent, Request, Response
from surefoot.models.http_model import HTTPModel
from surefoot.models.providers import Preset, auth_headers

_USE_RESPONSES = (
    r"\b(use|only supported in|only available (in|via|through))\b.{0,20}(v1/responses|responses api)"
)
_NOT_SERVED = (
    r"(model|operation|endpoint|api)\b.{0,60}(not supported by|retired|sunset|deprecated|no longer)"
    r"|operation is unsupported|not support (the )?responses|responses api is (not|enabled only)|api.version"
)


class OpenAIModel(HTTPModel):
    _preset: Preset
    _other_api: HTTPModel | None = None  # Takes every request, once it has answered one that this could not.

    def _auth_headers(self, key: str) -> dict[str, str]:
        return auth_headers(self._preset, key)

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        refusal, other = None, self._other_api
        if other is None:
            try:
                async with aclosing(super().stream(request)) as events:
                    async for event in events:
                        yield event
                return
            except BadRequestError as error:
                if not self._needs_other_api(error):
                    raise
                refusal, other = error, self._twin()
            yield Intervention("request_mended", f"other_api: {refusal}")
        try:
            async with aclosing(other._call(request, other._decoder())) as events:
                async for event in events:
                    if isinstance(event, Response):
                        self._other_api = other
                    yield event
        except BadRequestError as error:
            raise (refusal if refusal and error.status in (404, 405) else error) from None
        finally:
            self.profile = other.profile

    def _needs_other_api(self, error: BadRequestError) -> bool:
        if type(error) is not BadRequestError or not error.status:
            return False
        if self._path != "/responses" and re.search(_USE_RESPONSES, str(error), re.IGNORECASE):
            return True
        # These services have both, but not for every model, URL or proxy.
        return self._preset.prefers_responses and (
            error.status in (404, 405, 410) or bool(re.search(_NOT_SERVED, str(error), re.IGNORECASE))
        )

    def _twin(self) -> HTTPModel:
        kind = models.OpenAIChat if self._path == "/responses" else models.OpenAIResponses
        url, proxy = self._endpoint.base_url, self._endpoint.proxy
        return kind(
            self.profile.name,
            base_url=url,
            api_key=self._api_key,
            streaming=self.streaming,
            headers=self._headers,
            proxy=proxy,
            profile=self.profile,
        )
