"""Extraction leaves nothing out."""

import json
import re

import pytest
import tvm
import tvm_ffi
from tvm import relax, te

import reprogen
from reprogen.frontend.extract import printing
from reprogen.script.opening import open_kernel
from reprogen.script.read import read_file

from .. import kernels

F = '"float32"'
TWICE = re.sub(r"\bn\b", "size", kernels.dynamic(name="twice")).replace(
    "(s_tir", "(private=True, s_tir"
)


def model(signature, *lines, members=(TWICE,)):
    main = f"@R.function(pure=False)\ndef main({signature}):\n" + "".join(
        f"    {line}\n" for line in lines
    )
    return 'n = TypeVar("n")\nm = TypeVar("m")\n' + kernels.module(*members, main)


def cases(pairs):
    return {
        p["script"]: [(c["calls"], c["signature"]) for c in p["cases"]] for p in pairs
    }


def test_branches_nested_functions_and_direct_calls(save):
    text = model(
        f'c: R.Tensor((), "bool"), a: R.Tensor((8,), {F}), b: R.Tensor((20,), {F}), d: R.Tensor((5,), {F})',
        "@R.function",
        f"def inner(z: R.Tensor((20,), {F})) -> R.Tensor((20,), {F}):",
        f"    w = R.call_tir(Module.twice, (z,), out_ty=R.Tensor((20,), {F}))",
        "    return w",
        "if c:",
        f"    y = R.call_tir(Module.twice, (a,), out_ty=R.Tensor((8,), {F}))",
        "else:",
        f"    y = R.call_tir(Module.twice, (a,), out_ty=R.Tensor((8,), {F}))",
        "Module.twice(d, d)",
        "r = inner(b)",
        "return y, r",
    )
    assert cases(reprogen.list_pairs(save(text))) == {
        "main_twice.py": [
            (1, "float32[20], float32[20]"),
            (2, "float32[8], float32[8]"),
            (1, "float32[5], float32[5]"),
        ]
    }


def test_relations_and_bounds_hold_in_every_sample(script, cpu):
    text = model(
        f"s: R.Shape([n]), a: R.Tensor(((n + 7) // 8 * 2,), {F})",
        'R.func_attr({"tir_var_upper_bound": {"n": 100}, "tir_var_lower_bound": {"n": 3}})',
        "k = T.int64()",
        f"b = R.match_cast(a, R.Tensor((k,), {F}))",
        f"y = R.call_tir(Module.twice, (b,), out_ty=R.Tensor((k,), {F}))",
        "return y",
    )
    path = script(text)
    rows = cpu(path).rows
    assert [(row["variables"], row["shapes"]) for row in rows] == [
        ({"n": 3}, [[2], [2]]),
        ({"n": 100}, [[26], [26]]),
    ]
    refused = cpu(path, "--var", "n=101")
    assert refused.code == 2
    assert "n <= 100" in refused.text
    with pytest.raises(reprogen.ReprogenError, match="n <= 100"):
        script(text, variables={"n": 101})


def test_sizes_that_the_kernel_ties_together(script):
    text = model(
        f"a: R.Tensor((n,), {F}), b: R.Tensor((m,), {F})",
        "Module.twice(a, b)",
        "return b",
    )
    samples = read_file(script(text)).samples
    assert len(samples) > 2
    assert all(sample["n"] == sample["m"] for sample in samples)


def test_unknown_shapes_come_from_the_kernel(save):
    text = model(f"a: R.Tensor(dtype={F}, ndim=1)", "Module.twice(a, a)", "return a")
    assert cases(reprogen.list_pairs(save(text))) == {
        "main_twice.py": [(1, "float32[size], float32[size]")]
    }


def test_scalars_tuples_and_unusual_types(script, cpu):
    kernel = kernels.prim_func(
        'x: T.Buffer((8,), "bfloat16"), z: T.Buffer((), "int8"), k: T.int64, g: T.float32, on: T.bool, '
        'big: T.Buffer((8,), "bool"), y: T.Buffer((8,), "bfloat16")',
        """
        for i in range(8):
            big[i] = x[i] > T.bfloat16(0) and on
            y[i] = T.Cast("bfloat16", T.Cast("float32", x[i]) * g + T.Cast("float32", k + z[()]))
        """,
    )
    out = 'out_ty=[R.Tensor((8,), "bool"), R.Tensor((8,), "bfloat16")]'
    text = model(
        'x: R.Tensor((8,), "bfloat16"), z: R.Tensor((), "int8"), s: R.Shape([n])',
        f"a = R.call_tir(Module.kernel, (x, z, n * 2, T.float32(0.25), T.bool(True)), {out})",
        f"b = R.call_tir(Module.kernel, (x, z, n * 2, T.float32(3), T.bool(True)), {out})",
        "return a, b",
        members=[kernel],
    )
    outcome = cpu(script(text, variables={"n": 5}))
    assert [row["shapes"][:4] for row in outcome.rows] == [
        [[8], [], 10, 0.25],
        [[8], [], 10, 3.0],
    ]
    assert outcome.checks == {"matched"}


def test_in_place_kernels_get_fresh_inputs(script, cpu):
    text = model(
        f"x: R.Tensor((64,), {F}), y: R.Tensor((64,), {F})",
        f"z = R.call_tir_inplace(Module.kernel, (x, y), inplace_indices=[1], out_ty=R.Tensor((64,), {F}))",
        "return z",
        members=[kernels.elementwise("y[v] + x[v]")],
    )
    path = script(text)
    assert open_kernel(path).analysis.cases[0].fill[1].role == "inout"
    assert cpu(path, "--rounds", 3).checks == {"matched"}


