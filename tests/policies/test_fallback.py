import asyncio

import pytest

from surefoot import core
from surefoot.core import ServerError
from surefoot.policies import Fallback, RateLimitExceeded, wrap
from tests.policies.parts import WITH_TOOLS, Acting, ask, kinds, on_fake_clock


def down(name="down"):
    return Acting([ServerError(f"{name} is down")], name=name)


async def test_models_are_tried_in_order():
    unused = Acting()
    response = await ask(wrap(down("a"), Fallback(down("b"), Acting(["from c"]), unused)))
    assert (response.text, kinds(response), unused.starts) == ("from c", ["fallback_model"] * 2, [])


async def test_when_all_fail_the_last_error_names_the_others_and_all_are_tried_again():
    first = down("a")
    model = wrap(first, Fallback(down("b"), max_failures=1))
    for _ in range(2):
        with pytest.raises(ServerError, match="b is down") as caught:
            await ask(model)
    assert "a is down" in caught.value.__notes__[0] and len(first.starts) == 2


@on_fake_clock
async def test_a_model_that_keeps_failing_rests_and_comes_back():
    first = Acting(*[[ServerError("x")]] * 3, ["first"], name="first")
    policy, texts = Fallback(Acting(["second"], name="second"), max_failures=2, rest=25), []
    for _ in range(9):
        texts.append((await ask(wrap(first, policy))).text)
        await asyncio.sleep(10)
    assert first.starts == [0, 10, 40, 70, 80]
    assert texts == ["second"] * 7 + ["first"] * 2


@pytest.mark.parametrize(("error", "calls"), [(core.NoCreditError("x"), 1), (core.BadRequestError("x"), 5)])
async def test_an_empty_account_rests_at_once_and_a_bad_request_never(error, calls):
    first = Acting([error])
    model = wrap(first, Fallback(Acting()))
    for _ in range(5):
        await ask(model)
    assert len(first.starts) == calls


@pytest.mark.parametrize("error", [RateLimitExceeded("x"), core.ContextLengthError("x")])
async def test_some_errors_stay_with_the_caller_unless_asked(error):
    with pytest.raises(type(error)):
        await ask(wrap(Acting([error]), Fallback(Acting())))
    assert (await ask(wrap(Acting([error]), Fallback(Acting(), should_fall_back=bool)))).text == "ok"


async def test_two_replies_are_never_spliced():
    model = wrap(Acting(["half", ServerError("x")]), Fallback(Acting(["whole"])))
    with pytest.raises(ServerError) as caught:
        await ask(model)
    assert caught.value.interrupted and (await ask(model)).text == "whole"


async def test_a_model_that_cannot_load_is_passed_over():
    async def fail():
        raise core.ModelConnectionError("no download")

    first = Acting()
    first.load = fail
    model = wrap(first, Fallback(Acting(["second"])))
    await model.load()
    assert (await ask(model, WITH_TOOLS)).text == "second"


async def test_a_substitute_without_tools_is_skipped_or_shows_in_the_profile():
    plain = Acting(native_tools=False)
    assert (await ask(wrap(down(), Fallback(plain, Acting(["native"]))), WITH_TOOLS)).text == "native"
    model = wrap(down(), Fallback(plain))
    assert model.profile.native_tools
    with pytest.raises(core.ToolCallingUnsupported):
        await ask(model, WITH_TOOLS)
    assert not model.profile.native_tools and not plain.starts
