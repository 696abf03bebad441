"""Each held-out job has a solution that passes, and a likely mistake that fails."""

import json

import pytest

from surefoot.evaluation.reading import find_suite, read_suite
from tests.evaluation.job_solutions import SOLUTIONS
from tests.evaluation.playing import assert_right_passes_and_wrong_fails

SUITE = read_suite(find_suite("jobs"))


@pytest.mark.parametrize("task", [task.id for task in SUITE.tasks])
async def test_a_right_solution_passes_and_a_wrong_one_fails(task):
    await assert_right_passes_and_wrong_fails(SUITE, task, *SOLUTIONS[task])


def test_the_suite_is_lean_and_apart_from_the_tuning_suite():
    assert len(SUITE.tasks) == 30
    assert sorted(len(task.tools) for task in SUITE.tasks if not 2 <= len(task.tools) <= 4) == [12, 60]
    sizes = [len(json.dumps(reply.result)) for tool in SUITE.tools.values() for reply in tool.replies]
    assert [1300 < size < 1700 for size in sizes if size > 200] == [True, True]
    assert not SUITE.tools.keys() & read_suite(find_suite("tuning")).tools.keys()
