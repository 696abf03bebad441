"""Export, import and fork."""

import json

import pytest

from surefoot import Agent, Status, ToolCall, ToolContext, ToolSpec, tool
from surefoot.core import ConfigurationError, ConflictError, Entry, MemoryStore, StoreError
from surefoot.stores import SQLiteStore, export_session, fork_session, import_session
from surefoot.testing import ScriptedModel


async def contents(store):
    names = [info.session for info in await store.sessions()]
    return {name: (await store.read(name), await store.inbox(name)) for name in names}


@pytest.fixture
async def store():
    """Holds "a", with a sub-agent that has a sub-agent, and "a/notes", which only looks like one."""
    store = MemoryStore()

    async def delegate(context: ToolContext) -> str:
        """Ask another agent."""
        script = [] if "/" in context.session else [ToolCall("delegate", id="c2")]
        inner = Agent(ScriptedModel(*script, "Inner."), tools=[delegate], store=store)
        return (await inner.run("Help.", session=f"{context.session}/{context.call.id}")).text

    model = ScriptedModel(ToolCall("delegate", id="c1"), "Grüße \u2028 \0 \udc80.", "Noted.")
    agent = Agent(model, tools=[delegate], store=store)
    await agent.run("Go.", session="a")
    await agent.run("Note this.", session="a/notes")
    await agent.send("Later.", session="a")
    return store


