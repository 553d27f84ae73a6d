"""The one reader: it never fails, and nothing that follows from it goes by a name."""

import ast
import dataclasses
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import te, topi

from reprogen.frontend.extract.cases import make_pair
from reprogen.kernel.analysing import analyse
from reprogen.kernel.analysis.soundness import doubts_about
from reprogen.kernel.ir.reader import read_kernel
from reprogen.kernel.text.syntax import entry_of, functions_in
from reprogen.model.formulas import evaluate
from reprogen.script.read import read_file

from .. import kernels
from ..support import ROOT, reproducer_of

TIRX = {
    node.name: ast.unparse(node) + "\n"
    for node in functions_in(
        ast.parse((ROOT / "benchmarks/tirx_kernels.py.txt").read_text())
    )
}
BUILT_IN = [
    read_file(path) for path in sorted((ROOT / "generated").glob("decode_*.py"))
]
SUBJECTS = [
    *BUILT_IN,
    reproducer_of(
        kernels.elementwise("t[k[v]] * x[v]", t="float32", k="int32", x="float32")
    ),
    reproducer_of(kernels.elementwise("T.log(a[v]) / b[v]", a="float32", b="float32")),
    reproducer_of(kernels.thread_bound()),
]
# Each would mislead a search of the text, or hide a name that the NumPy form uses.
MISLEADING = [
    "float16_in",
    "bfloat16_ref",
    "float64",
    "np",
    "math",
    "device_entry",
    "thread_binding",
    "tanh_",
    "b",
    "bs",
    "batch",
    "sm_scale",
    "q",
    "pages",
    "lse",
    "reference",
    "where_",
    "a1",
    "z9",
    "Cast",
    "init",
]


def renamed(text, words):
    """With every name of the kernel's own changed, and how each was."""
    function = entry_of(tree := ast.parse(text))
    stored = (
        n.id
        for n in ast.walk(function)
        if isinstance(getattr(n, "ctx", 0), ast.Store) and hasattr(n, "id")
    )
    own = dict.fromkeys(
        [function.name, *(arg.arg for arg in function.args.args), *stored]
    )
    new = dict(
        zip(own, [*words, *(f"n{99 - k}" for k in range(len(own)))], strict=False)
    )
    for node in ast.walk(tree):
        for field in ("id", "arg", "name"):
            if getattr(node, field, None) in new and not isinstance(node, ast.keyword):
                setattr(node, field, new[getattr(node, field)])
    return ast.unparse(tree) + "\n", new


def by_position(pair, samples):
    """Its analysis, with each parameter's number in place of its name."""
    analysis = dataclasses.asdict(analyse(pair, lambda _: samples)[1])
    text = json.dumps(analysis | {"numpy_kernel": None, "entry": None})
    numbers = {name: n for n, name in enumerate(read_kernel(pair.kernel).names)}
    return re.sub(
        r'(?<!"promote": )"(\w+)"', lambda m: f'"{numbers.get(m[1], m[1])}"', text
    )


@settings(max_examples=40)
@given(st.sampled_from(SUBJECTS), st.permutations(MISLEADING))
def test_renaming_anything_changes_no_analysis(script, words):
    other = replace(script.pair, kernel=renamed(script.pair.kernel, words)[0])
    assert by_position(other, script.samples) == by_position(
        script.pair, script.samples
    )


def test_a_name_hides_no_wrong_constant(miscompiled):
    kernel = kernels.elementwise("float16_in[v] * T.float32(3)", float16_in="float32")
    assert miscompiled(kernel, "(3.0)", "(3.003)").checks == {"mismatched"}


def test_a_loop_with_a_step_stays_inside():
    kernel = kernels.prim_func(
        'x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")',
        "for i in range(0, 64, 2):\n    y[i] = x[i + 1]\n    y[i + 1] = x[i]",
    )
    assert reproducer_of(kernel).analysis.no_reference is None


def at_one_sample(kernel):
    script = reproducer_of(kernel)
    return replace(script, samples=script.samples[-1:])


# Two have `+=`, which TVM never prints, and one is all tile operations.
@pytest.mark.parametrize("name", sorted(TIRX.keys() - {"scalar", "matmul", "tiled"}))
def test_a_right_tirx_kernel_leaves_no_doubt(name):
    assert doubts_about(at_one_sample(TIRX[name])) == set()


def test_a_tirx_kernel_that_leaves_its_buffer_is_doubted():
    shrunk = TIRX["mirror"].replace("B: T.Buffer((512,)", "B: T.Buffer((256,)")
    assert len(doubts_about(at_one_sample(shrunk))) == 1


def test_sums_through_lets_are_sums():
    x, scale, shift = (te.placeholder(s, "float32") for s in [(4, 256), (256,), (256,)])
    func = te.create_prim_func(
        [x, scale, shift, topi.nn.layer_norm(x, scale, shift, [1])]
    )
    [case] = reproducer_of(func.script()).analysis.cases
    assert case.thinned is not None


ODD_VALUES = st.recursive(
    st.sampled_from(
        [
            "x[i]",
            "x",
            "x.data",
            "i",
            "nobody",
            "x[0:2]",
            "x[i, i]",
            '"text"',
            "[1]",
            "T.f()",
        ]
    ),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "({} + {})",
                "T.max({}, {})",
                "T.exp({}, {})",
                "T.Cast({}, {})",
                "x[{}]",
                "T.Let({}, where={})",
                "({} @ {})",
                "({} < {} < 3)",
                "T.call_extern({}, {})",
                'T.Cast("float32x4", {})',
                "T.address_of({})",
                "(lambda a: {})",
                "T.float32({})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)
ODD_STATEMENTS = st.builds(
    str.format,
    st.sampled_from(
        [
            "y[i] = {}",
            "y[{}] = 0",
            "y[i] += {}",
            "{}",
            "a = {}",
            "a, b = {}",
            "a: T.int32 = {}",
            "if {}: y[i] = 0",
            "while {}: break",
            "for j in {}: y[j] = 0",
            "assert {}",
            "return {}",
            "for j in range({}): y[j] = 0",
            "with {} as a: y[i] = a",
            "T.where({})",
            "a = T.match_buffer({}, (2,))",
            "a = T.alloc_buffer({})",
            "a = T.decl_buffer((2,), data={})",
        ]
    ),
    ODD_VALUES,
)


@settings(max_examples=400)
@given(st.lists(ODD_STATEMENTS, min_size=1, max_size=3))
def test_any_python_is_read_and_analysed(statements):
    body = "\n    ".join(["for i in range(4):", *statements])
    kernel = kernels.prim_func(
        'x: T.Buffer((4,), "int32"), y: T.Buffer((4,), "float32")', body
    )
    analysis = analyse(make_pair("m", "kernel", kernel, None), lambda _: [{}])[1]
    assert bool(analysis.numpy_kernel) != bool(analysis.no_numpy)


@pytest.mark.parametrize("terms", [150, 250, 900])
def test_a_very_long_expression_is_read(terms):
    script = reproducer_of(kernels.elementwise(" + ".join(["x[v]"] * terms)))
    assert evaluate(script.analysis.cases[0].rounds[1].rtols["y"], {}) > 0


def test_no_name_passes_for_a_thread(script, cpu):
    kernel = kernels.elementwise("device_entry[v]", device_entry="float32")
    assert cpu(script(kernel.replace('"y"', '"threadIdx.x"'))).checks == {"matched"}
