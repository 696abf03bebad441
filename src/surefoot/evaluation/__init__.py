"""Task suites, and the scoring behind `surefoot eval`. The command and the suite file are the interface."""

__all__: list[str] = []
