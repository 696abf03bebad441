"""The list of runs, and the overview."""

import time

import pytest

from tests.ui import samples

DAY = 86_400
MANY = [f"old-{number}" for number in range(120)]


async def fill(store):
    entries, now = await samples.entries_of(samples.answered), time.time()
    for number, name in enumerate(MANY):  # In fours, so that a page ends among runs of the same time.
        await samples.copy(store, name, entries, at=now - 2 * DAY - number // 4 * 20_000)
    for make in (samples.mended, samples.unsupported, samples.failed, samples.marked_up, samples.delegated):
        await make(store, make.__name__)


@pytest.fixture(scope="module")
def site(shared_site):
    shared_site.fill(fill)
    return shared_site


def test_the_pages_hold_each_run_once_with_the_latest_first(site):
    names = site.names("/")
    assert names[:5] == ["delegated", "marked_up", "failed", "unsupported", "mended"]
    assert sorted(names[5:]) == sorted(MANY)
    assert len(site.get("/").all("name")) == 50


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({"status": "failed"}, ["failed"]),
        ({"intervention": "nudge"}, ["mended"]),
        ({"intervention": "any"}, ["failed", "unsupported", "mended"]),
        ({"tool_error": "fetch"}, ["marked_up"]),
        ({"agent": "billing", "status": ""}, ["failed"]),
        ({"model": "tiny-2"}, ["unsupported"]),
        ({"metadata": "tenant=acme"}, ["mended"]),
        ({"text": "zx-99120"}, ["unsupported"]),
        ({"since": "1d", "status": "answered"}, ["delegated", "marked_up", "mended"]),
        ({"until": "1d", "status": "failed"}, []),
        ({"agent": "clerk"}, []),
        ({"agent": "clerk", "subagents": "yes"}, ["delegated/call_1"]),
    ],
)
def test_a_filter_finds_its_runs(site, query, names):
    assert site.names("/", **query) == names


def test_later_pages_keep_the_filter(site):
    assert sorted(site.names("/", until="1d")) == sorted(MANY)


def test_a_row_shows_the_error_and_never_an_unknown_cost_as_zero(site):
    assert site.get("/", status="failed").texts("why") == [samples.REFUSAL]
    assert "$0.0060" in site.get("/", intervention="nudge").text
    assert "$" not in site.get("/", model="tiny-2").text
    assert "No price is known" in site.get("/overview", model="tiny-2").text


@pytest.mark.parametrize("path", ["/", "/overview"])
@pytest.mark.parametrize(
    ("query", "status", "advice"),
    [
        ("since=yesterday", 400, "is not a time"),
        ("status=fine", 400, "Use one of"),
        ("metadata=acme", 400, "KEY=VALUE"),
        ("text=%ff", 400, "not UTF-8"),
        ("agent=nobody", 200, "No run passes these filters"),
    ],
)
def test_a_filter_that_finds_nothing_says_why(site, path, query, status, advice):
    page = site.get(f"{path}?{query}")
    assert page.status == status
    assert advice in page.text


@pytest.mark.parametrize("query", [{}, {"since": "3d"}, {"intervention": "nudge"}])
def test_each_figure_leads_to_as_many_runs_as_it_counts(site, query):
    figures = [one for one in site.get("/overview", **query).elements if "data-runs" in one]
    assert len(figures) >= 8
    for href, runs in {(figure["href"], figure["data-runs"]) for figure in figures}:
        assert len(site.names(href)) == int(runs), href


def test_the_overview_names_kinds_models_and_tools_and_counts_a_sub_agent_once(site):
    page = site.get("/overview", since="1d", subagents="yes")
    assert {"failed", "nudgesmall-1", "unsupported_answertiny-2", "fetchConnectionError"} <= {
        *page.texts("label")
    }
    assert "Known cost $0.0160" in page.text
    assert "without 2 runs of unknown price" in page.text


def test_the_overview_of_a_large_store_says_what_it_covers(own_site):
    async def crowd(store):
        entries = await samples.entries_of(samples.answered)
        for number in range(1003):
            await samples.copy(store, f"run-{number}", entries, at=1_700_000_000 + number * 7.3)

    site = own_site()
    assert "No runs in runs.db yet" in site.get("/overview").text
    site.fill(crowd)
    page = site.get("/overview")
    assert "The latest 1,000 runs" in page.text
    assert len(site.names(page.all("figure")[0]["href"])) == 1000
