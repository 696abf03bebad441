"""Listing and downloading a Hugging Face repository.

huggingface_hub supplies the endpoint, token and HTTP session. Its own download function starts again from
the first byte in each process, which is too much to lose to one Ctrl-C, so the transfer is done here.
"""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Sequence
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, constants, get_session, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from surefoot.core.errors import ModelError
from surefoot.models.local.source import HubRefusal, HubUnreachable, Reporter, partial, publish, require_space

_REFUSALS = (401, 403, 404, 410, 451)
_ATTEMPTS = 3  # in a row, with no byte gained
_PLAIN_PATH = re.compile(r"(?:[^./\\:][^/\\:]*(?:/|$))+")


class Repository:
    """One commit of a repository."""

    def __init__(self, name: str, reporter: Reporter) -> None:
        self._name = name
        self._reporter = reporter
        try:
            info = HfApi().model_info(name, files_metadata=True, timeout=20)
        except HfHubHTTPError as error:
            raise self._status_error(error.response.status_code) from error
        except (httpx2.HTTPError, OfflineModeIsEnabled) as error:
            cause = "HF_HUB_OFFLINE is set" if isinstance(error, OfflineModeIsEnabled) else error
            raise self._unreachable(cause) from error
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise self._unreachable("the reply is not a list of files") from error
        # These become paths in the cache.
        self.commit = info.sha if info.sha and info.sha.isalnum() else "main"
        self.files = {f.rfilename: f for f in info.siblings or () if _PLAIN_PATH.fullmatch(f.rfilename)}

    def shared(self, names: Sequence[str]) -> list[Path]:
        """These files in the cache that other Hugging Face tools use, if all are there."""
        found = [try_to_load_from_cache(self._name, name, revision=self.commit) for name in names]
        paths = [Path(path) for path in found if isinstance(path, str)]
        return paths if len(paths) == len(names) else []

    def download(self, names: Sequence[str], folder: Path) -> list[Path]:
        for name in names:
            if name not in self.files:
                raise ModelError(f"{self._name} lacks its file {name}. Use another repository.")
        missing = [name for name in names if not (folder / name).exists()]
        folder.mkdir(parents=True, exist_ok=True)
        require_space(folder, sum((self.files[n].size or 0) - _size(partial(folder / n)) for n in missing))
        for name in missing:
            self._transfer(name, partial(folder / name))
            self._verify(name, partial(folder / name))
            publish(folder / name)
        return [folder / name for name in names]

    def _transfer(self, name: str, part: Path) -> None:
        failures = 0
        furthest = _size(part)
        while True:
            try:
                return self._resume(name, part)
            except (httpx2.HTTPError, HubUnreachable) as error:
                failures = 0 if _size(part) > furthest else failures + 1
                furthest = max(furthest, _size(part))
                if failures == _ATTEMPTS:
                    cause = str(error) if isinstance(error, httpx2.HTTPError) else "the hub is failing"
                    raise ModelError(
                        f"The download of {self._name}/{name} was interrupted ({cause or 'timed out'}). "
                        "Check the connection and run again: it continues where it stopped."
                    ) from error
                time.sleep(0.5 * failures)

    def _resume(self, name: str, part: Path) -> None:
        done = _size(part)
        headers = {**build_hf_headers(), "Accept-Encoding": "identity"}
        if done:
            headers["Range"] = f"bytes={done}-"
        url = hf_hub_url(self._name, name, revision=self.commit)
        timeout = max(30, constants.HF_HUB_DOWNLOAD_TIMEOUT)
        with get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
            if response.status_code == 416 and done:  # all of it arrived before
                return
            if not response.is_success:
                raise self._status_error(response.status_code)
            if response.status_code != 206:
                done = 0
            length = response.headers.get("Content-Length")
            total = done + int(length) if length else self.files[name].size
            with part.open("ab" if done else "wb") as file:
                for chunk in response.iter_bytes():
                    done += file.write(chunk)
                    if name.lower().endswith((".gguf", ".safetensors")):
                        self._reporter.progress(f"Downloading {name}", done, total)

    def _verify(self, name: str, part: Path) -> None:
        listed = self.files[name]
        intact = listed.size in (None, _size(part))
        if intact and listed.lfs:
            with part.open("rb") as file:
                intact = hashlib.file_digest(file, "sha256").hexdigest() == listed.lfs.sha256
        if not intact:
            part.unlink()
            raise ModelError(f"{self._name}/{name} arrived damaged and was discarded. Run again.")

    def _status_error(self, status: int) -> ModelError:
        if status not in _REFUSALS:
            return self._unreachable(f"HTTP {status}")
        return HubRefusal(
            f"The hub has no model {self._name}, or refuses it (HTTP {status}). Check the name; for a gated "
            "or private model, get access on its page and set HF_TOKEN."
        )

    def _unreachable(self, cause: object) -> HubUnreachable:
        return HubUnreachable(
            f"Could not reach the Hugging Face hub to download {self._name} ({cause}). Check the connection "
            "and run again, or name a model on disk as local:PATH."
        )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
