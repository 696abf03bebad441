"""The command, and who may see the page."""

import os
import re
import signal
import subprocess
import sys

import httpx2
import pytest

from tests.support.command import SUREFOOT, eventually, surefoot
from tests.ui import samples

PATHS = ["/", "/overview", "/run?name=a", "/request.json?name=a&at=3", "/static/page.js", "/nothing"]


@pytest.fixture(scope="module")
def site(shared_site):
    shared_site.fill(samples.answered, "a")
    return shared_site


def stranger(url, **options):
    return httpx2.get(url, trust_env=False, **options)


def test_the_first_line_is_the_address_on_loopback(site):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", site.address)


def test_every_request_needs_the_token(site):
    [name] = site.client.cookies.keys()
    for path in PATHS:
        wrong = f"{site.root}{path}{'&' if '?' in path else '?'}token=é"
        for response in (stranger(site.root + path), stranger(wrong, headers={"cookie": f"{name}=x"})):
            assert (response.status_code, "set-cookie" in response.headers) == (401, False)
            assert "Open the address that `surefoot ui` printed" in response.text


def test_the_cookie_is_kept_from_scripts_and_other_sites(site):
    assert stranger(site.address).headers["set-cookie"].endswith("HttpOnly; SameSite=Strict")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.example", 403),
    ],
)
def test_the_host_must_be_loopback(site, host, status):
    assert stranger(site.address, headers={"host": host}).status_code == status


def test_every_response_has_a_strict_policy(site):
    for response in [*(site.client.get(site.root + path) for path in PATHS), stranger(site.root)]:
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        assert response.headers["referrer-policy"] == "no-referrer"


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_it_only_reads(site, method):
    assert site.client.request(method, f"{site.root}/run?name=a").status_code == 405


def test_a_taken_port_is_explained(site, tmp_path):
    done = surefoot("ui", "--no-open", "--port", site.root.rpartition(":")[2], cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Choose another --port" in done.stderr


def test_a_missing_extra_is_named(tmp_path):
    code = "import sys; sys.modules['jinja2'] = None; from surefoot.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "ui"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "'ui' extra" in done.stderr


def test_it_opens_a_browser_on_the_default_store_and_stops_on_ctrl_c(tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    browser.chmod(0o700)
    env = {name: value for name, value in os.environ.items() if name != "SUREFOOT_STORE"}
    command, pipes = [*SUREFOOT, "ui", "--port", "0"], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env | {"BROWSER": str(browser)}, text=True, **pipes) as process:
        try:
            address = process.stdout.readline()
            eventually(lambda: opened.exists() and opened.read_text() == address)
            assert "No runs in sessions.db yet" in stranger(address.strip(), timeout=60).text
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
    assert os.listdir(os.environ["SUREFOOT_DATA_DIR"]) == []
