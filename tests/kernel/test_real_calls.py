"""`capture` gives scripts the sizes, counts and tables of a program's own run."""

import json
from collections import Counter

import numpy as np
import pytest
import tvm
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax

import reprogen
from reprogen.faults.confirm.profiles import Usage, as_it_ran
from reprogen.kernel.real_calls import locate
from reprogen.model.finding import Values
from reprogen.script.read import read_file
from reprogen.script.supplied import supplied_arrays

from .. import kernels, models
from ..support import reproducer_of


def test_the_ranking_is_the_programs_profile(tmp_path, cli):
    module = models.relax_module(lambda x: relax.op.exp(relax.op.exp(x)), ("n", 8))
    unused = models.relax_module(relax.op.tanh)["main"]
    module["unused"] = unused.with_attr("global_symbol", "unused")
    with reprogen.capture(tmp_path / "out"):
        main = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
        for rows in [21, *[1] * 10, 13]:
            main(tvm.runtime.tensor(models.values((rows, 8))))
    script = read_file(tmp_path / "out/main_tir_exp.py")
    counts = {each.sizes["n"]: each.calls for each in script.real_calls}
    assert counts == {1: 20, 13: 2, 21: 2}
    assert script.inputs is None
    assert sorted(sample["n"] for sample in script.samples) == [1, 13, 21]
    assert "WEIGHT = 0\n" in (tmp_path / "out/unused_tir_tanh.py").read_text()
    code, out, _ = cli("run", "out", "--max-time", 0, "--json", "-")
    [ranking] = json.loads(out)["ranking"]
    assert code == 0
    assert [kernel["weight"] for kernel in ranking["kernels"]] == [24]


@pytest.mark.parametrize("keep_values", [False, True])
def test_tables_of_offsets_are_stored_and_no_float_is(keep_values, tmp_path, cpu):
    table = 'T.Buffer((2,), "int32")'
    signature = f'x: T.Buffer((64,), "float32"), starts: {table}, lengths: {table}, '
    body = """
        for row in range(2):
            y[row] = T.float32(0)
            for k in range(lengths[row]):
                y[row] = y[row] + x[starts[row] + k]
    """
    text = kernels.prim_func(signature + 'y: T.Buffer((2,), "float32")', body)
    tables = {"starts": np.int32([0, 20]), "lengths": np.int32([20, 44])}
    with reprogen.capture(tmp_path, keep_values=keep_values):
        built = tvm.tirx.build(tvm.script.from_source(text), "llvm")
        args = np.full(64, models.SECRET), *tables.values(), np.zeros(2, "float32")
        built["kernel"](*map(tvm.runtime.tensor, args))
    stored = supplied_arrays(read_file(path := tmp_path / "kernel.py").inputs, path)
    assert stored.keys() == tables.keys()
    assert np.array_equal(stored["lengths"], tables["lengths"]) == keep_values
    assert cpu(path).checks == {"matched"}


def test_the_programs_own_instrument_and_timer_still_work(tmp_path):
    seen = []
    with reprogen.capture(tmp_path):
        built = tvm.compile(models.relax_module(relax.op.exp), "llvm")
        machine, x = relax.VirtualMachine(built, tvm.cpu()), tvm.runtime.tensor(
            models.values()
        )
        assert machine.time_evaluator("main", tvm.cpu(), number=2)(x).mean > 0
        machine.set_instrument(lambda func, name, *_: seen.append(name))
        machine["main"](x)
    assert "tir_exp" in seen


def test_an_imported_models_kernels_name_their_nodes(tmp_path, save, cli):
    path = save(models.onnx_layers().SerializeToString(), "model.onnx")
    scripts = {
        p.name: read_file(p).pair.sources
        for p in reprogen.generate(path, tmp_path / "g")
    }
    name = "main_fused_matmul_tir_abs_broadcast_to.py"
    assert scripts[name] == ("layer/product", "layer/curved", "layer/chosen")
    assert scripts["main_tir_tanh.py"] == ("layer/y",)
    out = cli("run", f"g/{name}", "--target", "llvm", "--max-time", 0)[1]
    assert "layer/product" in out


DYNAMIC = reproducer_of(kernels.dynamic("x[v]", x="2 * n + 1"))


@given(
    st.dictionaries(st.integers(1, 5000), st.integers(1, 99), min_size=1, max_size=30)
)
def test_every_call_is_counted_at_a_size_that_occurred(counts):
    usage = Usage(Counter({((2 * n + 1,), (n,)): count for n, count in counts.items()}))
    assert all(
        locate(DYNAMIC.pair, key) == (0, {"n": key[1][0]}) for key in usage.counts
    )
    fitted, _ = as_it_ran(DYNAMIC, usage, "kernel.py", Values.PRIVATE)
    sizes = [sample["n"] for sample in fitted.samples]
    assert set(sizes) <= set(counts)
    assert len(sizes) == min(len(counts), 8)
    assert fitted.pair.calls == sum(counts.values())
