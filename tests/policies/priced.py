"""Scripted models with a price. At a `rate` of 1, the default reply costs 11 cents."""

from surefoot import Message, Request, Response
from surefoot.core import Profile, Usage
from surefoot.testing import ScriptedModel

REQUEST = Request(messages=[Message.user("Hi")])
USAGE = Usage(input_tokens=100_000, output_tokens=10_000, cached_tokens=50_000, cache_write_tokens=20_000)


def reply(part="Hello.", usage=USAGE, **fields):
    return Response(message=Message.assistant(part), usage=usage, **fields)


def model(*replies, name="m", rate=None):
    price = None if rate is None else {"input": rate, "output": rate}
    return ScriptedModel(*replies or [reply()], repeat_last=True, profile=Profile(name=name, price=price))
