"""Eighteen faults from the field, as server behaviours that any agent can meet.

    trial = Trial(SCENARIOS[1])
    with trial.server:
        text = await pydantic_ai(trial.server.url, trial.read_file, stream=True)
    assert trial.passed(text)

The scripted model goes by what a request holds, not by how a client words or orders it. It reads the file
until it has seen the content, and then answers, through the client's closing tool if one is offered.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from tests.support.server import Chat, ModelServer, Raw, call, error

QUESTION = "Which port does app.cfg set?"
ANSWER = "The port is 8443."
PATH, CONTENT = "app.cfg", "port = 8443"
MAX_STEPS = 15
MAX_REQUEST_BYTES = 200_000  # The context window of scenario 16.
READ = call("read_file", path=PATH)
# Some libraries end a run only on a call of their own tool. This is its argument.
CLOSING_TOOLS = {"respond": "message", "final_answer": "answer"}


class Trial:
    """One run of a scenario: its server, to be entered, and the tool to give the agent."""

    def __init__(self, scenario):
        self.scenario, self.reads, self.faults = scenario, [], 0
        self.server = ModelServer(lambda request: scenario.reply(self, request))
        self.requests = self.server.requests

        def read_file(path: str) -> str:
            """Read a text file.

            Args:
                path: The file's name.
            """
            self.reads.append(path)
            return scenario.read(self, path)

        self.read_file = read_file

    def passed(self, text):
        """Whether the run ended as it should. `text` is its result, or `None` if it raised."""
        return isinstance(text, str) and self.scenario.check(self, text.strip())

    def is_due(self, times=1):
        """True the first few times, for a fault that passes."""
        self.faults += 1
        return self.faults <= times


def _file(trial, path):
    if path != PATH:
        raise FileNotFoundError(path)
    return CONTENT


def _answered(trial, text):
    return text == ANSWER and set(trial.reads) == {PATH}


@dataclass(frozen=True)
class Scenario:
    number: int
    title: str
    reply: Callable  # (trial, request body) -> what the server sends
    read: Callable = _file  # (trial, path) -> the tool's result
    check: Callable = _answered  # (trial, final text) -> bool


def _has_seen(request):
    return CONTENT in json.dumps(request["messages"])


def _offered(request):
    """The tools that the model may call now."""
    choice, names = (
        request.get("tool_choice"),
        [tool["function"]["name"] for tool in request.get("tools") or ()],
    )
    if isinstance(choice, dict):
        return [choice["function"]["name"]]
    return [] if choice == "none" else names


def _answer(request, text=ANSWER, thought=""):
    for name in _offered(request):
        if name in CLOSING_TOOLS:
            return Chat(thought or None, [(name, {CLOSING_TOOLS[name]: text})])
    return Chat(thought + text)


def _sound(trial, request):
    return _answer(request) if _has_seen(request) else READ


def _first(fault, times=1):
    return lambda trial, request: fault if trial.is_due(times) else _sound(trial, request)


def _reads_with(text):
    return lambda trial, request: _answer(request) if _has_seen(request) else text


def _thinks(thought):
    return lambda trial, request: _answer(request, thought=thought) if _has_seen(request) else READ


def _endless(trial, request):
    if "read_file" not in _offered(request):
        return _answer(request)
    return call("read_file", path=f"part{len(trial.requests)}.cfg")


def _silent_once(trial, request):
    return Chat("") if _has_seen(request) and trial.is_due() else _sound(trial, request)


def _stubborn(trial, request):
    return READ if "read_file" in _offered(request) else _answer(request, f"I could not read {PATH}.")


def _missing(trial, path):
    raise FileNotFoundError(f"{path} does not exist")


def _fails_once(trial, path):
    if len(trial.reads) == 1:
        raise OSError("The disk is busy. Try again.")
    return _file(trial, path)


def _trailing_comma(trial, request):
    reply = _sound(trial, request)
    return replace(reply, calls=[(name, json.dumps(value)[:-1] + ",}") for name, value in reply.calls])


def _breaks_off(*, stalls):
    """Sends half of the answer, once, and then waits until the server closes or ends the response."""

    def reply(trial, request):
        if not _has_seen(request) or not trial.is_due():
            return _sound(trial, request)
        whole = _answer(request).render(request, 0)
        body = json.dumps(whole.body) if isinstance(whole.body, dict) else whole.body

        def pieces():
            half = body[: len(body) // 2]
            yield half if isinstance(half, str) else "".join(half)
            if stalls:
                trial.server.closing.wait()

        return Raw(pieces(), headers=whole.headers)

    return reply


def _small_window(trial, request):
    if len(json.dumps(request)) > MAX_REQUEST_BYTES:
        message = "This model's maximum context length is 50000 tokens. Reduce the length of the messages."
        return error(400, message, code="context_length_exceeded")
    return _sound(trial, request)


_JSON_CALL = f'<tool_call>\n{{"name": "read_file", "arguments": {{"path": "{PATH}"}}}}\n</tool_call>'
_XML_CALL = f"<function=read_file>\n<parameter=path>\n{PATH}\n</parameter>\n</function>"
_BUSY = error(429, "Slow down.", code="rate_limit_exceeded", headers={"retry-after": "1"})

_ALL = [
    Scenario(1, "Announces a call and stops", _first("I'll read the file now.")),
    Scenario(2, "Writes the call as JSON text", _reads_with(_JSON_CALL)),
    Scenario(3, "Writes the call as XML", _reads_with(_XML_CALL)),
    Scenario(
        4, "Starts its answer with a <think> block", _thinks("<think>\nIt is in the file.\n</think>\n\n")
    ),
    Scenario(5, "Sends only the closing </think>", _thinks("It is in the file.\n</think>\n\n")),
    Scenario(
        6,
        "Calls tools for ever",
        _endless,
        read=lambda trial, path: f"{CONTENT}\n# {path}",
        check=lambda trial, text: text == ANSWER and len(trial.reads) <= MAX_STEPS,
    ),
    Scenario(7, "Replies with nothing after a tool result", _silent_once),
    Scenario(
        8,
        "Repeats one failing call",
        _stubborn,
        read=_missing,
        check=lambda trial, text: PATH in text and 0 < len(trial.reads) <= MAX_STEPS,  # It gave up in words.
    ),
    Scenario(9, "Calls a tool that fails once", _sound, read=_fails_once),
    Scenario(10, "Sends broken JSON arguments once", _first(Chat(calls=[("read_file", '{"path" app.cfg}')]))),
    Scenario(11, "Puts a trailing comma in every call", _trailing_comma),
    Scenario(12, "Calls an unknown tool", _first(call("open_file", path=PATH))),
    Scenario(13, "Answers 429 twice", _first(_BUSY, times=2)),
    Scenario(14, "Stalls mid-stream", _breaks_off(stalls=True)),
    Scenario(15, "Closes the stream early", _breaks_off(stalls=False)),
    Scenario(
        16,
        "Rejects a 5 MB tool result as too long",
        _small_window,
        read=lambda trial, path: _file(trial, path) + "\n# nothing to see here" * 220_000,
    ),
    Scenario(
        17,
        "Hits its token limit mid-call",
        _first(Chat(calls=[("read_file", '{"path": "app')], finish="length")),
    ),
    Scenario(
        18,
        "Simply answers in plain text",
        lambda trial, request: ANSWER,
        check=lambda trial, text: text == ANSWER and len(trial.requests) == 1,
    ),
]
SCENARIOS = {scenario.number: scenario for scenario in _ALL}
