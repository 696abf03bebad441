"""One run's timeline, and its requests."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from surefoot import Message, ToolCall
from surefoot.core import Entry, records
from tests.ui import samples


@pytest.fixture
def site(shared_site):
    return shared_site


def shown(site, make, *arguments):
    site.fill(make, make.__name__, *arguments)
    return site.get("/run", name=make.__name__)


def test_an_intervention_shows_before_and_after_and_the_request_is_a_link_away(site):
    page = shown(site, samples.mended)
    nudge, recovery = page.texts("change")
    assert "The model replied I'll look up the order now. Feedback Surefoot said You said" in nudge
    assert nudge.endswith('Its next reply [call order_status] {"order_id": "A-17"}')
    assert f"The model wrote {samples.RAW_CALL} After The run went on with [call order_status]" in recovery

    first, second, third = map(site.get, page.links("Request"))
    assert "Model call 1 of 3" in first.text and "You said" not in first.text
    assert all(
        text in second.text for text in ("Be brief.", "Look up an order.", "You said", samples.RAW_CALL)
    )
    sent = site.client.get(site.root + third.links("JSON")[0]).json()["request"]
    assert sent["messages"][-1]["parts"][0]["content"].startswith("Order A-17 is parcel")


def test_a_value_links_to_its_result_and_an_unsupported_one_stands_out(site):
    page = shown(site, samples.unsupported)
    assert set(page.texts("unsupported")) == {"ZX-99120"}
    [call] = page.all("call")
    assert set(page.links("NL-48213")) == {f"#{call['id']}"}


def test_a_failed_run_shows_its_error_and_the_call_that_failed(site):
    page = shown(site, samples.failed)
    assert samples.REFUSAL in page.texts("banner")[0]
    last = site.get(page.links("See the last model call")[0])
    assert samples.REFUSAL in last.text and "Refund order A-17." in last.text


def test_a_sub_agent_is_nested_in_its_call(site):
    page = shown(site, samples.delegated)
    assert "The clerk found NL-48213." in page.texts("child")[0]
    ids = [element["id"] for element in page.elements if "id" in element]
    assert len(ids) == len(set(ids))
    assert site.get(page.links("Open this sub-agent's run")[0]).links("delegated") == ["/run?name=delegated"]


def test_a_conversation_that_only_has_a_sub_agents_name_is_not_nested(site):
    site.fill(samples.failed, "taken/call_1")
    site.fill(samples.delegated, "taken")
    page = site.get("/run", name="taken")
    [child] = page.texts("child")
    assert "The clerk found NL-48213." in child and "Refund" not in page.text
    assert site.get(page.links("Open this sub-agent's run")[0]).links("taken")
    assert not site.get("/run", name="taken/call_1").links("taken")


def test_a_sub_agent_links_to_its_caller_though_the_calls_id_has_a_slash(site):
    site.fill(samples.delegated, "slash", call_id="a/b")
    page = site.get("/run", name="slash")
    assert site.get(page.links("Open this sub-agent's run")[0]).links("slash") == ["/run?name=slash"]


def test_an_answer_that_the_gateway_stored_shows_once(site):
    async def relayed(store, session):
        *entries, end = await samples.entries_of(samples.answered)
        await store.append(session, [*entries, Entry("step", {}), end], expected=0)

    page = shown(site, relayed)
    assert page.texts("prose").count("It is parcel NL-48213.") == 1 and "The caller got" not in page.text


def test_a_handoff_names_the_next_agent(site):
    async def handed(store, session):
        await store.append(session, [Entry("handoff.to", {"name": "billing"})], expected=0)

    assert "Handed over to billing" in shown(site, handed).text


def test_markup_stays_text_on_every_page(site):
    page = shown(site, samples.marked_up)
    entries = [stamp["href"] for stamp in page.all("stamp")]
    for target in ["/", "/overview", "/run?name=marked_up", *page.links("Request"), *entries]:
        for element in site.get(target).elements:
            assert element.get("src", "/static/").startswith("/static/"), target
            assert not {"onerror", "style"} & element.keys(), target
            assert (element["tag"], bool(element["text"])) not in (("script", True), ("style", True)), target
    assert samples.MARKUP in page.texts("result")


@pytest.mark.parametrize("name", ["..", "a/../b", "/x/", "a b+c&d=e#f?g%20", "żółć 🦶", '"><b>', " pad "])
def test_any_name_opens_from_the_list(site, name):
    site.fill(samples.answered, name)
    page = site.get(site.get("/").all("prompt")[0]["href"])
    assert [one["text"] for one in page.elements if one["tag"] == "h1"] == [name]
    assert "Be brief." in site.get(page.links("Request")[0]).text


def test_a_long_run_shows_its_end_first_and_its_pages_hold_every_step(site):
    page = shown(site, samples.long, 130)
    assert "Order B-1 was checked." in page.text and "are loading" in page.text
    assert "Model call 130 of 130" in site.get(page.links("Request")[-1]).text

    page = site.get("/run", name="long", whole=1)
    assert "Steps130" in page.text and "Check every order." in page.text
    page, calls = site.get(page.links("First")[0]), []
    while True:
        calls += page.texts("arguments")
        assert "No result yet" not in page.text and "Unreadable" not in page.text
        if not page.links("Later"):
            break
        page = site.get(page.links("Later")[0])
    assert calls == [f'{{"order_id": "B-{number}"}}' for number in range(1, 130)]


def test_a_value_links_to_a_result_on_an_earlier_page(site):
    async def far(store, session):
        others = [ToolCall("fetch", {"url": f"page-{number}"}) for number in range(200)]
        await samples.agent(store, samples.LOOKUP, others, "It is NL-48213.").run(
            "Where is A-17?", session=session
        )

    site.fill(far, "far")
    target, _, anchor = site.get("/run", name="far", whole=1).links("NL-48213")[0].partition("#")
    assert any(call["id"] == anchor and "NL-48213" in call["text"] for call in site.get(target).all("call"))


def test_a_long_result_is_cut_and_a_link_has_the_rest(site):
    async def wordy(store, session):
        entries = await samples.entries_of(samples.answered)
        longer = {"content": "x" * 5000 + " the end"}
        changed = [replace(e, data={**e.data, **longer}) if e.kind == "result" else e for e in entries]
        await store.append(session, changed, expected=0)

    page = shown(site, wordy)
    assert "the end" not in page.text
    assert "the end" in site.get(page.all("rest")[0]["href"]).text


def test_a_run_is_shown_as_it_grows_and_after_its_name_is_used_again(site):
    site.fill(lambda store: store.post("again", Entry("message", records.dump_message(Message.user("Hi.")))))
    assert "Waiting in the inbox" in site.get("/run", name="again").text
    site.fill(samples.answered, "again")
    assert "Steps2" in site.get("/run", name="again").text
    site.fill(samples.answered, "again")
    assert "Steps4" in site.get("/run", name="again").text
    site.fill(lambda store: store.delete("again"))
    site.fill(samples.failed, "again")
    assert "Where is order" not in site.get("/run", name="again").text


@pytest.mark.parametrize(
    ("target", "status", "advice"),
    [
        ("/run", 400, "names no conversation"),
        ("/run?name=nobody", 404, "There is no conversation 'nobody'"),
        ("/run?name=some&from=-1", 400, "position of an entry"),
        ("/run?name=some&from=9999", 200, "NL-48213"),
        ("/request?name=some&at=1", 404, "no model call"),
        ("/entry?name=some&at=9999", 404, "has only"),
        ("/nothing", 404, "no such page"),
    ],
)
def test_a_wrong_address_is_explained(site, target, status, advice):
    site.fill(samples.answered, "some")
    page = site.get(target)
    assert page.status == status
    assert advice in page.text


def test_a_log_of_the_released_version_shows_without_a_record(own_site, tmp_path):
    shutil.copy(Path(__file__).parent.parent / "stores/fixtures/format-1.db", tmp_path / "runs.db")
    site = own_site()
    page = site.get(site.get("/").all("prompt")[0]["href"])
    for text in ("no record of their request", "arrived broken", "Asked for approval", "Other model calls"):
        assert text in page.text
    assert "I'll look it up now." in page.texts("before")[0]
    assert not page.links("Request") and "Unreadable" not in page.text


def test_an_entry_of_the_wrong_shape_leaves_the_rest_readable(own_site):
    async def damage(store):
        entries = await samples.entries_of(samples.mended)
        for at, entry in enumerate(entries):
            for number, (key, value) in enumerate(
                (key, value) for key in entry.data for value in (None, [7])
            ):
                changed = replace(entry, data={**entry.data, key: value})
                await store.append(
                    f"{at}-{key}-{number}", [*entries[:at], changed, *entries[at + 1 :]], expected=0
                )
        await store.append("bare", [*entries[:5], Entry("reply", {}), *entries[5:]], expected=0)
        return [info.session for info in await store.sessions()]

    site = own_site()
    names = site.fill(damage)
    assert [name for name in names if site.get("/run", name=name).status != 200] == []
    assert sorted(site.names("/")) == sorted(names)
    assert site.get("/overview").status == 200
    page = site.get("/run", name="bare")
    assert all(
        text in page.text for text in ("Entry 5 (reply)", "Unreadable entry", "It is parcel NL-48213.")
    )


def test_a_damaged_file_shows_what_follows_the_damage(own_site, tmp_path):
    site = own_site()
    site.fill(samples.mended, "torn")
    with closing(sqlite3.connect(tmp_path / "runs.db")) as database, database:
        database.execute("UPDATE bodies SET crc = 0 WHERE id = 5")
    page = site.get(site.get("/").all("prompt")[0]["href"])
    assert "This log is damaged." in page.text and "It is parcel NL-48213." in page.text


def test_a_file_that_is_no_store_is_explained(own_site, tmp_path):
    (tmp_path / "runs.db").write_text("Dear diary, " * 100)
    site = own_site()
    for page in map(site.get, ("/", "/overview", "/run?name=a")):
        assert page.status == 503
        assert "not a Surefoot database" in page.text
