import pytest

from surefoot import Agent, Harness, Status, ToolCall, ToolContext, ToolSpec, tool
from surefoot.core import ConfigurationError
from surefoot.harness import Approval, Mode, Modes
from surefoot.testing import ScriptedModel

WRITE, READ = ToolCall("write"), ToolCall("read")


def switch(mode):
    return ToolCall("set_mode", {"mode": mode})


class Desk:
    def __init__(self, *script, approval=False, tools=(), store=None, harness=None):
        self.ran, self.harness, self.model = [], harness or Harness(), ScriptedModel(*script)
        own = [
            tool(lambda: self.ran.append("write"), name="write", approval=approval),
            tool(lambda: self.ran.append("read"), name="read", read_only=True),
        ]
        self.agent = Agent(self.model, tools=[*own, *tools], extensions=[self.harness], store=store)

    async def run(self, prompt="Go", *, mode=None, **options):
        if mode:
            await self.harness.set_mode(self.agent, "s", mode)
        return await self.agent.run(prompt, session="s", **options)

    async def mode(self):
        return await self.harness.mode(self.agent, "s")


@pytest.mark.parametrize("write", [WRITE, '<tool_call>{"name": "write", "arguments": {}}</tool_call>'])
async def test_plan_mode_runs_only_reading_and_todo_tools(write):
    desk = Desk(write, [READ, ToolCall("todo", {"add": ["write"]})], "The plan.")
    assert (await desk.run(mode="plan")).text == "The plan."
    assert desk.ran == ["read"]
    assert "cannot run in plan mode" in desk.model.requests[1].messages[-1].results[0].content
    assert len(await desk.harness.todos(desk.agent, "s")) == 1


async def test_plan_mode_stops_a_tool_that_the_caller_runs_and_one_that_is_only_named_todo():
    own = [ToolSpec("remote"), tool(lambda: desk.ran.append("todo"), name="todo")]
    desk = Desk([ToolCall("remote"), ToolCall("todo")], "The plan.", tools=own, harness=Harness(todo=False))
    assert ((await desk.run(mode="plan")).status, desk.ran) == (Status.ANSWERED, [])


@pytest.mark.parametrize("batch", [[switch("plan"), WRITE], [WRITE, switch("plan")]])
async def test_a_batch_that_switches_to_plan_does_not_write(batch):
    desk = Desk(batch, "The plan.")
    await desk.run()
    assert (desk.ran, await desk.mode()) == ([], "plan")


async def test_a_batch_cannot_enter_plan_and_leave_it_unasked():
    assert (await Desk([switch("plan"), switch("execute")]).run()).status == Status.NEEDS_APPROVAL


async def test_a_call_approved_before_the_mode_changed_does_not_run():
    desk = Desk(WRITE, "The plan.", approval=True)
    paused = await desk.run()
    await desk.run(None, mode="plan", decisions=[paused.approvals[0].approve()])
    assert desk.ran == []


async def test_a_mode_set_in_the_middle_of_a_batch_binds_its_next_call():
    async def meanwhile(context: ToolContext):
        await Harness().set_mode(context, context.session, "plan")

    desk = Desk([ToolCall("meanwhile"), WRITE], "The plan.", tools=[meanwhile])
    await desk.run()
    assert desk.ran == []


async def test_leaving_plan_needs_approval_each_time_whatever_the_rules():
    harness = Harness(approval=Approval(approve=[lambda call: True]))
    desk = Desk(switch("execute"), WRITE, "Done.", switch("execute"), "Still planning.", harness=harness)
    paused = await desk.run(mode="plan")
    assert (paused.status, await desk.mode()) == (Status.NEEDS_APPROVAL, "plan")
    await desk.run(None, decisions=[paused.approvals[0].approve(always="tool")])
    assert (desk.ran, await desk.mode(), await harness.rules(desk.agent, "s")) == (["write"], "execute", [])
    paused = await desk.run("Again", mode="plan")
    await desk.run(None, decisions=[paused.approvals[0].deny()])
    assert await desk.mode() == "plan"


async def test_the_mode_reads_back_at_once_and_the_model_is_told_once():
    desk = Desk("One.", READ, "Two.", "Three.")
    assert await desk.mode() == "execute"
    await desk.run()
    await desk.harness.set_mode(desk.agent, "s", "plan")
    assert await desk.mode() == "plan"
    await desk.run("More")
    await desk.run("More", mode="plan")
    told = [sum("mode is now" in message.text for message in r.messages) for r in desk.model.requests]
    assert told == [0, 1, 1, 1]
    assert len({(request.instructions, repr(request.tools)) for request in desk.model.requests}) == 1


async def test_the_users_own_modes():
    modes = Modes(
        Mode("build"), Mode("review", "Only comment.", read_only=True, allow=["write"]), default="review"
    )
    desk = Desk(WRITE, switch("build"), harness=Harness(modes=modes))
    assert ((await desk.run()).status, desk.ran) == (Status.NEEDS_APPROVAL, ["write"])
    assert desk.model.requests[0].messages[-1].text == "The mode is now review. Only comment."
    with pytest.raises(ConfigurationError, match="The modes are: build, review"):
        await desk.run(mode="plan")


async def test_a_stored_mode_that_this_harness_does_not_know_cannot_write():
    desk = Desk(WRITE, "No.", harness=Harness(modes=Modes(Mode("build"))))
    await Modes().set_mode(desk.agent, "s", "plan")
    await desk.run()
    assert desk.ran == []
