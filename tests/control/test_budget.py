from concurrent.futures import ThreadPoolExecutor

import pytest

from surefoot.control import QueryComplexity, StepBudget
from surefoot.core.errors import ConfigurationError


@pytest.mark.parametrize(
    ("query", "complexity", "exploration"),
    [
        ("What is in config.toml?", QueryComplexity.SIMPLE, 7),
        ("How does login work?", QueryComplexity.MEDIUM, 10),
        ("Find the port. Tell me who set it.", QueryComplexity.MEDIUM, 10),
        ("¿Dónde está la factura?", QueryComplexity.MEDIUM, 10),
        ("Refactor the billing code", QueryComplexity.COMPLEX, 12),
        ("word " * 200, QueryComplexity.COMPLEX, 12),
    ],
    ids=range(6),
)
def test_complexity_sets_the_split(query, complexity, exploration):
    budget = StepBudget()
    assert (budget.complexity, budget.exploration_steps) == (None, 12)
    assert budget.detect_complexity(query) is complexity is budget.complexity
    assert (budget.exploration_steps, budget.synthesis_steps) == (exploration, 15 - exploration)


def test_the_floor_is_exact_and_at_least_one():
    for percent in range(101):
        for total in (1, 2, 10, 90, 100, 10**18):
            budget = StepBudget(total, synthesis_ratio=percent / 100, medium_ratio=percent / 100)
            assert budget.exploration_steps == max(1, total * (100 - percent) // 100)
            budget.detect_complexity("How does login work?")
            assert budget.exploration_steps == max(1, total * percent // 100)


def test_spending_steps():
    budget = StepBudget(10)
    assert budget.increment(7) == 7
    assert (budget.can_explore, budget.must_synthesize, budget.remaining_exploration_steps) == (
        True,
        False,
        1,
    )
    budget.increment()
    assert (budget.can_explore, budget.must_synthesize, budget.is_in_synthesis) == (False, True, False)
    budget.set_total_steps(20)
    assert (budget.can_explore, budget.remaining_steps) == (True, 12)
    budget.increment(50)
    assert (budget.remaining_steps, budget.remaining_exploration_steps) == (0, 0)


def test_explicit_synthesis_and_reset():
    budget = StepBudget()
    budget.detect_complexity("What is it?")
    budget.increment()
    budget.enter_synthesis()
    assert (budget.is_in_synthesis, budget.must_synthesize, budget.can_explore) == (True, True, False)
    budget.reset()
    assert budget.status() == StepBudget().status()


def test_threads_each_get_their_own_step():
    budget = StepBudget()
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(budget.increment, [1] * 500)) == list(range(1, 501))


@pytest.mark.parametrize(
    ("name", "value"),
    [("total_steps", 0), ("total_steps", 2.5), ("simple_ratio", 1.1), ("synthesis_ratio", float("nan"))],
)
def test_bad_options_are_named(name, value):
    with pytest.raises(ConfigurationError, match=name):
        StepBudget(**{name: value})
