"""Bedrock and Vertex, against loopback servers that check requests with the makers' own libraries."""

import base64
import json
import os
import socket
import struct
import subprocess
import sys
import zlib
from functools import cache
from urllib.parse import parse_qs, unquote

import botocore.session
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer
from botocore.validate import validate_parameters
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from surefoot import Agent
from surefoot.cli.credentials import choose_model
from surefoot.core import Document, Image, errors
from surefoot.core.messages import Message
from surefoot.core.model import Settings, Usage
from surefoot.models import Bedrock, Vertex, resolve_model
from tests.models.providers import HELLO, OK, READ, ask, exchange
from tests.support.server import Chat, Raw, _Handler, call

CLAUDE, NOVA = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us.amazon.nova-2-lite-v1:0"
AWS = Credentials("AKIDEXAMPLE", "dummy-secret", "dummy-session-token")


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch, tmp_path):
    """Dummy credentials only: none of the user's, no metadata server, and no host but loopback."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "GCLOUD_", "CLOUD_ML_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "NO_PROXY": "*",
        "no_proxy": "*",
        "AWS_REGION": "eu-west-1",
        "AWS_ACCESS_KEY_ID": AWS.access_key,
        "AWS_SECRET_ACCESS_KEY": AWS.secret_key,
        "AWS_SESSION_TOKEN": AWS.token,
        "ANTHROPIC_API_KEY": "for-anthropic",
        "OPENAI_API_KEY": "for-openai",
        "GEMINI_API_KEY": "for-gemini",
    }.items():
        monkeypatch.setenv(name, value)
    resolve = socket.getaddrinfo

    def loopback_only(host, *rest, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), host
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


def read_file(path: str) -> str:
    """Read a file."""
    return "port = 8443"


# ---- Bedrock ----


@cache
def service():
    return botocore.session.Session().get_service_model("bedrock-runtime")


def frame(kind, value, sort="event"):
    names = {":message-type": sort, f":{sort}-type": kind}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(text)) + text.encode()
        for name, text in names.items()
    )
    payload = json.dumps(value).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    start = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    whole, oracle = start + struct.pack(">I", zlib.crc32(start)), EventStreamBuffer()
    oracle.add_data(whole)
    assert [(read.headers, read.payload) for read in oracle] == [(names, payload)]
    stream = service().shape_for("ResponseStream" if kind == "chunk" else "ConverseStreamOutput")
    validate_parameters(value, stream.members[kind])
    return whole


def frames(*whole):
    """Cut without regard to where a frame ends."""
    data = b"".join(whole)
    pieces = [data[start : start + 37] for start in range(0, len(data), 37)]
    return Raw(pieces, headers={"content-type": "application/vnd.amazon.eventstream"})


def invoked(start, delta, reason):
    events = [
        {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 7}}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 3}},
        {"type": "message_stop"},
    ]
    return frames(
        *(frame("chunk", {"bytes": base64.b64encode(json.dumps(e).encode()).decode()}) for e in events)
    )


def piece(index, **delta):
    return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": delta})


def conversed(*pieces, reason="end_turn"):
    usage = {"inputTokens": 7, "outputTokens": 3, "totalTokens": 15, "cacheReadInputTokens": 5}
    return frames(
        frame("messageStart", {"role": "assistant"}),
        *pieces,
        frame("messageStop", {"stopReason": reason}),
        frame("metadata", {"usage": usage, "metrics": {"latencyMs": 1}}),
    )


def whole(*content, reason="end_turn"):
    return Raw({"output": {"message": {"role": "assistant", "content": content}}, "stopReason": reason})


def invalid(message, status=400):
    return Raw({"message": message}, status)


class BedrockHandler(_Handler):
    """Signs what arrived again, and holds the body to the service's model."""

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["authorization"] not in ("Bearer bedrock-key", self.signature(raw)):
            return self._send(invalid(f"Bad signature: {self.headers['x-amz-security-token']}", 403))
        _, _, model, action = self.path.split("/")
        body = json.loads(raw)
        if action.startswith("converse"):
            shape = service().shape_for("ConverseStreamRequest")
            validate_parameters(body | {"modelId": unquote(model)}, shape)
            roles = [message["role"] for message in body["messages"]]
            assert roles == (["user", "assistant"] * len(roles))[: len(roles)]
            assert "toolConfig" in body or b'"toolUse"' not in raw
        else:
            assert body["anthropic_version"] == "bedrock-2023-05-31"
            assert not body.keys() & {"model", "stream"} and b"eager_input_streaming" not in raw
        assert "for-anthropic" not in str(self.headers)
        self.server.requests.append(body)
        self.server.paths.append(self.path)
        reply = self.server.script[min(len(self.server.paths), len(self.server.script)) - 1]
        self._send(reply(body) if callable(reply) else reply)

    def signature(self, raw):
        names = ("host", "x-amz-date", "x-amz-security-token")
        if not all(name in self.headers for name in names):
            return "unsigned"
        request = AWSRequest("POST", self.server.root + self.path, {n: self.headers[n] for n in names}, raw)
        request.context["timestamp"] = self.headers["x-amz-date"]
        signer = SigV4Auth(AWS, service().signing_name, "eu-west-1")
        digest = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        scope, signed = signer.scope(request), ";".join(names)
        return f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders={signed}, Signature={digest}"


