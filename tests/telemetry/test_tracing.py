import asyncio
import json
import logging
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics
from opentelemetry.trace import SpanKind, StatusCode

from surefoot import Agent, Message, ToolCall, tool
from surefoot.core import AuthenticationError, ConfigurationError, Image, ModelWrapper, TextDelta
from surefoot.models import Anthropic, OpenAIChat
from surefoot.policies import Fallback, Retry, Timeout, TokenBudget, TokenBudgetPolicy, wrap
from surefoot.telemetry import Tracing
from surefoot.testing import ScriptedModel
from tests.models.providers import claude
from tests.support.server import Chat, call, error

TOKENS = gen_ai_metrics.GEN_AI_CLIENT_TOKEN_USAGE
DURATION = gen_ai_metrics.GEN_AI_CLIENT_OPERATION_DURATION


class Telemetry:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.span = self.tracers.get_tracer("test").start_as_current_span

    def agent(self, model, tools=(), **options):
        tracing = Tracing(tracer_provider=self.tracers, meter_provider=self.meters, **options)
        return Agent(model, tools=tools, extensions=[tracing], name="clerk", instructions="Be secret.")

    def spans(self, prefix=""):
        found = [span for span in self.exporter.get_finished_spans() if span.name.startswith(prefix)]
        return sorted(found, key=lambda span: span.start_time)

    def tree(self, parent=None):
        children = [s for s in self.spans() if (s.parent and s.parent.span_id) == parent]
        return [(span.name, *self.tree(span.context.span_id)) for span in children]

    def points(self, name):
        scopes = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [p for scope in scopes for m in scope.metrics if m.name == name for p in m.data.data_points]

    def counts(self, name, key):
        return {point.attributes[key]: point.value for point in self.points(name)}


@pytest.fixture
def otel(caplog):
    yield Telemetry()
    # The SDK only logs a failure to detach a context, or an attribute that it dropped.
    warnings = [record for record in caplog.get_records("call") if record.levelno >= logging.WARNING]
    assert not [record for record in warnings if not record.name.startswith("surefoot")]


def client(server, name="test"):
    return OpenAIChat(name, base_url=server.url, api_key="key")


def read_file(path: str) -> str:
    """Read a file."""
    if path == "missing":
        raise FileNotFoundError("secret path")
    return "secret text"


async def streamed(agent):
    async with agent.stream("Go") as run:
        return [event async for event in run][-1]


@pytest.mark.parametrize("way", ["run", "run_sync", "stream"])
def test_the_span_tree_of_a_run(otel, serve, way):
    both = asyncio.Barrier(2)

    @tool(read_only=True)
    async def look(place: str) -> str:
        """Look somewhere."""
        await both.wait()
        with otel.span("inside"):
            return place

    def note() -> str:
        """Take a note."""
        with otel.span("in a thread"):
            return "noted"

    class Instrumented(ModelWrapper):
        async def stream(self, request):
            with otel.span("http"):
                async for event in self.model.stream(request):
                    yield event

    server = serve(Chat(calls=[("look", {"place": "a"}), ("look", {"place": "b"}), ("note", {})]), "Done.")
    agent = otel.agent(wrap(client(server), Timeout(), Instrumented), [look, note])
    with otel.span("app"):
        if way == "run_sync":
            agent.run_sync("Go")
        else:
            asyncio.run(agent.run("Go") if way == "run" else streamed(agent))
    chat, looking = ("chat test", ("http",)), ("execute_tool look", ("inside",))
    noting = ("execute_tool note", ("in a thread",))
    assert otel.tree() == [("app", ("invoke_agent clerk", chat, looking, looking, noting, chat))]


