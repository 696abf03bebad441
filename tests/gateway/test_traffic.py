"""With `record`, the gateway's traffic is stored as conversations."""

import asyncio
import json

from surefoot.core import MemoryStore
from surefoot.core.inspection import exchanges, summarize
from surefoot.stores import SQLiteStore, export_session, import_session
from surefoot.testing import replay
from tests.gateway.support import ANSWER, CHAT, QUESTION, READ, command, until
from tests.support.command import surefoot
from tests.support.server import error

TEXT_CALL = '<tool_call>{"name": "read_file", "arguments": {"path": "app.cfg"}}</tool_call>'


def stored(store, *wanted):
    """The logs by name, once their statuses and steps are as wanted: they are written after the reply."""
    logs = {}

    def is_there():
        logs.update(
            {info.session: asyncio.run(store.read(info.session)) for info in asyncio.run(store.sessions())}
        )
        return sorted((summary.status, summary.steps) for summary in map(summarize, logs.values())) == list(
            wanted
        )

    until(is_there)
    return logs


def test_a_clients_run_is_one_conversation_that_replays(connect):
    client = connect("I'll read it now.", TEXT_CALL, ANSWER, record=(store := MemoryStore()))
    assert client.ask(client.ask().history).text == ANSWER
    ((name, entries),) = stored(store, ("answered", 3)).items()
    summary, calls = summarize(entries), list(exchanges(entries))
    assert (summary.agent, summary.prompt, summary.usage.input_tokens) == ("gateway", "Which port?", 30)
    assert [kind for kind, _ in summary.interventions] == ["nudge", "call_recovered"]
    assert [call.reply.text for call in calls] == ["I'll read it now.", TEXT_CALL, ANSWER]
    assert [len(call.sent.request.messages) for call in calls] == [
        len(r["messages"]) for r in client.requests
    ]
    assert calls[2].sent.request.messages[-1].results[0].content == "port = 8443"
    export = asyncio.run(export_session(store, name))
    assert "-key" not in export and asyncio.run(import_session(MemoryStore(), export)) == name
    assert replay(store, name).difference is None


def test_clients_with_the_same_question_stay_apart_and_a_history_can_be_new(connect):
    client = connect(READ, READ, ANSWER, ANSWER, record=(store := MemoryStore()))
    first, _ = client.ask(), client.ask()
    client.ask(first.history)
    stored(store, ("answered", 2), ("needs_results", 1))
    client.ask(
        [*QUESTION, {"role": "assistant", "content": "Of which app?"}, {"role": "user", "content": "Ours."}]
    )
    stored(store, ("answered", 2), ("answered", 2), ("needs_results", 1))


def test_a_failure_is_kept_and_a_second_try_goes_on_from_it(front, http):
    gateway = front(error(401, "Bad key."), ANSWER, record=(store := MemoryStore()))
    assert http.post(gateway.url + CHAT, json={"messages": QUESTION}).status_code >= 400
    (entries,) = stored(store, ("failed", 0)).values()
    assert "Bad key." in summarize(entries).error
    assert http.post(gateway.url + CHAT, json={"messages": QUESTION}).status_code == 200
    stored(store, ("answered", 1))


def test_a_store_that_fails_costs_the_client_nothing(front, http, tmp_path, caplog):
    (tmp_path / "other.db").write_text("This is no database.")
    gateway = front(ANSWER, record=f"sqlite:///{tmp_path}/other.db")
    assert ANSWER in http.post(gateway.url + CHAT, json={"messages": QUESTION}).text
    until(lambda: "A request was not recorded" in caplog.text)


def test_the_flag(serve, http, tmp_path):
    url = f"sqlite:///{tmp_path}/traffic.db"
    with command("--model", "real", "--base-url", serve(ANSWER).url, "--record", url) as process:
        http.post(process.url + CHAT, json={"messages": QUESTION}, headers={"user-agent": "shop/1.2 (Linux)"})
        stored(SQLiteStore(tmp_path / "traffic.db"), ("answered", 1))
    done = surefoot(
        "sessions", "list", "--json", "--store", url, "--metadata", "client=shop/1.2", cwd=tmp_path
    )
    assert [row["prompt"] for row in json.loads(done.stdout)] == ["Which port?"]