@pytest.fixture
def bedrock(serve):
    def start(name, *script, **options):
        server = serve(*script)
        server.RequestHandlerClass = BedrockHandler
        return Bedrock(name, base_url=server.root, **options), server

    return start


async def test_claude_on_bedrock_finishes_a_tool_task(bedrock, monkeypatch):
    use = {"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": {}}
    _, server = bedrock(
        CLAUDE,
        invoked(use, {"partial_json": '{"path": "a"}'}, "tool_use"),
        invoked({"type": "text", "text": ""}, {"text": "8443"}, "end_turn"),
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.root)
    agent = Agent(f"bedrock:{CLAUDE}", tools=[read_file])
    result = await agent.run("Which port?")
    assert (result.text, result.usage.total_tokens, list(result.interventions)) == ("8443", 20, [])
    assert server.paths[0] == f"/model/{CLAUDE.replace(':', '%3A')}/invoke-with-response-stream"
    assert server.requests[1]["anthropic_beta"] == ["fine-grained-tool-streaming-2025-05-14"]
    assert server.requests[1]["messages"][-1]["content"][0]["content"] == "port = 8443"
    assert not agent.model.profile.hosted_search


async def test_betas_go_in_bedrocks_body_and_an_api_key_replaces_the_signature(bedrock, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    model, server = bedrock(CLAUDE, OK["anthropic"], streaming=False, headers={"anthropic-beta": "a, b"})
    assert (await ask(model)).text == "ok"
    assert server.paths[0].endswith("/invoke") and server.requests[0]["anthropic_beta"] == ["a", "b"]


async def test_other_models_converse(bedrock):
    opening = {"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "t1", "name": "read_file"}}}
    first = conversed(
        piece(0, reasoningContent={"text": "Read it."}),
        piece(0, reasoningContent={"signature": "c2ln"}),
        *(piece(1, text=text) for text in ("One ", "moment.")),
        frame("contentBlockStart", opening),
        *(piece(2, toolUse={"input": text}) for text in ('{"path"', ': "a"}')),
        reason="tool_use",
    )
    model, server = bedrock(NOVA, first, conversed(piece(0, text="8443")))
    settings = Settings(
        temperature=0.2, top_p=0.9, reasoning_effort="xhigh", extra={"serviceTier": {"type": "flex"}}
    )
    result = await Agent(model, tools=[read_file], instructions="Be brief.", settings=settings).run("Port?")
    assert result.text == "8443"
    assert (result.usage.input_tokens, result.usage.cached_tokens, result.usage.output_tokens) == (24, 10, 6)
    body = server.requests[1]
    assert body["messages"][1]["content"] == [
        {"reasoningContent": {"reasoningText": {"text": "Read it.", "signature": "c2ln"}}},
        {"text": "One moment."},
        {"toolUse": {"toolUseId": "t1", "name": "read_file", "input": {"path": "a"}}},
    ]
    assert body["messages"][2]["content"][0]["toolResult"]["content"] == [{"text": "port = 8443"}]
    assert (body["inferenceConfig"], body["serviceTier"]) == (
        {"temperature": 0.2, "topP": 0.9},
        {"type": "flex"},
    )
    assert body["additionalModelRequestFields"]["reasoningConfig"]["maxReasoningEffort"] == "high"


async def test_converse_takes_an_arn_attachments_and_old_calls_without_tools(bedrock):
    arn = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"
    model, server = bedrock(arn, whole({"text": "ok"}, reason="guardrail_intervened"), streaming=False)
    report = Document(data=b"%PDF-1.7", name="Q3 report.pdf")
    prompt = Message.user("See", Image(data=b"\x89PNG", media_type="image/png"), report, report)
    response = await ask(model, prompt, *exchange("a"), HELLO)
    assert (response.text, response.finish_reason) == ("ok", "filtered")
    _, image, *documents = server.requests[0]["messages"][0]["content"]
    assert image["image"]["format"] == "png"
    assert [block["document"]["name"] for block in documents] == ["Q3 report pdf (1)", "Q3 report pdf (2)"]


async def test_a_converse_models_limits_are_learnt_once(bedrock):
    def llama(body):
        kinds = [{kind for block in message["content"] for kind in block} for message in body["messages"]]
        if server.paths[-1].endswith("stream"):
            return invalid("This model doesn't support tool use in streaming mode.")
        if "toolChoice" in body["toolConfig"]:
            return invalid("This model doesn't support the toolConfig.toolChoice.any field.")
        if {"toolResult", "text"} in kinds:
            return invalid("Conversation blocks and tool result blocks cannot be provided in the same turn.")
        if "system" in body:
            return invalid("This model doesn't support system messages.")
        use = {"toolUseId": "t2", "name": "read_file", "input": {"path": "b"}}
        return whole({"toolUse": use}, reason="tool_use")

    model, server = bedrock("us.meta.llama4-scout-17b-instruct-v1:0", llama)
    options = {"tools": [READ], "instructions": "Be brief.", "settings": Settings(tool_choice="required")}
    for count in (5, 6):
        response = await ask(model, HELLO, *exchange("a"), HELLO, **options)
        assert (response.calls[0].arguments, len(server.requests)) == ({"path": "b"}, count)


async def test_a_converse_model_without_tools_is_prompted_for_calls(bedrock):
    written = '<tool_call>{"name": "read_file", "arguments": {"path": "a"}}</tool_call>'
    replies = [conversed(piece(0, text=text)) for text in (written, "8443")]
    model, server = bedrock("us.deepseek.r1-v1:0", invalid("This model doesn't support tool use."), *replies)
    assert (await Agent(model, tools=[read_file]).run("Port?")).text == "8443"
    assert "port = 8443" in json.dumps(server.requests[2]) and "toolConfig" not in server.requests[2]


async def test_bedrocks_failures_have_their_kinds(bedrock):
    text = piece(0, text="The")
    for reply, kind in (
        (
            frames(text, frame("throttlingException", {"message": "Too many tokens."}, "exception")),
            errors.ProviderRateLimitError,
        ),
        (
            frames(text, frame("modelStreamErrorException", {"message": "Oops"}, "exception")),
            errors.ServerError,
        ),
        (invalid("Input is too long for requested model."), errors.ContextLengthError),
        (frames(text, text[:-9]), errors.ModelConnectionError),
        (
            frames(text.replace(b"The", b"Thy"), frame("messageStop", {"stopReason": "end_turn"})),
            errors.ModelConnectionError,
        ),
    ):
        with pytest.raises(kind):
            await ask(bedrock(NOVA, reply)[0])


async def test_bad_aws_settings_say_what_to_do_and_hide_the_token(bedrock, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(errors.AuthenticationError, match=r"Bad signature: \*\*\*.*AWS credentials"):
        await ask(bedrock(NOVA)[0])
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(errors.AuthenticationError, match="No AWS credentials"):
        await ask(bedrock(NOVA)[0])
    with pytest.raises(errors.AuthenticationError, match="nobody"):
        await ask(bedrock(NOVA, aws_profile="nobody")[0])
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(errors.ConfigurationError, match="AWS_REGION"):
        Bedrock(NOVA)


async def test_an_aws_profile_gives_region_and_credentials(bedrock, monkeypatch, tmp_path):
    (tmp_path / "AWS_CONFIG_FILE").write_text(
        f"[profile work]\nregion = eu-west-1\naws_access_key_id = {AWS.access_key}\n"
        f"aws_secret_access_key = {AWS.secret_key}\naws_session_token = {AWS.token}\n"
    )
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    response = await ask(bedrock(NOVA, conversed(piece(0, text="ok")), aws_profile="work")[0])
    assert (response.text, response.usage) == ("ok", Usage(input_tokens=12, output_tokens=3, cached_tokens=5))


# ---- Vertex ----


@cache
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


class TokenHandler(_Handler):
    def do_POST(self):
        self.server.requests.append(parse_qs(self.rfile.read(int(self.headers["content-length"])).decode()))
        self._send(self.server.script[len(self.server.requests) - 1])


@pytest.fixture
def service_account(serve, monkeypatch, tmp_path):
    def start(*replies):
        server = serve(*replies)
        server.RequestHandlerClass = TokenHandler
        account = {"type": "service_account", "project_id": "acme", "client_email": "bot@example.org"}
        account |= {"private_key": private_key(), "token_uri": f"{server.root}/token"}
        (tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        return server

    return start


def token(name, seconds=3600):
    return Raw({"access_token": name, "expires_in": seconds})


async def test_claude_on_vertex_renews_its_token_only_when_it_expires(serve, service_account):
    tokens, server = service_account(token("first", 1), token("second")), serve(OK["anthropic"])
    model = resolve_model("vertex:claude-sonnet-4-5@20250929", base_url=server.root)
    assert [(await ask(model)).text for _ in range(3)] == ["ok"] * 3
    assert [sent["authorization"] for sent in server.headers] == ["Bearer first", *["Bearer second"] * 2]
    assert len(tokens.requests) == 2 and "x-api-key" not in server.headers[0]
    assert (
        server.requests[0]["anthropic_version"] == "vertex-2023-10-16" and "model" not in server.requests[0]
    )


@pytest.mark.parametrize("streaming", [True, False])
async def test_vertex_addresses_claude_as_anthropics_sdk_does(serve, streaming):
    from anthropic import AnthropicVertex

    name, server = "claude-haiku-4-5@20251001", serve(OK["anthropic"])
    with AnthropicVertex(region="eu", project_id="acme", access_token="t", base_url=server.url) as sdk:
        sdk.messages.create(model=name, max_tokens=9, messages=[], stream=streaming)
    await ask(
        Vertex(name, project="acme", location="eu", base_url=server.url, api_key="t", streaming=streaming)
    )
    assert server.paths[0] == server.paths[1]
    for location in ("global", "us", "eu", "us-east5"):
        with AnthropicVertex(region=location, access_token="t") as sdk:  # Only built, never called.
            assert f"https://{sdk.base_url.host}>" in repr(Vertex(name, location=location, api_key="t"))


@pytest.mark.parametrize(
    ("name", "sent", "path"),
    [
        ("gemini-3-pro-preview", "google/gemini-3-pro-preview", "endpoints/openapi/chat/completions"),
        (
            "meta/llama-3.3-70b-instruct-maas",
            "meta/llama-3.3-70b-instruct-maas",
            "endpoints/openapi/chat/completions",
        ),
        (
            "mistral-small-2503",
            "mistral-small-2503",
            "publishers/mistralai/models/mistral-small-2503:streamRawPredict",
        ),
    ],
)
async def test_other_models_on_vertex_finish_a_tool_task(serve, service_account, name, sent, path):
    service_account(token("first"))
    server = serve(call("read_file", path="a"), Chat("8443"))
    model = Vertex(name, base_url=server.root)
    assert (await Agent(model, tools=[read_file]).run("Port?")).text == "8443"
    assert server.paths == [f"/v1/projects/acme/locations/global/{path}"] * 2
    assert (server.requests[1]["model"], server.headers[1]["authorization"]) == (sent, "Bearer first")
    assert ("thought_signature" in json.dumps(server.requests[1])) == name.startswith("gemini")
    assert (model.profile.provider, model.profile.name) == ("vertex", name)


async def test_bad_google_settings_say_what_to_do(serve, service_account):
    service_account(Raw({"error": "invalid_grant", "error_description": "Revoked."}, 400))
    server = serve("ok")
    with pytest.raises(errors.AuthenticationError, match=r"Revoked.*gcloud auth"):
        await ask(Vertex("gemini-2.5-pro", base_url=server.root))
    with pytest.raises(errors.ConfigurationError, match="GOOGLE_CLOUD_PROJECT"):
        await ask(Vertex("gemini-2.5-pro", base_url=server.root, api_key="t"))
    with pytest.raises(errors.ConfigurationError, match="publisher"):
        Vertex("llama-3")
    with pytest.raises(errors.ConfigurationError, match="location"):
        Vertex("gemini-2.5-pro", location="example.org/")


# ---- Both ----


@pytest.mark.parametrize("name", [f"bedrock:{CLAUDE}", "vertex:claude-opus-4-6"])
async def test_the_command_sends_no_cloud_credentials_to_another_server(serve, monkeypatch, name):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
    server = serve(OK["anthropic"])
    await ask(choose_model(name, server.root))
    assert not server.headers[0].keys() & {"authorization", "x-amz-security-token", "x-api-key"}


@pytest.mark.parametrize(
    ("name", "module"), [("bedrock", "botocore.session"), ("vertex", "google.auth.transport.requests")]
)
def test_a_missing_extra_is_named(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(errors.MissingRequirement, match=rf"\[{name}\]"):
        resolve_model(f"{name}:claude-opus-4-6")


def test_the_command_runs_on_bedrock(bedrock, monkeypatch, tmp_path):
    _, server = bedrock(NOVA, conversed(piece(0, text="Hello to you.")))
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.root)
    command = [sys.executable, "-m", "surefoot", "run", "--model", f"bedrock:{NOVA}", "Hello"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout.strip()) == (0, "Hello to you."), done.stderr
