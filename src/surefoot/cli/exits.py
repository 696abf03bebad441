"""Exit codes."""

from surefoot.core.result import Status

ERROR = 1
USAGE = 2
INTERRUPTED = 130
FOR_STATUS = {
    Status.ANSWERED: 0,
    Status.PARTIAL: 3,
    Status.NEEDS_APPROVAL: 4,
    Status.NEEDS_RESULTS: 4,
    Status.NEEDS_HELP: 4,
}
