"""Each library, set up as its docs advise. A contestant returns its status and its answer.

The meter sets the temperature and the token cap, and keeps the time, so the clients' own timeouts are long.
"""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from surefoot.core.model import Profile
from surefoot.evaluation.attempt import solve
from surefoot.evaluation.mocks import ToolError, fits, places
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
            callable=_raising(_function(attempt, name), ToolResolutionError, ToolResolutionError),
        )
        for name, spec in attempt.specs.items()
    }
    history = []

    async def reply(prompt):
        workflow = fg.Workflow(
            name="task",
            description="Answer the user.",
            tools=tools | {"respond": respond_tool()},
            required_steps=required_steps(attempt),
            terminal_tool="respond",
            system_prompt_template="{instructions} Give your answer by calling the respond tool.",
        )
        client = fg.LlamafileClient(gguf_path=MODEL, base_url=url, mode="native", timeout=PATIENCE)
        context = fg.ContextManager(strategy=fg.TieredCompact(keep_recent=2), budget_tokens=CONTEXT)
        runner = fg.WorkflowRunner(
            client=client, context_manager=context, max_iterations=limits.max_steps, on_message=history.append
        )
        if history:
            history.append(fg.Message(fg.MessageRole.USER, prompt, fg.MessageMeta(fg.MessageType.USER_INPUT)))
        try:
            variables = {"instructions": attempt.instructions}
            return await runner.run(workflow, prompt, variables, initial_messages=history or None)
        finally:
            await client.aclose()

    return _converse(attempt, lambda prompt: asyncio.run(reply(prompt)))


def required_steps(attempt):
    """The tools without which the turn's checks cannot pass, as the author of a workflow would know them."""
    turn = attempt.turn
    changes = {key for key, value in turn.end_state.items() if not fits(attempt.state, {key: value})}
    known = json.dumps([turn.prompt, *(call.result for call in attempt.calls)], ensure_ascii=False)
    steps = list(turn.calls)
    for fact in (fact for fact in turn.expect if not places(known, fact)):
        sources = [
            name
            for name, tool in attempt.declared.items()
            if places(json.dumps([reply.result for reply in tool.replies], ensure_ascii=False), fact)
        ]
        steps += sources if len(sources) == 1 else []
    for key in changes:
        setters = [
            name
            for name, tool in attempt.declared.items()
            if any(key in reply.set or key in reply.add for reply in tool.replies)
        ]
        steps += setters if len(setters) == 1 else []
    return [name for name in attempt.declared if name in steps]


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
            forward = staticmethod(_function(attempt, spec.name))

        return Declared()

    model = sa.OpenAIModel(MODEL, api_base=url, api_key="none", client_kwargs={"timeout": PATIENCE})
    runner = getattr(sa, agent)(
        tools=[tool(spec) for spec in attempt.specs.values()],
        model=model,
        instructions=attempt.instructions,
        max_steps=max(1, limits.max_steps - 1),  # After its last step it makes one more call, for an answer.
        verbosity_level=sa.LogLevel.OFF,
    )
    return _converse(attempt, lambda prompt: runner.run(prompt, reset=False))


def pydantic_ai(attempt, url, limits):
    """Native calls. A passing fault is a ModelRetry and a lasting one a ToolFailed."""
    import pydantic_ai as pai
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    tools = [
        pai.Tool.from_schema(
            _raising(_function(attempt, name), ToolFailed, pai.ModelRetry),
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

    history = []

    def reply(prompt):
        steps = pai.UsageLimits(request_limit=limits.max_steps)
        result = agent.run_sync(prompt, message_history=history, usage_limits=steps)
        history.extend(result.new_messages())
        return result.output

    return _converse(attempt, reply)


def _converse(attempt, reply):
    while True:
        answer = str(reply(attempt.turn.prompt))
        if not attempt.next_turn("answered", answer):
            return "answered", answer


def _function(attempt, name):
    """A tool that needs approval asks for it itself, so no peer fails for want of that feature."""

    def call(*ordered, **named):
        if attempt.declared[name].approval:
            attempt.asked_approval = True
            if not attempt.turn.approve:
                raise ToolError("The user denied this call, so it did not run.")
        return attempt.functions[name](*ordered, **named)

    return call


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
