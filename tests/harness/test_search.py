import pytest

from surefoot.core import ConfigurationError, Profile
from surefoot.harness import WebSearch
from tests.harness.driving import Driver
from tests.support.server import Raw, _Handler

KEY = "key-0123456789"
HIT = {"title": "Tides", "url": "https://example.org/tides", "content": "High\nat 6 & 18."}
SHOWN = "1. Tides\nhttps://example.org/tides\nHigh at 6 & 18."


async def search(server, backend, query="tides", path="", **options):
    extension = WebSearch(backend, base_url=server.root + path, **options)
    return await Driver(extension).do("web_search", query=query)


async def test_hosted_search_comes_first_and_a_key_alone_chooses_nothing(monkeypatch):
    async def offered(extension, hosted):
        driver = Driver(extension, profile=Profile(hosted_search=hosted))
        await driver.run()
        return driver.request.hosted_search, [spec.name for spec in driver.request.tools]

    monkeypatch.setenv("TAVILY_API_KEY", KEY)
    assert await offered(WebSearch(), False) == (False, [])
    assert await offered(WebSearch(), True) == (True, [])
    assert await offered(WebSearch("tavily"), True) == (True, [])
    assert await offered(WebSearch("tavily"), False) == (False, ["web_search"])
    assert await offered(WebSearch("tavily", hosted=False), True) == (False, ["web_search"])


@pytest.mark.parametrize("path", ["", "/", "/search"])
async def test_searxng(serve, path):
    server = serve(routes={"/search?q=%C3%A9+%26format%3Dx&format=json": Raw({"results": [HIT] * 9})})
    assert await search(server, "searxng", "é &format=x", path, max_results=1) == SHOWN


async def test_tavily(serve):
    server = serve(Raw({"results": [None, {"title": "no address"}, HIT]}))
    assert await search(server, "tavily", api_key=KEY + "\n") == SHOWN
    assert (server.paths, server.requests) == (["/search"], [{"query": "tides", "max_results": 5}])
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


async def test_brave(serve, monkeypatch):
    hit = {"title": "Tides", "url": HIT["url"], "description": "<strong>High</strong> at 6 &amp; 18."}
    replies = {"tides": {"web": {"results": [hit]}}, "zz": {"type": "search"}}
    server = serve(routes={f"/res/v1/web/search?q={q}&count=5": Raw(body) for q, body in replies.items()})
    keys, answer = [], _Handler.do_GET
    monkeypatch.setattr(
        _Handler, "do_GET", lambda h: (keys.append(h.headers["X-Subscription-Token"]), answer(h))
    )
    monkeypatch.setenv("BRAVE_API_KEY", KEY)
    assert await search(server, "brave") == SHOWN
    assert await search(server, "brave", "zz") == "No results. Try other words."
    assert keys == [KEY, KEY]


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Raw({"detail": {"error": f"Bad key {KEY}"}}, 401), "answered 401. Check the API key."),
        (Raw({"error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}}, 422), "Check the API key."),
        (Raw("", 432), "quota"),
        (Raw("", 302, {"location": "/elsewhere"}), "Check the base_url."),
        (Raw(f"<html>{KEY}"), "did not send Tavily results"),
        (Raw("[" * 100_000), "did not send Tavily results"),
        (Raw({"results": 3}), "did not send Tavily results"),
        (Raw({"results": [], "unresponsive_engines": [["a", "timeout"]]}), "did not answer"),
        (Raw([b" " * 1_000_000] * 6), "more than 5 MB"),
        (Raw({"results": [HIT | {"title": KEY}]}), "1. [key]"),
    ],
)
async def test_failures_name_a_remedy_and_never_the_key(serve, reply, error):
    server = serve(reply)
    content = await search(server, "tavily", api_key=KEY)
    assert error in content and KEY not in content and len(server.requests) == 1


async def test_a_stalled_server_times_out(serve):
    server = serve(lambda body: server.closing.wait() and Raw())
    assert "did not answer within 0.1 s" in await search(server, "tavily", api_key=KEY, timeout=0.1)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"backend": "bing"}, "searxng, tavily, brave"),
        ({"backend": "searxng", "base_url": "localhost:8080"}, "starts with http"),
        ({"backend": "brave"}, "BRAVE_API_KEY"),
        ({"backend": "brave", "api_key": "a\nb"}, "key"),
        ({"api_key": KEY}, "Name the back end"),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(ConfigurationError, match=error):
        WebSearch(**options)
