"""The work that every contestant does, which the server checks. A model's name says how much of it."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

PROMPT = "Read the files, then say how many there were."
RESULT = ("The quick brown fox jumps over the lazy dog, and then it runs home. " * 15)[:1000]
# A reply is streamed a word at a time. It has the Markdown that makes a sanitizer look twice.
_TEXT = (
    "The server reads its settings from `config.toml` when it starts, and keeps them until it is told to "
    "reload. If the port is taken, it tries the next one and writes a warning to the log.\n\n- The "
    "**timeout** is 30 seconds by default (see [the manual](docs/server.md)).\n- A request that takes "
    "longer is cancelled, and the client gets an error that names the limit.\n\nTo change either value, "
    "edit the file and send the process a signal. Nothing else needs to be restarted.\n"
)
_WORDS = _TEXT.split(" ")

Run = Callable[[], Awaitable[str]]


class Setup(NamedTuple):
    url: str
    tool: Callable[..., object]
    folder: str
    steps: int = 1  # Model calls: all but the last ask for the tool.
    chunks: int = 0  # Of the answer, if that is what is measured.
    pause: float = 0  # Seconds between chunks.
    stream: bool = False

    @property
    def model(self) -> str:
        return f"bench-{self.steps}-{self.chunks}-{round(self.pause * 1e6)}"


def answer(results: int, chunks: int) -> list[str]:
    words = [" " + _WORDS[index % len(_WORDS)] for index in range(chunks)]
    return [f"I read {results} files.", *words, " That is all."]


def tools(paths: list[str]) -> dict[str, Callable[..., object]]:
    """One tool in three forms. Each notes its calls in `paths`."""

    def blocking(path: str) -> str:
        paths.append(path)
        return f"{path}: {RESULT}"

    async def awaited(path: str) -> str:
        return blocking(path)

    async def typed(path: str, lines: list[int] | None = None) -> str:
        return blocking(path)

    for function in (blocking, awaited, typed):
        function.__name__, function.__doc__ = "read_file", "Read a text file."
    return {"sync": blocking, "async": awaited, "typed": typed}
