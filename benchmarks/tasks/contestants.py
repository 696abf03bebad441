"""Each library, set up as its docs advise. A contestant returns its status and its answer.

The meter sets the temperature and the token cap, and keeps the time, so the clients' own timeouts are long.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from surefoot.core.model import Profile
from surefoot.evaluation.attempt import solve
from surefoot.evaluation.mocks import ToolError
from surefoot.models import OpenAIChat
from surefoot.policies import Timeout

MODEL = "smollm2"
CONTEXT = 8192
PATIENCE = 86_400


def surefoot(attempt, url, limits, *, native_tools, hardening=True):
    profile = None if native_tools else Profile(native_tools=False)
    model = OpenAIChat(MODEL, base_url=url, api_key="", streaming=False, profile=profile)
    patient = Timeout(first_event=PATIENCE, idle=PATIENCE, total=PATIENCE)
    return asyncio.run(solve(attempt, model, limits, hardening=hardening, policies=[patient]))


def forge(attempt, url, limits):
    """WorkflowRunner with native calls and required steps. It ends by `respond`, as forge advises."""
    import forge as fg
    from forge.errors import ToolResolutionError
    from forge.tools.respond import respond_tool

    tools = {
        name: fg.ToolDef(
            spec=fg.ToolSpec.from_json_schema(name, spec.description, spec.parameters),
            callable=_raising(attempt.functions[name], ToolResolutionError, ToolResolutionError),
        )
        for name, spec in attempt.specs.items()
    }
    workflow = fg.Workflow(
        name="task",
        description="Answer the user.",
        tools=tools | {"respond": respond_tool()},
        required_steps=list(attempt.task.calls),
        terminal_tool="respond",
        system_prompt_template="{instructions} Give your answer by calling the respond tool.",
    )

    async def run():
        client = fg.LlamafileClient(gguf_path=MODEL, base_url=url, mode="native", timeout=PATIENCE)
        context = fg.ContextManager(strategy=fg.TieredCompact(keep_recent=2), budget_tokens=CONTEXT)
        runner = fg.WorkflowRunner(client=client, context_manager=context, max_iterations=limits.max_steps)
        try:
            return await runner.run(workflow, attempt.task.prompt, {"instructions": attempt.instructions})
        finally:
            await client.aclose()

    return "answered", str(asyncio.run(run()))


def smolagents(attempt, url, limits, *, agent):
    """CodeAgent runs the model's code in smolagents' restricted interpreter, with no added imports."""
    import smolagents as sa

    def tool(spec):
        class Declared(sa.Tool):
            name, description, output_type = spec.name, spec.description, "object"
            skip_forward_signature_validation = True
            inputs = {  # noqa: RUF012
                name: {"description": "", **schema}
                | ({} if name in spec.parameters["required"] else {"nullable": True})
                for name, schema in spec.parameters["properties"].items()
            }
            forward = staticmethod(attempt.functions[spec.name])

        return Declared()

    model = sa.OpenAIModel(MODEL, api_base=url, api_key="none", client_kwargs={"timeout": PATIENCE})
    runner = getattr(sa, agent)(
        tools=[tool(spec) for spec in attempt.specs.values()],
        model=model,
        instructions=attempt.instructions,
        max_steps=max(1, limits.max_steps - 1),  # After its last step it makes one more call, for an answer.
        verbosity_level=sa.LogLevel.OFF,
    )
    return "answered", str(runner.run(attempt.task.prompt))


def pydantic_ai(attempt, url, limits):
    """Native calls. A passing fault is a ModelRetry and a lasting one a ToolFailed."""
    import pydantic_ai as pai
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    tools = [
        pai.Tool.from_schema(
            _raising(attempt.functions[name], ToolFailed, pai.ModelRetry),
            name=name,
            description=spec.description,
            json_schema=spec.parameters,
            sequential=True,
        )
        for name, spec in attempt.specs.items()
    ]
    agent = pai.Agent(
        OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="none")),
        instructions=attempt.instructions,
        tools=tools,
        retries=limits.max_steps,  # The default of 1 would end a run before the step limit does.
        model_settings={"timeout": PATIENCE},
    )

    async def run():
        async with agent:
            steps = pai.UsageLimits(request_limit=limits.max_steps)
            return await agent.run(attempt.task.prompt, usage_limits=steps)

    return "answered", asyncio.run(run()).output


def _raising(function, final, passing):
    """The tool, failing with the exceptions that a library asks its tools to raise."""

    def call(**arguments):
        try:
            return function(**arguments)
        except ToolError as error:
            raise (final if error.is_final else passing)(str(error)) from error

    return call


@dataclass(frozen=True)
class Contestant:
    package: str
    run: Callable
    needs_native_tools: bool = False


CONTESTANTS = {
    "surefoot": Contestant("surefoot", partial(surefoot, native_tools=True)),
    "surefoot-prompted": Contestant("surefoot", partial(surefoot, native_tools=False)),
    "plain": Contestant("surefoot", partial(surefoot, native_tools=False, hardening=False)),
    "forge": Contestant("forge-guardrails", forge, needs_native_tools=True),
    "pydantic-ai": Contestant("pydantic-ai-slim", pydantic_ai, needs_native_tools=True),
    "smolagents-tools": Contestant(
        "smolagents", partial(smolagents, agent="ToolCallingAgent"), needs_native_tools=True
    ),
    "smolagents-code": Contestant("smolagents", partial(smolagents, agent="CodeAgent")),
}
