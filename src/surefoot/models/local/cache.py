"""From a model's name to a GGUF file on disk. What is in the cache is found without the network."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from surefoot.core.errors import ModelError
from surefoot.models.local.source import (
    DEFAULT,
    FALLBACK,
    HubName,
    HubRefusal,
    HubUnreachable,
    Reporter,
    choose_gguf,
    partial,
    publish,
    split_parts,
)


class Cache:
    def __init__(self, folder: str, reporter: Reporter) -> None:
        self._root = Path(folder, "models")
        self._reporter = reporter

    def find(self, source: str | None) -> tuple[str, Path]:
        """Return the model's name and file, after any download and conversion."""
        try:
            if source is None:
                return self._default()
            if os.path.isabs(source):
                return Path(source).name, self._from_disk(Path(source))
            return source, self._from_hub(source)
        except OSError as error:
            raise ModelError(
                f"Could not prepare the local model in {self._root}: {error}. Free some disk space, check "
                "the permissions, or set SUREFOOT_CACHE_DIR to another folder."
            ) from error

    def _default(self) -> tuple[str, Path]:
        refused = self._record(DEFAULT).with_suffix(".refused")
        reason = "refused"
        if self._cached(DEFAULT) or not (refused.exists() and self._cached(FALLBACK)):
            try:
                return DEFAULT, self._from_hub(DEFAULT)
            except HubRefusal:
                refused.touch()
            except HubUnreachable:
                if not self._cached(FALLBACK):
                    raise
                reason = "cannot be reached for"
        self._reporter.notice(f"The hub {reason} {DEFAULT}, so the local model is {FALLBACK}.")
        return FALLBACK, self._from_hub(FALLBACK)

    def _from_disk(self, path: Path) -> Path:
        if not path.is_dir():
            return path.with_name(split_parts(path.name)[0])
        files = sorted(file for file in path.iterdir() if file.is_file())
        if parts := choose_gguf([file.name for file in files], "", str(path)):
            return path / parts[0]
        inputs = [file for file in files if file.suffix in (".safetensors", ".json", ".jinja")]
        state = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in inputs]
        folder = self._root / f"{path.name[:80]}-{_digest(str(path.resolve()))}"
        target = folder / f"{_digest(state)}-Q8_0.gguf"
        if not target.exists():
            from surefoot.models.local.convert import Conversion, require_convertible

            require_convertible([file.name for file in files], str(path))
            conversion = Conversion(path, str(path))
            with self._locked(folder):
                if not target.exists():
                    weights = [path / name for name in conversion.weight_files]
                    conversion.write(weights, target, self._reporter)
                    for stale in set(folder.glob("*.gguf*")) - {target}:
                        with suppress(OSError):  # Windows keeps a file that is in use
                            stale.unlink()
        return target

    def _from_hub(self, source: str) -> Path:
        if path := self._cached(source):
            return path
        record = self._record(source)
        with self._locked(record.parent):
            if path := self._cached(source):
                return path
            parts = self._fetch(HubName.parse(source), record.parent)
            # Relative, so that the cache can be copied to a machine with no network.
            names = [
                part.relative_to(record.parent) if record.parent in part.parents else part for part in parts
            ]
            partial(record).write_text(json.dumps([name.as_posix() for name in names]))
            publish(record)
            return parts[0]

    def _fetch(self, name: HubName, folder: Path) -> list[Path]:
        from surefoot.models.local.hub import Repository

        repo = Repository(name.repo, self._reporter)
        folder /= repo.commit
        if parts := choose_gguf(repo.files, name.wanted, name.repo):
            return repo.shared(parts) or repo.download(parts, folder)

        from surefoot.models.local.convert import DESCRIPTION_FILES, Conversion, require_convertible

        require_convertible(repo.files, name.repo)
        if name.wanted.upper() not in ("", "Q8_0"):
            raise ModelError(f"{name.repo} has no GGUF files, so it has no {name.wanted}. Leave that out.")
        target, inputs = folder / "model-Q8_0.gguf", folder / "safetensors"
        if not target.exists():
            repo.download([file for file in DESCRIPTION_FILES if file in repo.files], inputs)
            conversion = Conversion(inputs, name.repo)
            weights = repo.shared(conversion.weight_files) or repo.download(conversion.weight_files, inputs)
            conversion.write(weights, target, self._reporter)
        shutil.rmtree(inputs, ignore_errors=True)
        return [target]

    def _record(self, source: str) -> Path:
        """The file that lists a model's parts. It is written last."""
        name = HubName.parse(source)
        return self._root / name.repo.replace("/", "--") / f"{_digest(name.wanted)}.json"

    def _cached(self, source: str) -> Path | None:
        record = self._record(source)
        try:
            parts: list[Path] = [record.parent / name for name in json.loads(record.read_bytes())]
        except (OSError, ValueError, TypeError):
            return None
        return parts[0] if parts and all(part.exists() for part in parts) else None

    @contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        from filelock import FileLock, Timeout

        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            lock.acquire(timeout=2)
        except Timeout:
            self._reporter.notice(f"Waiting for another process that is preparing {folder.name}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