def test_helpers_travel_with_their_caller(script, cpu):
    helper = kernels.prim_func(
        'p: T.handle("float32"), q: T.handle("float32")',
        f"""
        a = T.decl_buffer((64,), {F}, data=p)
        b = T.decl_buffer((64,), {F}, data=q)
        for i in range(64):
            b[i] = a[i] * a[i]
        """,
        "zeta",
    ).replace("(s_tir", "(private=True, s_tir")
    outer = kernels.prim_func(
        f"x: T.Buffer((64,), {F}), y: T.Buffer((64,), {F})",
        "Module.zeta(x.data, y.data)",
    )
    path = script(
        kernels.module(helper, outer, kernels.calling("kernel")), reference=squares
    )
    assert cpu(path).checks == {"matched"}


def squares(x):
    return x * x


def test_operators_are_fused_and_uncalled_kernels_survive(save, cli):
    text = model(
        f"x: R.Tensor((n, 8), {F}), w: R.Tensor((8, 4), {F})",
        "with R.dataflow():",
        "    y = R.nn.relu(R.matmul(x, w))",
        "    u = R.unique(y)",
        f'    e = R.call_dps_packed("my.gemm", (y,), out_ty=R.Tensor((4,), {F}))',
        "    R.output(u, e)",
        "return u, e",
    )
    code, out, _ = cli("list", save(text), "--json", "-")
    listed = json.loads(out)
    assert code == 0
    assert [(p["relax_func"], p["prim_func"], p["calls"]) for p in listed["pairs"]] == [
        ("main", "fused_matmul_relu", 1),
        (None, "twice", 0),
    ]
    assert [each["name"] for each in listed["omitted"]] == [
        "my.gemm",
        "relax.run.unique",
    ]
    assert (
        "no script for main: my.gemm: an external function"
        in cli("generate", "model.py")[1]
    )


def test_one_bad_kernel_stops_nothing_and_keeps_its_old_script(
    save, cli, tmp_path, monkeypatch
):
    save(kernels.chain(good="x[v]", bad="T.exp(x[v])"))
    cli("generate", "model.py")
    (tmp_path / "generated/main_good.py").unlink()
    real = printing.portable
    monkeypatch.setattr(
        printing,
        "portable",
        lambda text, name: real(text, name) if name == "good" else 1 / 0,
    )
    code, out, _ = cli("generate", "model.py")
    assert code == 1
    assert "bad: can't be extracted: ZeroDivisionError" in out
    assert len(list((tmp_path / "generated").iterdir())) == 2


@pytest.mark.parametrize(
    "name", ["lambda", "9x", "range", "T", 'a"b\'\'\'"""\n{{ 7*7 }}{% raw %}\\']
)
def test_any_name_stays_text(name, script, cpu):
    n = tvm.tirx.Var(name, "int64")
    x = relax.Var(name, relax.TensorType((n,), "float32"))
    builder = relax.BlockBuilder()
    with builder.function(name, [x]):
        builder.emit_func_output(
            builder.emit_te(
                lambda a: te.compute(a.shape, lambda i: a[i] + 1, name),
                x,
                primfunc_name_hint=name + "k",
            )
        )
    path = script(builder.get(), model_name=name)
    outcome = cpu(path)
    assert outcome.checks == {"matched"}
    assert [outcome.result[key] for key in ("model", "relax_func", "prim_func")] == [
        name,
        name,
        name + "k",
    ]


def test_kernel_parses_back_equal(script):
    func = tvm.script.from_source(kernels.dynamic(y="(n + 7) // 8"))
    assert tvm_ffi.structural_equal(
        tvm.script.from_source(read_file(script(func)).pair.kernel), func
    )


def test_upstream_extraction_api(tmp_path, save, cpu):
    module = tvm.script.from_source(
        kernels.module(kernels.dynamic(name="twice"), kernels.calling("twice", "twice"))
    )
    calls, variables = reprogen.extract_all_func_info_from_relax(module)
    main, twice = map(module.get_global_var, ("main", "twice"))
    [(args, weight)] = calls[main][twice]
    assert (len(args), weight, variables[main]) == (2, 2, {})
    shapes, sizes = reprogen.extract_func_info_from_prim_func(module["twice"])
    assert sizes == {"n": "int64"}
    assert [dtype for _, dtype in shapes] == ["float32"] * 2

    def rows(**options):
        text = reprogen.extract_prim_func(
            "net", "main", "twice", module["twice"], **options
        )
        return [
            (row["shapes"][0], row["weight"]) for row in cpu(save(text, "s.py")).rows
        ]

    assert rows(func_args=args, weight=weight) == [([64], 2)]
    assert len(rows()) == 5
    assert rows(func_args=shapes, dym_var_dict=sizes, sample_number=2) == [
        ([1], 1),
        ([131], 1),
    ]
    assert rows(func_args=[(("k * 2",), "float32")] * 2, sample_number=1) == [([2], 1)]
    with tvm.target.Target("nvidia/nvidia-h100"):
        assert reprogen.extract_from_relax(module, "net", str(tmp_path / "out")) is None
    assert read_file(tmp_path / "out/main_twice.py").target == "nvidia/nvidia-h100"
