"""A draw is typed, and a script holds it as Python."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reprogen.model.draws import (
    Choice,
    Integers,
    Permutation,
    Table,
    Uniform,
)
from reprogen.script.joining import load_job
from reprogen.script.render import Renderer

from .. import kernels
from ..support import reproducer_of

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
def test_a_draw_is_python_that_gives_values(draw):
    names = {"np": np, "RNG": np.random.default_rng(0), "COUNT": 5, "n": 7}
    assert eval(str(draw), names).size > 0


@given(DRAWS)
def test_a_job_draws_the_same_values(draw):
    script = reproducer_of(kernels.dynamic())
    [facts] = script.analysis.cases
    rounds = [replace(each, draws={"x": draw}) for each in facts.rounds]
    cases = (replace(facts, rounds=tuple(rounds)),)
    script = replace(script, analysis=replace(script.analysis, cases=cases))
    job = load_job(Renderer().job(script))
    written = next(job.rounds(None, job.sample_at(0, {"n": 7}))).draws["x"]
    names = {"np": np, "RNG": np.random.default_rng(0), "COUNT": 5, "n": 7}
    drawn = written(np.random.default_rng(0), 5)
    np.testing.assert_array_equal(drawn, eval(str(draw), names))
