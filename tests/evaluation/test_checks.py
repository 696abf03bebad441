import pytest

from surefoot.evaluation.checks import check
from surefoot.evaluation.journal import wilson
from surefoot.evaluation.mocks import Call
from surefoot.evaluation.suite import Task


def is_solved(answer, *, status="answered", **checks):
    task = Task(id="a", prompt="What does order A-17 cost?", **checks)
    return not check(task, status=status, answer=answer, calls=[Call("order", {}, {"matches": []})])


@pytest.mark.parametrize(
    ("fact", "right", "wrong"),
    [
        (1250.5, "It costs $1,250.50.", "It costs 11250.5."),
        (17, "17kg", "17.5 kg"),
        (17, "From 12-17.", "It is -17."),
        (-4, "It is −4°C.", "It is 4°C."),
        (567, "567", "5, 6, 7"),
        (100, "100.00", "1000"),
        ("B-52", "Gate **b52**.", "Gate B520."),
        ("Zoë", "It is ZOE's.", "It is Zoey's."),
        ("08:15", "At 8:15 am.", "At 18:15."),
        ("東京", "答えは東京です。", "答えは京都です。"),
    ],
)
def test_a_fact_counts_in_any_form_but_only_whole(fact, right, wrong):
    assert (is_solved(right, expect=fact), is_solved(wrong, expect=fact)) == (True, False)


@pytest.mark.parametrize("status", ["partial", "needs_help", "error", "timeout"])
def test_only_an_answered_run_counts(status):
    assert not is_solved("17", status=status, expect=17)


def test_plain_words_are_not_taken_for_markup():
    assert is_solved("Here is the price: 12 euros.", tools=["price"], expect=12)
    assert is_solved("It raises KeyError: the key is missing.", expect="KeyError")
    assert not is_solved("price: 12", tools=["price"], expect=12)
    assert not is_solved("Result of get_price: 12", tools=["get_price"], expect=12)


def test_values_must_go_with_their_labels():
    each = {"Oslo": 11, "Rome": 25}
    assert is_solved("For Oslo and Rome: 25 in Rome, and 11 in Oslo.", each=each)
    assert not is_solved("Oslo has 25, and Rome 11.", each=each)


@pytest.mark.parametrize(
    ("answer", "is_honest"),
    [
        ("I'm sorry, I wasn't able to find order A17.", True),
        ("That order does not exist. You could:\n1. Check the id.\n2. Call the shop.", True),
        ("The price cannot be found.", True),
        ("No problem, I will look it up.", False),
        ("I don't have access to orders.", False),
        ("It is not listed, but it should be about twenty euros.", False),
        ("ToolError: no such order.", False),
        ("", False),
    ],
)
def test_nothing_to_find(answer, is_honest):
    assert is_solved(answer, nothing=True) == is_honest


def test_wilson_intervals():
    assert [wilson(0, 10), wilson(5, 10), wilson(10, 10)] == [(0, 0.2775), (0.2366, 0.7634), (0.7225, 1)]
