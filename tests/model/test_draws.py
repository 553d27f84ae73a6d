"""A draw is typed, and a script holds it as Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reprogen.model.draws import (
    Choice,
    Integers,
    Permutation,
    Table,
    Uniform,
    read_draw,
)

SIZES = st.integers(1, 99) | st.sampled_from(["n", "2 * n - 1", "max(n, 3)"])
NUMBERS = st.integers(-9, 9) | st.floats(width=32)
DRAWS = st.one_of(
    st.builds(Uniform, st.floats(-9, 0), st.floats(1, 1e30)),
    st.builds(Integers, st.integers(-9, 0), SIZES, st.just("int64")),
    st.builds(Permutation, st.just(0), SIZES),
    st.builds(
        Choice, st.tuples(NUMBERS, NUMBERS), st.just(()) | st.tuples(SIZES, SIZES)
    ),
    st.just(Choice((0, 2**64 - 1))),
    st.just(Table("np.arange(COUNT) % n")),
)


@given(DRAWS)
def test_a_draw_reads_back_as_its_own_type(draw):
    assert repr(read_draw(str(draw))) == repr(draw)


@given(DRAWS)
def test_a_draw_is_python_that_gives_values(draw):
    names = {"np": np, "RNG": np.random.default_rng(0), "COUNT": 5, "n": 7}
    assert eval(str(draw), names).size > 0


def test_reading_executes_nothing(tmp_path):
    read_draw(f"RNG.uniform(open({str(tmp_path / 'made')!r}, 'w'), 1, COUNT)")
    assert not (tmp_path / "made").exists()