SAVED = {
    "as written": lambda text: text,
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "BOM in a string": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\n").rstrip(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "unescaped": lambda text: text.replace("\\u2028", "\u2028").replace("\\u00fc", "ü").encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
async def test_an_export_imports_into_another_store(store, tmp_path, save):
    target = SQLiteStore(tmp_path / "runs.db")
    assert await import_session(target, save(await export_session(store, "a"))) == "a"
    await store.delete("a/notes")
    assert await contents(target) == await contents(store)
    assert (await contents(target)).keys() == {"a", "a/c1", "a/c1/c2"}
    assert len(await target.inbox("a")) == 1


def changed(line, **fields):
    return json.dumps(json.loads(line) | fields).encode()


@pytest.mark.parametrize(
    ("number", "spoil", "message"),
    [
        (1, lambda line: b'{"role": "user"}', "not the header"),
        (1, lambda line: changed(line, version=2), "newer Surefoot"),
        (3, lambda line: line[:-9], "one JSON object"),
        (3, lambda line: b"[]", "an entry needs"),
        (3, lambda line: b"[" * 100_000, "nested too deeply"),
        (3, lambda line: line.replace(b"Go.", b"G\xf6."), "UTF-8"),
        (3, lambda line: changed(line, time=1e30), "seconds since 1970"),
        (3, lambda line: changed(line, version=2), "newer Surefoot"),
        (3, lambda line: changed(line, data={}), "no valid 'message' entry"),
        (3, lambda line: changed(line, kind="start"), "no reply with calls precedes it"),
        (3, lambda line: changed(line, sub="b"), "slash"),
    ],
)
async def test_a_bad_line_is_named_before_anything_is_written(store, tmp_path, number, spoil, message):
    lines = (await export_session(store, "a")).encode().splitlines()
    lines[number - 1] = spoil(lines[number - 1])
    with pytest.raises(StoreError, match=f"Line {number + 1} .*{message}"):
        await import_session(SQLiteStore(tmp_path / "runs.db"), b"\r\n".join([b"", *lines]))
    assert list(tmp_path.iterdir()) == []


async def test_an_export_that_was_cut_off_is_refused(store):
    lines = (await export_session(store, "a")).splitlines()
    for kept, message in ((0, "empty"), (1, "cut off"), (len(lines) - 1, "cut off")):
        with pytest.raises(StoreError, match=message):
            await import_session(MemoryStore(), "\n".join(lines[:kept]))


async def test_nothing_is_replaced_and_nothing_is_made_up(store):
    before = await contents(store)
    with pytest.raises(ConflictError, match="already exists"):
        await import_session(store, await export_session(store, "a"))
    with pytest.raises(ConflictError, match="already exists"):
        await fork_session(store, "a", new="a/notes")
    with pytest.raises(ConfigurationError, match="printable"):
        await fork_session(store, "a", new="")
    for at in (0, 1, 999):
        with pytest.raises(ConfigurationError, match="fork"):
            await fork_session(store, "a", at=at)
    for attempt in (export_session, fork_session):
        with pytest.raises(StoreError, match="no conversation 'b'"):
            await attempt(store, "b")
    assert await contents(store) == before


async def test_an_import_that_fails_midway_leaves_nothing(store):
    class Full(MemoryStore):
        async def post(self, session, entry):
            raise StoreError("The disk is full.")

    target = Full()
    with pytest.raises(StoreError, match="full"):
        await import_session(target, await export_session(store, "a"))
    assert await target.sessions() == []


async def test_a_fork_takes_sub_agents_and_settings_but_no_waiting_message(store):
    await store.post("a", Entry("mode.set", {"mode": "plan"}))
    before = await contents(store)
    await fork_session(store, "a", new="b")
    await fork_session(store, "a", new="early", at=2)
    after = await contents(store)
    assert after.keys() - before.keys() == {"b", "b/c1", "b/c1/c2", "early"}
    assert {name: after[name] for name in before} == before
    assert [item.kind for item in await store.inbox("b")] == ["mode.set"]
    agent = Agent(ScriptedModel("Another way."), store=store)
    assert await agent.history("b") == await agent.history("a")
    assert (await agent.run(session="early")).text == "Another way."


async def test_a_sub_agent_with_a_numbered_name_is_taken_along(store):
    await store.append("a/c1~2", await store.read("a/notes"), expected=0)
    await import_session(store, await export_session(store, "a"), session="b")
    assert await store.read("b/c1~2") == await store.read("a/notes")


async def test_a_fork_gets_around_a_damaged_entry(store):
    length = len(await store.read("a/notes"))
    await store.append("a/notes", [Entry("reply", {})], expected=length)
    with pytest.raises(StoreError, match=f"Entry {length} .* damaged"):
        await fork_session(store, "a/notes")
    new = await fork_session(store, "a/notes", at=length)
    assert (await Agent(ScriptedModel(), store=store).run(session=new)).text == "Noted."


async def test_no_fork_at_any_point_runs_a_call_again():
    store, ran = MemoryStore(), []

    def send(what: str) -> str:
        """Has a side effect."""
        ran.append(what)
        return f"Sent {what}."

    tools = [send, tool(send, name="pay", approval=True), ToolSpec("ask")]

    async def check_forks():
        before = list(ran)
        for at in range(2, len(await store.read("a")) + 1):
            new = await fork_session(store, "a", at=at)
            model = ScriptedModel(ToolCall("send", {"what": "new"}), "Fork done.")
            agent = Agent(model, tools=tools, store=store)
            assert (await agent.run(session=new)).status == Status.ANSWERED, at
            history = await agent.history(new)
            assert [c.id for m in history for c in m.calls] == [r.call_id for m in history for r in m.results]
            for result in (r for m in history for r in m.results if r.call_id in before):
                assert result.content == f"Sent {result.call_id}."
            ran[:] = [what for what in ran if what != "new"]
            assert ran == before, at

    def calls(*pairs):
        return [ToolCall(name, {} if name == "ask" else {"what": what}, id=what) for name, what in pairs]

    script = [calls(("send", "1"), ("pay", "2"), ("ask", "3")), calls(("pay", "4")), "Done."]
    agent = Agent(ScriptedModel(*script), tools=tools, store=store)
    paused = await agent.run("Go.", session="a")
    await check_forks()
    await agent.run(session="a", decisions=[paused.approvals[0].approve()])
    await check_forks()
    assert (await agent.run(session="a", results={"3": "Yes."})).status == Status.NEEDS_APPROVAL
    await agent.run("Never mind.", session="a")
    await check_forks()
    assert ran == ["1", "2"]


async def test_an_approval_cannot_be_used_on_a_fork():
    store, paid = MemoryStore(), []
    pay = tool(lambda: paid.append(1), name="pay", approval=True)
    agent = Agent(ScriptedModel(ToolCall("pay"), "Done."), tools=[pay], store=store)
    decisions = [(await agent.run("Pay.", session="a")).approvals[0].approve()]
    with pytest.raises(ConfigurationError, match="already denied"):
        await agent.run(session=await fork_session(store, "a"), decisions=decisions)
    await agent.run(session="a", decisions=decisions)
    assert paid == [1]
