"""`surefoot chat`. Its libraries load when it starts, so that the other commands do not pay for them."""

from __future__ import annotations

import sys

from surefoot.cli.options import AgentOptions, with_agent_options
from surefoot.cli.outcome import orderly_exit
from surefoot.core.errors import require


@with_agent_options
def chat(options: AgentOptions) -> int:
    """Talk with an agent about the files in this folder."""
    require(
        all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)),
        "The chat needs a terminal. In a script or a pipe, use `surefoot run`.",
    )
    from surefoot.cli.chat.loop import converse

    with orderly_exit():
        converse(options)
    return 0
