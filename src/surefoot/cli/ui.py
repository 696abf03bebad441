"""`surefoot ui`: a local web page that shows stored runs."""

from __future__ import annotations

import secrets
import threading
from typing import Annotated

import typer

from surefoot.cli import terminal
from surefoot.cli.options import StoreURL, default_store
from surefoot.core.errors import import_extra


def ui(
    store: StoreURL = None,
    port: Annotated[
        int, typer.Option("--port", min=0, max=65535, help="The port on 127.0.0.1. 0 takes a free one.")
    ] = 8765,
    no_open: Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")] = False,
) -> int:
    """Look at stored runs in a browser. The page is local, and only reads."""
    for module in ("jinja2", "starlette", "uvicorn"):
        import_extra(module, "ui")
    import webbrowser

    from surefoot.ui import server
    from surefoot.ui.app import make_app

    token = secrets.token_urlsafe(24)
    app = make_app(default_store(store), token)
    with server.listen(port) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        print(address, flush=True)
        terminal.note("Whoever has this address can read the store from this machine. Ctrl-C stops the page.")
        if not no_open:  # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        server.run(app, listener)
    return 0
