"""The page in Chromium."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from surefoot import ToolCall
from tests.support.page import chromium
from tests.ui import samples

pytestmark = pytest.mark.browser


async def fill(store):
    plain, failed = [await samples.entries_of(make) for make in (samples.answered, samples.failed)]
    for number in range(1000):
        entries = failed if number == 317 else plain
        await samples.copy(store, f"night/{number}", entries, at=time.time() - 90_000 + number * 60)
    for make in (samples.mended, samples.marked_up, samples.delegated):
        await make(store, make.__name__)
    await samples.long(store, "long", 90)


@pytest.fixture(scope="module")
def site(shared_site):
    shared_site.fill(fill)
    return shared_site


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def page(browser, site):
    """No test may cause a script's error, a breach of the policy, or a request to anywhere else."""
    problems, requests = [], []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(site.address)
        yield page
    assert problems == []
    assert [url for url in requests if not url.startswith(site.root)] == []


def test_a_failed_run_is_found_among_a_thousand_with_its_error_and_raw_reply(page, site, expect):
    expect(page).to_have_url(f"{site.root}/")
    expect(page.get_by_text("night/317")).to_have_count(0)
    page.get_by_label("Status").select_option("failed")
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(f"{site.root}/?status=failed")
    expect(page.locator("tbody .name")).to_have_text(["night/317"])

    page.get_by_role("link", name="Refund order A-17.").click()
    expect(page.locator("#error")).to_contain_text(samples.REFUSAL)
    expect(page.locator(".before pre")).to_have_text(samples.RAW_CALL)
    page.get_by_role("link", name="Request").first.click()
    expect(page.locator(".came-back pre")).to_have_text(samples.RAW_CALL)


def test_a_live_run_is_followed_and_keeps_the_focus(page, site, expect):
    turns = threading.Semaphore(0)

    def wait(stage: int) -> str:
        """Wait for the test."""
        turns.acquire(timeout=60)
        return f"Stage {stage} is over."

    async def run(store):
        calls = [ToolCall("wait", {"stage": stage}) for stage in (1, 2)]
        await samples.agent(store, *calls, "All is over.", tools=[wait]).run(
            "Do stage 1 and 2.", session="live"
        )

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(site.fill, run)
        page.get_by_role("link", name="Do stage 1 and 2.").click()  # The list follows the store too.
        expect(page.locator(".result")).to_have_text(["No result yet"])
        expect(page.locator("#heading .status")).to_have_text("unfinished")
        (request := page.get_by_role("link", name="Request").first).focus()
        turns.release()
        expect(page.locator(".result")).to_have_text(["Stage 1 is over.", "No result yet"])
        turns.release()
        running.result()
    expect(page.locator("#heading .status")).to_have_text("answered")
    expect(page.get_by_text("All is over.")).to_be_visible()
    expect(request).to_be_focused()


def test_markup_in_a_result_is_shown_as_text(page, site, expect):
    page.get_by_role("link", name="Read this:").click()
    expect(page.locator(".result pre").first).to_have_text(samples.MARKUP)
    expect(page.locator("main img, main script, .result b")).to_have_count(0)
    expect(page).to_have_title("marked_up · Surefoot")


def test_the_totals_of_a_long_run_load_afterwards(page, expect):
    page.get_by_role("link", name="Check every order.").click()
    expect(page.locator("#totals")).to_contain_text("Steps90")
    expect(page.get_by_role("heading", name="Step 89")).to_be_visible()
    expect(page.locator("#loading")).to_have_count(0)


def test_the_keyboard_leads_from_a_search_to_the_result_behind_a_value(page, site, expect):
    page.keyboard.press("/")
    page.keyboard.type("which parcel")
    page.keyboard.press("Enter")
    page.wait_for_url(f"{site.root}/?text=which+parcel")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="NL-48213").first.press("Enter")
    expect(page.locator(".call:target")).to_contain_text("arrives on 2027-01-05")


def test_a_figure_leads_to_its_runs(page, expect):
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="fetch ConnectionError").click()
    expect(page.locator("tbody .name")).to_have_text(["marked_up"])


def test_no_page_is_wider_than_a_narrow_screen(page, site):
    page.set_viewport_size({"width": 360, "height": 740})
    runs = [f"/run?name={name}" for name in ("mended", "marked_up", "delegated")]
    for target in ("/", "/overview", *runs, "/request?name=marked_up&at=4"):
        page.goto(site.root + target)
        assert page.locator("html").evaluate("html => html.scrollWidth") == 360, target
