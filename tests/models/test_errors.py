import time
import traceback
from email.utils import formatdate

import pytest

from surefoot.core import errors
from surefoot.models import OpenAIChat
from tests.models.providers import APIS, OK, ask, connect
from tests.support.server import Raw, error, sse

KEY = "sk-test-4f9aQ7x2LmZ81bXc0TtUvW"


def anthropic(status, kind, message, **fields):
    return Raw({"type": "error", "error": {"type": kind, "message": message, **fields}}, status)


@pytest.fixture
def failure(serve):
    async def fail(reply, api="chat", **options):
        with pytest.raises(errors.ModelError) as caught:
            await ask(connect(serve, api, reply, **options)[0])
        return caught.value

    return fail


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (error(429, "You exceeded your current quota.", code="insufficient_quota"), errors.NoCreditError),
        (
            error(429, "You exceeded your current quota; check billing.", code=429),
            errors.ProviderRateLimitError,
        ),
        (error(429, "Too many tokens per minute. Reduce the length."), errors.ProviderRateLimitError),
        (error(429, "Request too large for m: limit 9, requested 99."), errors.ContextLengthError),
        (error(413, "Too big", code="rate_limit_exceeded"), errors.ContextLengthError),
        (error(400, "Parallel tool calls are not supported"), errors.BadRequestError),
        (error(402, "Pay up"), errors.NoCreditError),
        (anthropic(400, "invalid_request_error", "Your credit balance is too low."), errors.NoCreditError),
        (
            anthropic(429, "rate_limit_error", "No", details={"error_code": "enforced_spend_limit_reached"}),
            errors.NoCreditError,
        ),
        (anthropic(403, "permission_error", "Not yours"), errors.AuthenticationError),
        (anthropic(529, "overloaded_error", "Overloaded"), errors.ServerError),
        (
            Raw({"code": "invalid-argument", "error": "Incorrect API key: xa***"}, 400),
            errors.AuthenticationError,
        ),
        (Raw('[{"error": {"code": 400, "message": "API key not valid."}}]', 400), errors.AuthenticationError),
        (
            Raw({"error": {"type": "exceed_context_size_error", "message": "No"}}, 400),
            errors.ContextLengthError,
        ),
        (error(500, "tools param requires --jinja flag"), errors.ToolCallingUnsupported),
        (Raw({"detail": [{"msg": "Field required"}]}, 422), errors.BadRequestError),
        (Raw("", 301, {"location": "/elsewhere"}), errors.BadRequestError),
        (Raw("<html><title>Bad gateway</title></html>", 502), errors.ServerError),
        (Raw("<html>\n\nWelcome</html>"), errors.ServerError),
        (Raw({"choices": "none"}), errors.ServerError),
        (Raw("[" * 100_000, 500), errors.ServerError),
    ],
)
async def test_the_class_comes_from_the_code_before_the_words(failure, reply, kind):
    assert type(await failure(reply)) is kind


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "2", "retry-after-ms": "0"}, 2),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
async def test_retry_after_in_its_forms(failure, headers, seconds):
    assert (await failure(error(429, "Wait", headers=headers))).retry_after == seconds


async def test_other_retry_signals(serve, failure):
    date = {"retry-after": formatdate(time.time() + 3600, usegmt=True)}
    assert 3000 < (await failure(error(503, "Wait", headers=date))).retry_after <= 3600
    google = Raw({"error": {"message": "Quota", "details": [{"retryDelay": "37s"}]}}, 429)
    assert (await failure(google)).retry_after == 37
    assert not (await failure(error(500, "No", headers={"x-should-retry": "false"}))).retryable
    assert (await failure(error(400, "Maybe", headers={"x-should-retry": "true"}))).retryable
    fine = Raw(OK["chat"].body, headers={"retry-after": "60"})
    assert (await ask(connect(serve, "chat", fine)[0])).text == "ok"


async def test_the_message_is_the_providers_own_on_one_short_line(failure):
    message = str(await failure(error(400, "First line.\n\x1b[31mSecond " + "word " * 9000)))
    assert message.startswith("The server answered 400: First line. [31mSecond word")
    assert message.isprintable() and len(message) < 700
    relayed = {"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}}
    assert isinstance(await failure(Raw(relayed, 400)), errors.ContextLengthError)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "reply",
    [
        error(401, f"Incorrect API key provided: {KEY}."),
        error(401, "x" * 585 + KEY),
        sse({"type": "error", "error": {"message": f"Bearer {KEY}"}}),
        Raw("x" * 105 + KEY),
    ],
    ids=["whole", "cut short", "in a stream", "not JSON"],
)
async def test_a_key_that_the_server_quotes_is_hidden(failure, api, reply):
    caught = await failure(reply, api, api_key=lambda: KEY)
    assert KEY[:10] not in repr(caught) + "".join(traceback.format_exception(caught))


async def test_secrets_in_headers_and_urls_are_hidden(serve):
    server = serve(error(401, "Saw hunter2, in-the-query and in-a-header-1"))
    url = server.url.replace("//", "//me:hunter2@") + "?key=in-the-query"
    model = OpenAIChat("m", base_url=url, api_key=KEY, headers={"X-Token": "in-a-header-1"})
    with pytest.raises(errors.AuthenticationError, match=r"Saw \*\*\*, \*\*\* and \*\*\*"):
        await ask(model)
    assert repr(model) == f"<OpenAIChat m at {server.url}>"
    assert server.paths == ["/v1/chat/completions?key=in-the-query"]