async def test_attributes_and_metrics_follow_the_conventions(otel, serve):
    server = serve(error(503, "Busy"), "I'll read the file now.", call("read_file", path="a"), "Done.")
    agent = otel.agent(wrap(client(server), Retry(initial_backoff=0)), [read_file], capture_content=True)
    await agent.run("Go", session="s", settings={"temperature": 0.5, "stop": ["END"]})
    run, chat, _, execute, _ = otel.spans()
    assert [span.kind for span in (run, chat, execute)] == [
        SpanKind.INTERNAL,
        SpanKind.CLIENT,
        SpanKind.INTERNAL,
    ]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "test",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.model": "test",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.conversation.id": "s",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
    }
    assert {key: chat.attributes[key] for key in expected} == expected
    assert (run.attributes["gen_ai.agent.name"], run.attributes["gen_ai.usage.input_tokens"]) == ("clerk", 30)
    used = {key for span in otel.spans() for key in span.attributes if not key.startswith("surefoot.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert {p.attributes["gen_ai.token.type"]: p.sum for p in otel.points(TOKENS)} == {
        "input": 30,
        "output": 15,
    }
    assert [point.count for point in otel.points(DURATION)] == [3]
    assert otel.counts("surefoot.interventions", "surefoot.intervention.kind") == {"retry": 1, "nudge": 1}
    assert otel.counts("surefoot.runs", "surefoot.run.status") == {"answered": 1}


@pytest.mark.parametrize("capture", [False, True])
async def test_content_is_opt_in(otel, capture):
    calls = [ToolCall("read_file", {"path": path}) for path in ("secret", "missing")]
    model = ScriptedModel(calls, "A secret answer.", AuthenticationError("secret"))
    agent = otel.agent(model, [read_file], capture_content=capture)
    await agent.run(Message.user("A secret question", Image(url="https://example.com/a?signature=1")))
    with pytest.raises(AuthenticationError):
        await agent.run("Again")
    assert all(("secret" in span.to_json()) == capture for span in otel.spans())
    assert not any("signature" in span.to_json() for span in otel.spans())
    if capture:
        messages = json.loads(otel.spans("chat")[1].attributes["gen_ai.input.messages"])
        types = [message["parts"][0]["type"] for message in messages]
        assert types == ["text", "tool_call", "tool_call_response"]


async def test_failures_carry_their_type(otel, serve):
    server = serve(call("read_file", path="a"), call("read_file", path="missing"), error(401, "Wrong key"))
    agent = otel.agent(client(server), [read_file])
    await agent.run("Go")
    failed = [
        (s.name, s.attributes["error.type"]) for s in otel.spans() if s.status.status_code is StatusCode.ERROR
    ]
    assert failed == [
        ("invoke_agent clerk", "AuthenticationError"),
        ("execute_tool read_file", "FileNotFoundError"),
        ("chat test", "AuthenticationError"),
    ]
    with pytest.raises(AuthenticationError):
        await agent.run("Go")
    assert otel.counts("surefoot.runs", "surefoot.run.status") == {"partial": 1, "error": 1}
    assert {p.attributes.get("error.type") for p in otel.points(DURATION)} == {None, "AuthenticationError"}


async def test_model_spans_can_be_turned_off_alone(otel, serve):
    await otel.agent(client(serve(call("read_file", path="a"), "Done.")), [read_file], model_spans=False).run(
        "Go"
    )
    assert otel.tree() == [("invoke_agent clerk", ("execute_tool read_file",))]
    assert len(otel.points(TOKENS)) == 2


async def test_estimates_are_never_reported_as_usage(otel):
    await otel.agent(wrap(ScriptedModel("Done."), TokenBudgetPolicy(TokenBudget(999)))).run("Go")
    assert len(otel.spans()) == 2 and not any("usage" in key for s in otel.spans() for key in s.attributes)
    assert not otel.points(TOKENS)


async def test_a_run_in_steps_counts_everything_once(otel, serve):
    agent = otel.agent(
        client(serve("I'll read the file now.", call("read_file", path="a"), "Done.")), [read_file]
    )
    while await agent.step("Go", session="s") is None:
        pass
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in otel.spans("invoke")] == [10] * 3
    assert otel.counts("surefoot.interventions", "surefoot.intervention.kind") == {"nudge": 1}
    assert otel.counts("surefoot.runs", "surefoot.run.status") == {"answered": 1}


