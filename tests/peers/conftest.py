"""Every test in this folder is marked `peers`."""

from pathlib import Path

import pytest


def pytest_itemcollected(item):
    if Path(__file__).parent in item.path.parents:
        item.add_marker(pytest.mark.peers)
