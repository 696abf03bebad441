import asyncio

from surefoot import Agent, Harness, ToolCall
from surefoot.harness import Todo, TodoItem
from surefoot.testing import ScriptedModel


def todo(**arguments):
    return ToolCall("todo", arguments)


async def results(agent, session):
    return [result for message in await agent.history(session) for result in message.results]


async def test_items_are_added_completed_removed_and_listed_and_ids_are_not_reused():
    part = Todo()
    model = ScriptedModel(
        todo(add=["read", "fix", "drop"]),
        todo(complete=[1], reason="it was short", remove=[3]),
        todo(add=["test\nit"]),
        todo(),
        "Done.",
    )
    agent = Agent(model, extensions=[part])
    await agent.run("Go", session="s")
    assert (await results(agent, "s"))[-1].content == "[x] 1. read (it was short)\n[ ] 2. fix\n[ ] 4. test it"
    assert await part.todos(Agent(model, store=agent.store), "s") == [
        TodoItem(id=1, text="read", done=True, reason="it was short"),
        TodoItem(id=2, text="fix"),
        TodoItem(id=4, text="test it"),
    ]


async def test_a_bad_change_changes_nothing_and_says_why():
    part = Todo(max_open=2)
    bad = [todo(add=["b"], complete=[7]), todo(add=[" "]), todo(add=["b", "c"])]
    agent = Agent(ScriptedModel(todo(add=["a"]), bad, "Done."), extensions=[part])
    await agent.run("Go", session="s")
    unknown, blank, many = (result.content for result in (await results(agent, "s"))[1:])
    assert "no item 7" in unknown and "[ ] 1. a" in unknown
    assert "1 to 300" in blank and "at most 2" in many
    assert [item.text for item in await part.todos(agent, "s")] == ["a"]


async def test_finished_items_do_not_grow_the_listing():
    model = ScriptedModel(todo(add=list("abcdefghij"), complete=list(range(1, 10))), "Done.")
    agent = Agent(model, extensions=[Todo()])
    await agent.run("Go", session="s")
    lines = (await results(agent, "s"))[0].content.splitlines()
    assert (len(lines), lines[0], lines[-1]) == (7, "(4 more done)", "[ ] 10. j")


async def test_one_harness_serves_many_agents_and_runs(tmp_path):
    def reply(request):
        return "Done." if request.messages[-1].results else todo(add=[request.messages[0].text])

    harness = Harness(working_directory=tmp_path)
    agents = [Agent(ScriptedModel(reply, repeat_last=True), extensions=[harness]) for _ in range(2)]
    runs = [(agents[number % 2], f"task {number}") for number in range(20)]
    await asyncio.gather(*(agent.run(name, session=name) for agent, name in runs))
    for agent, name in runs:
        assert await harness.todos(agent, name) == [TodoItem(id=1, text=name)]