async def test_tokens_go_to_the_fallback_that_spent_them(otel, serve):
    model = wrap(client(serve(error(500, "Down"))), Fallback(client(serve("Done."), "spare")))
    await otel.agent(model).run("Go")
    assert {point.attributes["gen_ai.request.model"] for point in otel.points(TOKENS)} == {"spare"}


async def test_leaving_a_stream_early_ends_its_spans(otel):
    class Stalling(ScriptedModel):
        async def stream(self, request):
            yield TextDelta("Some words ")
            await asyncio.Event().wait()

    async with otel.agent(Stalling()).stream("Go") as run:
        async for event in run:
            if isinstance(event, TextDelta):
                break
    assert otel.tree() == [("invoke_agent clerk", ("chat scripted",))]
    assert otel.counts("surefoot.runs", "surefoot.run.status") == {"cancelled": 1}


def test_nothing_is_imported_until_an_sdk_is_set_up_even_after_the_agent():
    script = """
import sys
from surefoot import Agent
from surefoot.telemetry import Tracing
from surefoot.testing import ScriptedModel
agent = Agent(ScriptedModel("Done.", repeat_last=True), extensions=[Tracing()])
agent.run_sync("Go")
assert "opentelemetry" not in sys.modules
from opentelemetry import metrics, trace
agent.run_sync("Go")
assert "surefoot.telemetry.recorder" not in sys.modules
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
agent.run_sync("Go")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == "" and done.stdout.count('"name": "invoke_agent agent"') == 1


@pytest.mark.parametrize("options", [{"capture_content": "false"}, {"tracer_provider": "otlp"}])
def test_bad_options_fail_at_construction(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Tracing(**options)


async def test_todays_names_stand_beside_the_former_ones(otel, serve):
    usage = {"input_tokens": 5, "output_tokens": 9, "cache_creation_input_tokens": 20}
    server = serve(claude({"type": "text", "text": "Done."}, usage=usage), error(401, "No."))
    agent = otel.agent(Anthropic("claude-opus-4-6", base_url=server.root))
    await agent.run("Go", settings={"reasoning_effort": "low"})
    with pytest.raises(AuthenticationError):
        await agent.run("Go")
    chat = otel.spans("chat")[0].attributes
    assert (
        chat["gen_ai.usage.cache_write.input_tokens"]
        == chat["gen_ai.usage.cache_creation.input_tokens"]
        == 20
    )
    assert chat["gen_ai.request.reasoning.level"] == "low"
    written = otel.counts("gen_ai.client.inference.usage.cache_write.input_tokens", "gen_ai.token.modality")
    assert written == {"unknown": 20}
    sizes = otel.points("gen_ai.client.inference.operation.input_tokens")
    assert {p.attributes.get("error.type"): p.sum for p in sizes} == {None: 25, "AuthenticationError": 0}
    for name in (DURATION, "gen_ai.client.inference.duration", "gen_ai.invoke_agent.duration"):
        assert sum(point.count for point in otel.points(name)) == 2


async def test_spans_have_a_cost_where_it_is_known(otel, serve):
    def ping() -> str:
        """Ping."""
        return "Pong"

    server, profile = serve(call("ping"), "Done."), {"price": {"input": 1000, "output": 2000}}
    await otel.agent(OpenAIChat("m", base_url=server.url, api_key="", profile=profile), [ping]).run("Hi")
    await otel.agent(OpenAIChat("m", base_url=server.url, api_key="")).run("Hi")
    assert [span.attributes.get("surefoot.cost") for span in otel.spans("chat")] == [0.02, 0.02, None]
    assert [span.attributes.get("surefoot.cost") for span in otel.spans("invoke")] == [0.04, None]
