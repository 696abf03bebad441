from forge import ContextManager, NoCompact, OpenAICompatClient, ToolDef, ToolSpec, Workflow, WorkflowRunner
from forge.tools import respond_tool
from pydantic import BaseModel

from benchmarks.cost.work import PROMPT, Run, Setup


class Parameters(BaseModel):
    path: str


def runner(setup: Setup) -> Run:
    spec = ToolSpec(name="read_file", description="Read a text file.", parameters=Parameters)
    workflow = Workflow(
        name="read",
        description="Read files.",
        tools={"read_file": ToolDef(spec=spec, callable=setup.tool), "respond": respond_tool()},
        required_steps=[],
        terminal_tool="respond",
        system_prompt_template="Use the tools.",
    )
    client = OpenAICompatClient(model=setup.model, base_url=setup.url)

    async def on_chunk(chunk: object) -> None:
        pass

    async def run() -> str:
        context = ContextManager(strategy=NoCompact(), budget_tokens=10**7)
        options = {"max_iterations": setup.steps + 10, "stream": setup.stream, "on_chunk": on_chunk}
        return await WorkflowRunner(client, context, **options).run(workflow, PROMPT)

    return run
