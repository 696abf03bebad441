"""The errors that only a run on a fleet has."""

from surefoot.core.errors import SurefootError


class TemporalError(SurefootError):
    """Temporal could not be reached, refused a request, or gave up on a run."""


class RunCancelled(SurefootError):
    """The run was cancelled. Submitting its session again resumes it."""
