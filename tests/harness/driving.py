"""Drives an extension's tools through a real agent."""

from surefoot import Agent, ToolCall
from surefoot.testing import ScriptedModel


def call(tool, /, **arguments):
    return ToolCall(name=tool, arguments=arguments)


class Driver:
    """Each `do` is one turn in which the model makes one call, which is approved if it has to be."""

    def __init__(self, *extensions, session="one", store=None, profile=None):
        self.session, self.approvals, self._replies = session, [], []
        self.model = ScriptedModel(self._reply, repeat_last=True, profile=profile)
        self.agent = Agent(self.model, extensions=extensions, store=store, control=False, max_steps=200)

    def _reply(self, request):
        return self._replies.pop(0) if self._replies else "Done."

    @property
    def request(self):
        return self.model.requests[-1]

    async def run(self, *replies):
        self._replies = list(replies)
        return await self.agent.run("Go.", session=self.session)

    async def do(self, tool, /, **arguments):
        self.approvals = (await self.run(call(tool, **arguments))).approvals
        if self.approvals:
            await self.agent.run(session=self.session, decisions=[a.approve() for a in self.approvals])
        history = await self.agent.history(self.session)
        return [result for message in history for result in message.results][-1].content
