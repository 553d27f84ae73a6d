"""The one search and the one bisection, on lists of numbers."""

from hypothesis import given
from hypothesis import strategies as st

from reprogen.faults.bisecting import Answer, bisect
from reprogen.faults.reduce.search import Search, SearchBudget


def without_one(items):
    return (items[:n] + items[n + 1 :] for n in range(len(items)))


def searched(start, attempt, budget, keep=lambda _: None):
    search = Search(start, [without_one], attempt)
    search.run(budget, keep, lambda: None)
    return search


@given(st.sets(st.integers(0, 9), min_size=1), st.integers(1, 3))
def test_only_what_the_failure_needs_is_left(needed, workers):
    def attempt(items):
        return items if needed <= set(items) else None

    search = searched(tuple(range(10)), attempt, SearchBudget(workers=workers))
    assert search.best == tuple(sorted(needed))


def test_nothing_is_tried_twice():
    tried = []
    searched(
        (1, 2, 3, 4),
        lambda c: tried.append(c) or (c if 4 in c else None),
        SearchBudget(),
    )
    assert len(tried) == len(set(tried))


def test_a_spent_budget_keeps_the_start():
    kept = []
    search = searched((1, 2), lambda items: items, SearchBudget(seconds=0), kept.append)
    assert (kept, search.finished) == ([(1, 2)], False)


def test_an_interrupt_keeps_the_best_so_far():
    def attempt(items):
        if len(items) < 3:
            raise KeyboardInterrupt
        return items

    search = searched((1, 2, 3, 4), attempt, SearchBudget(workers=1))
    assert (search.best, search.interrupted) == ((2, 3, 4), True)


@given(st.integers(0, 20), st.sets(st.integers(0, 19)))
def test_a_bisection_finds_the_nearest_that_can_be_told(first_bad, untestable):
    def ask(step):
        if step in untestable:
            return Answer.CANT_TELL
        return Answer.BAD if step >= first_bad else Answer.GOOD

    testable = set(range(20)) - untestable
    good = max((step for step in testable if step < first_bad), default=None)
    bad = min((step for step in testable if step >= first_bad), default=None)
    found = bisect(range(20), ask)
    assert (found.last_good, found.first_bad) == (good, bad)
