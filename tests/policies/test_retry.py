import asyncio
from itertools import pairwise

import pytest

from surefoot import core
from surefoot.core import Intervention, ProviderRateLimitError, ServerError
from surefoot.policies import RateLimitExceeded, Retry, Timeout, wrap
from tests.policies.parts import Acting, ask, kinds, now, on_fake_clock


def gaps(model):
    return [later - earlier for earlier, later in pairwise(model.starts)]


@on_fake_clock
async def test_defaults_make_four_attempts_within_a_few_seconds():
    model = Acting([core.ModelConnectionError("refused")])
    with pytest.raises(core.ModelConnectionError):
        await ask(wrap(model, Retry()))
    assert gaps(model) == pytest.approx([0.5, 1, 2], rel=0.201)
    assert gaps(model) != pytest.approx([0.5, 1, 2])
    assert now() == model.starts[-1]


@on_fake_clock
async def test_backoff_grows_to_its_cap():
    model = Acting(*[[ServerError("down")]] * 4, ["ok"])
    policy = Retry(max_attempts=5, initial_backoff=1, multiplier=3, max_backoff=10, jitter=0)
    assert kinds(await ask(wrap(model, policy))) == ["retry"] * 4
    assert gaps(model) == [1, 3, 9, 10]


@pytest.mark.parametrize(
    "error",
    [
        core.AuthenticationError("no"),
        core.NoCreditError("no"),
        core.BadRequestError("no"),
        core.ContextLengthError("no"),
        core.ToolCallingUnsupported("no"),
        core.ConfigurationError("no"),
        RateLimitExceeded("no", retry_after=1),
        ProviderRateLimitError("tomorrow", retry_after=86400),
        asyncio.CancelledError(),
    ],
)
@on_fake_clock
async def test_what_cannot_pass_costs_one_call(error):
    model = Acting([error])
    with pytest.raises(type(error)):
        await ask(wrap(model, Retry(), Timeout()))
    assert (len(model.starts), now()) == (1, 0)


@on_fake_clock
async def test_any_other_error_is_retried_and_its_text_is_not_kept():
    response = await ask(wrap(Acting([OSError("key=sk-secret")], [99], ["ok"]), Retry(), Timeout(total=1)))
    assert (response.text, kinds(response)) == ("ok", ["retry", "retry"])
    assert "secret" not in str(response.interventions)


@on_fake_clock
async def test_retry_after_is_honoured_even_past_the_backoff_cap():
    model = Acting([ProviderRateLimitError("wait", retry_after=60)], ["ok"])
    await ask(wrap(model, Retry()))
    assert 60 <= gaps(model)[0] <= 72


@on_fake_clock
async def test_should_retry_replaces_the_choice():
    policy = Retry(should_retry=lambda error: isinstance(error, core.BadRequestError))
    model = Acting([core.BadRequestError("odd")], [ServerError("down")], ["ok"])
    with pytest.raises(ServerError):
        await ask(wrap(model, policy))


@pytest.mark.parametrize(
    ("error", "interrupted"), [(ServerError("x"), True), (core.NoCreditError("x"), False)]
)
@on_fake_clock
async def test_no_retry_after_a_delta(error, interrupted):
    model = Acting(["half", error])
    with pytest.raises(type(error)):
        await ask(wrap(model, Retry()))
    assert (len(model.starts), error.interrupted) == (1, interrupted)


@on_fake_clock
async def test_interventions_and_empty_deltas_do_not_prevent_a_retry():
    model = Acting([Intervention("note"), "", ServerError("down")], ["ok"])
    assert kinds(await ask(wrap(model, Retry()))) == ["note", "retry"]


@on_fake_clock
async def test_a_stream_without_a_response_is_retried():
    class Mute(Acting):
        async def stream(self, request):
            async for event in super().stream(request):
                if len(self.starts) > 1:
                    yield event

    assert kinds(await ask(wrap(Mute(), Retry()))) == ["retry"]


@on_fake_clock
async def test_the_callers_deadline_is_final_even_if_the_model_disguises_it():
    class Disguising(Acting):
        async def stream(self, request):
            try:
                async for event in super().stream(request):
                    yield event
            except asyncio.CancelledError:
                raise OSError("aborted") from None

    model = Disguising([99])
    with pytest.raises(OSError):
        async with asyncio.timeout(1):
            await ask(wrap(model, Retry()))
    assert (len(model.starts), now()) == (1, 1)
