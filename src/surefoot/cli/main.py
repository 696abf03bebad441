"""The entry point. It imports nothing slow until Ctrl-C is taken care of."""

import signal
import sys


def main() -> None:
    # An interrupt in the middle of an import can come out as another error, or be lost. So it waits.
    is_held = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # A background job ignores it.
    was_pressed = False

    def hold(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second one ends the process at once.

    def allow_interrupts() -> None:
        if is_held:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if was_pressed:
            raise KeyboardInterrupt

    if is_held:
        signal.signal(signal.SIGINT, hold)
    from surefoot.cli.app import dispatch

    sys.exit(dispatch(allow_interrupts))
