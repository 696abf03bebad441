"""Google's Vertex AI: Claude through Messages, and every other model through Chat Completions."""

from __future__ import annotations

import asyncio
import json
import os
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from surefoot.core.errors import AuthenticationError, ModelConnectionError, ModelError, import_extra, require
from surefoot.core.model import ProfileOption, Request
from surefoot.models.anthropic import Anthropic
from surefoot.models.http_model import HTTPModel, Outgoing, profile_for
from surefoot.models.keys import ApiKey
from surefoot.models.openai_chat import OpenAIChat
from surefoot.models.remedies import JSON
from surefoot.models.wire import dumps

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
_PUBLISHERS = {"claude": "anthropic", "gemini": "google", "mistral": "mistralai", "codestral": "mistralai"}
_PRESETS = {"google": "gemini", "mistralai": "mistral"}  # Whose quirks a publisher's models have.


def _split(name: str) -> tuple[str, str]:
    """The publisher and the model."""
    publisher, _, model = name.rpartition("/")
    return publisher or _PUBLISHERS.get(model.partition("-")[0], ""), model


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


class Vertex(HTTPModel):
    """`name` is `publisher/model`. Claude, Gemini and Mistral need no publisher.

    Google's application default credentials are used, unless `api_key` gives an access token.
    """

    def __new__(cls, name: str = "", **options: Any) -> Self:
        kind: Any = VertexClaude if _split(str(name))[0] == "anthropic" else VertexChat
        model: Self = object.__new__(kind if cls is Vertex else cls)
        return model

    def __init__(
        self,
        name: str,
        *,
        project: str | None = None,
        location: str | None = None,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        streaming: bool = True,
        headers: Mapping[str, str] | None = None,
        proxy: str | None = None,
        profile: ProfileOption = None,
    ) -> None:
        self._publisher, self._model = _split(str(name))
        require(self._publisher, "Name the model with its publisher, as in vertex:meta/MODEL.")
        self._project = project or _variable("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
        self._location = location or _variable("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"
        require(re.fullmatch(r"[a-z0-9-]+", self._location), "Write the location as in global or us-east5.")
        if api_key is None:
            import_extra("google.auth.transport.requests", "vertex")
        self._credentials: Any = None
        self._lock = threading.Lock()
        host = _HOSTS.get(self._location, f"{self._location}-aiplatform")
        codec: Any = super()
        codec.__init__(
            self._model,
            base_url=base_url or _variable("GOOGLE_VERTEX_BASE_URL") or f"https://{host}.googleapis.com",
            api_key=self._token if api_key is None else api_key,
            streaming=streaming,
            headers=headers,
            proxy=proxy,
            profile={"provider": _PRESETS.get(self._publisher, "vertex")},
        )
        self.profile = profile_for(name, replace(self.profile, provider="vertex"), profile)

    if TYPE_CHECKING:  # `__new__` picks a class that has these.

        def _encode(self, request: Request) -> bytes: ...

        def _decoder(self) -> Any: ...

    async def load(self) -> None:
        """Vertex has nothing to tell about a model."""

    async def _token(self) -> str:
        if not (self._credentials and self._credentials.valid):
            await asyncio.to_thread(self._sign_in)
        return str(self._credentials.token)

    def _sign_in(self) -> None:
        import google.auth
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport import requests

        try:
            with self._lock:
                if self._credentials is None:
                    credentials, project = google.auth.default(scopes=_SCOPES)
                    self._project = self._project or project or ""
                    self._credentials = credentials
                if not self._credentials.valid:
                    self._credentials.refresh(requests.Request())
        except GoogleAuthError as error:
            cause = " ".join(str(error.args[0] if error.args else error).split())
            if isinstance(error, TransportError) or error.retryable:
                raise ModelConnectionError(f"Cannot renew the Google token ({cause}). Try again.") from None
            raise AuthenticationError(
                f"Cannot get Google credentials ({cause}). Run `gcloud auth application-default login`, "
                "or set GOOGLE_APPLICATION_CREDENTIALS."
            ) from None

    def _auth_headers(self, key: str) -> dict[str, str]:
        payer = getattr(self._credentials, "quota_project_id", None)
        return HTTPModel._auth_headers(self, key) | ({"x-goog-user-project": payer} if payer else {})

    def _explain(self, error: ModelError) -> str:
        return str(error).replace(
            "Check the API key.", "Check the Google credentials and the project's access."
        )

    async def _outgoing(self, url: str, headers: dict[str, str], body: bytes) -> Outgoing:
        _, headers, body = await super()._outgoing(url, headers, body)
        require(self._project, "Vertex needs a project: set GOOGLE_CLOUD_PROJECT, or pass project=.")
        fields = json.loads(body)
        path = f"/projects/{quote(self._project, safe='')}/locations/{self._location}/{self._address(fields)}"
        has_version = re.search(r"/v1(beta1)?/?(\?|$)", self._endpoint.base_url)
        return self._endpoint.url(path if has_version else f"/v1{path}"), headers, dumps(fields)

    def _address(self, fields: JSON) -> str:
        """Names the model in the body, and returns where that goes."""
        if self._publisher == "anthropic":
            del fields["model"]
            fields["anthropic_version"] = "vertex-2023-10-16"
        elif self._publisher == "mistralai":
            fields["model"] = self._model.partition("@")[0]
        else:
            fields["model"] = f"{self._publisher}/{self._model}"
            return "endpoints/openapi/chat/completions"
        action = "streamRawPredict" if fields.get("stream") else "rawPredict"
        return f"publishers/{self._publisher}/models/{quote(self._model, safe='@')}:{action}"


class VertexClaude(Vertex, Anthropic):
    pass


class VertexChat(Vertex, OpenAIChat):
    pass
