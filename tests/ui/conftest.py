import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from html.parser import HTMLParser

import httpx2
import pytest

from surefoot.stores import SQLiteStore
from tests.support.page import serving


class Page(HTMLParser):
    """A response's text, and its elements with theirs."""

    def __init__(self, response):
        super().__init__()
        self.status, self.text, self.elements, self._open = response.status_code, "", [], []
        self.feed(response.text)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.elements.append(element := {**dict(attributes), "tag": tag, "text": ""})
        self._open.append(element)

    def handle_endtag(self, tag):
        while self._open and self._open.pop()["tag"] != tag:
            pass

    def handle_data(self, data):
        self.text += data
        for element in self._open:
            element["text"] += data

    def all(self, class_name):
        return [element for element in self.elements if class_name in element.get("class", "").split()]

    def texts(self, class_name):
        return [" ".join(element["text"].split()) for element in self.all(class_name)]

    def links(self, text):
        return [one["href"] for one in self.elements if one["tag"] == "a" and one["text"].strip() == text]


class Site:
    def __init__(self, address, store, client):
        self.address, self.store, self.client = address, store, client
        self.root = address.partition("/?")[0]

    def get(self, target, **query):
        return Page(self.client.get(self.root + target, params=query or None))

    def fill(self, make, *arguments, **options):
        """On a thread of its own, as Playwright keeps an event loop running on this one."""
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, make(self.store, *arguments, **options)).result()

    def names(self, target, **query):
        """Of the runs in a list, through all its pages."""
        page = self.get(target, **query)
        return page.texts("name") + [name for older in page.links("Older runs") for name in self.names(older)]


@contextmanager
def _site(path):
    with serving(path) as address, httpx2.Client(trust_env=False, timeout=60) as client:
        client.get(address)
        yield Site(address, SQLiteStore(path), client)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with _site(tmp_path_factory.mktemp("ui") / "runs.db") as site:
        yield site


@pytest.fixture
def own_site(tmp_path):
    """Starts the page on `tmp_path / "runs.db"`."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(_site(tmp_path / "runs.db"))
