"""One table of edge cases gets one verdict, wherever outputs are compared."""

import ml_dtypes  # noqa: F401  it tells NumPy of bfloat16
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprogen.engine.worker import harness_options
from reprogen.faults.diagnose.rounding import worst_error
from reprogen.faults.export.closeness import closeness
from reprogen.harness.device import Device
from reprogen.harness.helpers.relax import difference
from reprogen.harness.inputs import Inputs, Round
from reprogen.harness.trial import Trial
from reprogen.model.options import RunOptions
from reprogen.script.render import Renderer

INF, NAN = np.inf, np.nan
# Whether it is right; the type, rtol, what came and what was expected.
CASES = {
    "equal": (True, "float32", 0, [1, -2], [1, -2]),
    "within": (True, "float32", 0.01, [1.01, 2], [1, 2]),
    "outside": (False, "float32", 0.01, [1.05, 2], [1, 2]),
    "small beside typical ones": (
        True,
        "float32",
        0.01,
        [0.005, 1, 1, 1],
        [0, 1, 1, 1],
    ),
    "all zero expected": (False, "float32", 0.03, [0.02] * 4, [0] * 4),
    "all zero came": (False, "float32", 0.03, [0] * 4, [1e-9] * 4),
    "a mask widens nothing": (False, "float32", 0.01, [-1e9, -1e9, 2], [-1e9, -1e9, 1]),
    "all are large": (True, "float32", 0.01, [1e6, 1e9, 1e9], [0, 1e9, 1e9]),
    "NaN in both": (True, "float32", 0.01, [NAN, 1], [NAN, 1]),
    "NaN came": (False, "float32", 0.01, [NAN, 1], [1, 1]),
    "NaN expected": (False, "float32", 0.01, [1, 1], [NAN, 1]),
    "infinity in both": (True, "float32", 0.01, [INF, 1], [INF, 1]),
    "the other infinity": (False, "float32", 0.01, [-INF, 1], [INF, 1]),
    "infinity came": (False, "float16", 0.01, [INF, 1], [100, 1]),
    "infinity expected": (False, "float32", 0.01, [3e38, 1], [INF, 1]),
    "too large for the type": (True, "float16", 0.01, [INF, 1], [1e6, 1]),
    "signed zeros": (True, "float32", 0, [-0.0], [0.0]),
    "flushed to zero": (True, "float32", 1e-7, [0], [1e-39]),
    "a subnormal step": (True, "float16", 1e-3, [6e-8], [1.2e-7]),
    "rounded to nearest": (True, "bfloat16", 0, [1 + 2**-7], [1 + 2**-7 - 2**-10]),
    "truncated": (False, "bfloat16", 0, [1], [1 + 2**-7 - 2**-10]),
    "a tie away from even": (False, "float16", 0, [1 + 2**-10], [1 + 2**-11]),
    "an integer off by one": (False, "int32", 0.01, [1001], [1000]),
    "equal integers": (True, "int64", 0, [2**40], [2**40]),
    "a wrong truth": (False, "bool", 0.2, [1, 1], [1, 0]),
}


def by_a_kernels_script(got, want, rtol):
    device = Device(Trial(harness_options(RunOptions())), None, None)
    output = device.compare(Inputs(None, Round("random", rtol, {}), {}), "y", got, want)
    return not (output.errors > output.rtol).any()


def by_a_module_script(got, want, rtol):
    return not difference([got], [want], rtol)


def by_a_diagnosis(got, want, rtol):
    return worst_error(got, want) <= rtol


def by_an_export(got, want, rtol):
    macros = Renderer().jinja.get_template("closeness.j2").module
    source = macros.require_close(
        closeness([rtol], [got.dtype.name]), "assert_allclose"
    )
    names = {"np": np, "outputs": [got], "expected": [want]}
    try:
        with np.errstate(over="ignore"):
            exec(source, names | {"assert_allclose": np.testing.assert_allclose})
    except AssertionError:
        return False
    return True


JUDGES = [by_a_kernels_script, by_a_module_script, by_a_diagnosis, by_an_export]


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("name", CASES)
def test_each_edge_case_has_one_verdict(name, judge):
    is_right, dtype, rtol, got, want = CASES[name]
    wide = "float64" if "float" in dtype else dtype
    assert judge(np.array(got, dtype), np.array(want, wide), rtol) == is_right


@given(
    st.lists(
        st.floats(-5e4, 5e4) | st.sampled_from([0, INF, NAN, -1e9]),
        min_size=1,
        max_size=9,
    ),
    st.sampled_from([0, 1e-4, 0.02, 0.5]),
    st.sampled_from(["float32", "float64"]),
)
def test_all_agree_on_any_values(values, error, dtype):
    """The errors are well to one side of the tolerance, within which they differ by a rounding."""
    want = np.array(values)
    got = (want * (1 + error)).astype(dtype)
    assert len({judge(got, want, 0.001) for judge in JUDGES}) == 1


def test_an_export_gives_each_output_its_own_floor():
    [(_, wide), (_, narrow)] = closeness([0, 0], ["float32", "float16"]).tolerances
    assert wide < 1e-30 < narrow
