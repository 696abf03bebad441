"""Profile files: a JSON object with some fields of `Profile`, as `surefoot eval --tune` writes it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_type_hints

from surefoot.core.errors import ConfigurationError, require
from surefoot.core.model import PRICE_EXAMPLE, Profile

MAX_BYTES = 100_000
_EXAMPLE = '{"native_tools": false, "coached": true}'
_WANTED: dict[object, str] = {
    bool: "true or false",
    bool | None: "true, false or null",
    bool | Literal["afresh"] | None: 'true, false, "afresh" or null',
    int | None: "a whole number or null",
    str: "text in quotes",
    Mapping[str, float] | None: f"dollars per million tokens, such as {PRICE_EXAMPLE}",
}


def load_profile(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields that a file sets, for a model's `profile=`. Its `name` only says what it was tuned on."""
    from pydantic import TypeAdapter, ValidationError

    given = _parse(Path(os.path.expanduser(path)))
    require(isinstance(given, dict), f"{path} is no profile. It needs one JSON object, such as {_EXAMPLE}.")
    # The provider decides where requests and keys go, which is not for a file to change.
    kinds = {name: kind for name, kind in get_type_hints(Profile).items() if name != "provider"}
    for name, value in given.items():
        require(name in kinds, f"{path} has the unknown field {name!r}. Use some of: {', '.join(kinds)}.")
        try:
            Profile(**{name: TypeAdapter(kinds[name]).validate_python(value, strict=True)})
        except ValidationError as error:
            wanted = _WANTED.get(kinds[name], f"of the type {kinds[name]}")
            raise ConfigurationError(f"{path}: {name} must be {wanted}, not {json.dumps(value)}.") from error
        except ConfigurationError as error:
            raise ConfigurationError(f"{path}: {error}") from error
    return {name: value for name, value in given.items() if name != "name"}


def _parse(path: Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in pairs:
            require(name not in found, f"{path} gives {name!r} twice. Remove one.")
            found[name] = value
        return found

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        require(len(data) <= MAX_BYTES, f"{path} is too large for a profile. Check the path.")
        return json.loads(data, object_pairs_hook=unique)  # From bytes, it finds the encoding and a BOM.
    except ConfigurationError:
        raise
    except OSError as error:
        raise ConfigurationError(
            f"Cannot read the profile {path}: {error.strerror}. "
            "Check the path, or make one with `surefoot eval --tune`."
        ) from error
    except json.JSONDecodeError as error:
        raise ConfigurationError(
            f"{path}, line {error.lineno}: {error.msg}. A profile is plain JSON, such as {_EXAMPLE}."
        ) from error
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(
            f"{path} is not readable as JSON. Save it as UTF-8, like {_EXAMPLE}."
        ) from error
