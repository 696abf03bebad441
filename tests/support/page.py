"""Runs the real `surefoot ui`, and Chromium to look at it."""

import shutil
import subprocess
from contextlib import contextmanager

from tests.support.command import SUREFOOT

# Chromium would otherwise call its maker at every start.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def serving(path):
    """Yields the address of the page for an SQLite file, with its token."""
    command = [*SUREFOOT, "ui", "--store", f"sqlite:///{path}", "--port", "0", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "There is no chromium on PATH. Install it, as with `apt-get install chromium`."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()
