"""Every form of input gives the same scripts, and a bad one a clear message."""

import io
import json
import re
import sys
import textwrap

import onnx
import pytest
import tvm
from onnx import helper

import reprogen
from reprogen.system import files

from .. import kernels

MODEL = kernels.chain(double="x[v] * T.float32(2)", bend="T.exp(x[v])")
IMPORTS = '"""A model."""\nfrom tvm.script import ir as I, relax as R, tirx as T\n'


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def clean(tmp_path, save):
    reprogen.generate(save(MODEL, "clean/model.py"), tmp_path / "expected")
    return contents(tmp_path / "expected")


@pytest.mark.parametrize(
    "text",
    [
        IMPORTS + MODEL,
        MODEL.replace("\n", "\r\n"),
        MODEL.encode("utf-8-sig"),
        MODEL.replace("\n", "\r\n").encode("utf-16"),
        MODEL.encode("utf-16-le"),
        textwrap.indent(MODEL, "    "),
        textwrap.indent(MODEL, "> "),
        MODEL.replace("    ", "\t"),
        MODEL.replace("    ", "\xa0" * 4),
        MODEL.replace("class", "\x1b[1;32mclass\x1b[0m"),
        f"It fails:\n\n```python\n{MODEL}```\n\nwith\n\n```\ntvm.error.InternalError: it broke here\n```\n",
        "1. Run\n" + textwrap.indent(f"```\n{MODEL}```\n", "   "),
        f'"""Use:\n```python\nimport tvm\n```\n"""\n{MODEL}print("chatter")\n',
    ],
    ids=range(13),
)
def test_text_as_people_pass_it_on(text, save, tmp_path, clean):
    reprogen.generate(save(text), tmp_path / "out")
    assert contents(tmp_path / "out") == clean


def test_text_in_another_encoding_is_refused_with_its_line(save, cli):
    code, _, err = cli("generate", save(f"\n# caf\xe9\n{MODEL}".encode("cp1252")))
    assert code == 2
    assert "model.py: line 2" in err


def test_objects_json_names_and_stdin(save, tmp_path, clean, cli, monkeypatch):
    module = tvm.script.from_source(MODEL)
    before = module.script()
    maker = save(
        f"import tvm\ndef make():\n    return tvm.script.from_source({MODEL!r})\n",
        "maker.py",
    )
    sources = [
        module,
        save(tvm.ir.save_json(module), "m.json"),
        save(before),
        f"{maker}:make",
        f"{save(MODEL, 'two.py')}:Module",
    ]
    for index, source in enumerate(sources):
        reprogen.generate(source, tmp_path / str(index), model_name="model")
        assert contents(tmp_path / str(index)) == clean
    assert module.script() == before
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(MODEL.encode("utf-16")))
    )
    assert cli("generate", "-", "-o", "piped", "--model-name", "model")[0] == 0
    assert contents(tmp_path / "piped") == clean


def with_constant():
    x = tvm.relax.Var("x", tvm.relax.TensorType((4,), "float32"))
    builder = tvm.relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(x + tvm.relax.const([1.5, 2.5, 3.5, 4.5], "float32"))
    return builder.get()


def test_metadata(save):
    [pair] = reprogen.list_pairs(save(with_constant().script(show_meta=True)))
    assert pair["cases"][0]["signature"] == "float32[4], float32[4], float32[4]"


def test_printed_dynamic_sizes_with_type_parameters(save):
    printed = tvm.script.from_source(kernels.dynamic()).script(
        extra_config={"script.use_pep695": True}
    )
    assert "def kernel[n]" in printed
    assert (
        reprogen.list_pairs(save(printed))[0]["cases"][0]["signature"]
        == "float32[n], float32[n]"
    )


def test_bare_functions_of_one_name_are_all_kept(save):
    text = (
        kernels.elementwise("x[v]")
        + kernels.elementwise("T.exp(x[v])")
        + kernels.elementwise("x[v]")
    )
    assert len({pair["script"] for pair in reprogen.list_pairs(save(text))}) == 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.py", None, "no such file"),
        ("empty.py", " \n", "empty"),
        ("cut.py", MODEL[:150], "cut short"),
        ("cut.json", '{"root_index": 3, "nodes": [', "cut short"),
        ("other.json", "[1, 2]", "not TVM's"),
        ("binary.py", bytes(range(256)), "binary"),
        ("bad.onnx", b"\xff" * 64, "not ONNX"),
        ("bad.pt2", b"\xff" * 64, "not a torch.export archive"),
        ("meta.py", with_constant().script(), "show_meta=True"),
        ("plain.py", "x = 1\n", "defines no IRModule"),
        (
            "raises.py",
            "\nimport absent_module\n",
            "line 2: running the file raised ModuleNotFoundError",
        ),
        ("exits.py", "raise SystemExit(0)\n", "SystemExit"),
        (
            "typo.py",
            kernels.elementwise("z[v]"),
            "line 6: TVM can't parse this: Undefined variable: z",
        ),
        ("both.py", MODEL + MODEL.replace("Module", "Other"), "both.py:Other"),
        ("deep.py", kernels.elementwise("(" * 500 + "1" + ")" * 500), "levels deep"),
        ("long.py", kernels.elementwise(" + ".join(["x[v]"] * 100_000)), "levels deep"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_bad_input(name, content, cause, save, cli, tmp_path):
    if content is not None:
        save(content, name)
    code, out, err = cli("generate", name)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert name in err
    assert cause in err
    assert not (tmp_path / "generated").exists()


def test_nesting_just_under_the_limit(script):
    assert script(kernels.elementwise(" + ".join(["x[v]"] * 185))).exists()


def test_size_limit(cli, tmp_path):
    with (tmp_path / "huge.py").open("wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    code, _, err = cli("list", "huge.py")
    assert code == 2
    assert "256 MiB" in err


def test_onnx_sizes_stay_symbolic_unless_fixed(cli, tmp_path):
    tensors = [
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["batch size", 8])]
        for n in "xy"
    ]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", *tensors)
    onnx.save(helper.make_model(graph), tmp_path / "net.onnx")

    def shape(*options):
        [pair] = json.loads(cli("list", "net.onnx", "--json", "-", *options)[1])[
            "pairs"
        ]
        return pair["cases"][0]["args"][0]["shape"]

    assert shape() == ["batchsize", 8]
    assert shape("--input-shape", "x=3,8") == [3, 8]
    assert cli("generate", "net.onnx")[0] == 0
    code, _, err = cli("list", "net.onnx", "--input-shape", "z=3,8")
    assert code == 2
    assert "x=batch size,8" in err


OLD = """
from dlight_bench import DlightBench
from tvm.script import tir as T

@T.prim_func
def kernel(x: T.Buffer[(8,), "float32"], y: T.Buffer((8,), "float32")):
    T.func_attr({"tir.noalias": T.bool(True)})
    t = T.alloc_buffer((8,))
    for i in range(8):
        with T.block("T.block("):
            v = T.axis.spatial(8, i)
            T.block_attr({"note": 1})
            t[v] = x[v]
            y[v] = t[v]

DlightBench.register_bench_workload(kernel, "m", "kernel")
"""


def test_old_dialect(script, cpu):
    new = (
        OLD.replace("import tir", "import tirx")
        .replace("prim_func", "prim_func(s_tir=True)")
        .replace('[(8,), "float32"]', '((8,), "float32")')
        .replace('"tir.noalias": T.bool(True)', '"tirx.noalias": True')
        .replace("T.alloc_buffer", "T.sblock_alloc_buffer")
        .replace("with T.block(", "with T.sblock(")
        .replace("T.block_attr", "T.sblock_attr")
    )

    body = new[new.index("@T") : new.index("DlightBench.")].replace(
        '"T.block("', '"T.block\\x28"'
    )
    assert not re.search(r"T\.block\(|tir\.noalias", body)
    assert script(OLD).read_text() == script(body).read_text()
    assert cpu(script(OLD)).checks == {"matched"}


def test_old_call_tir_with_scalars_last(save):
    text = """
        @I.ir_module
        class Module:
            @T.prim_func
            def shift(x: T.Buffer((8,), "int64"), y: T.Buffer((8,), "int64"), n: T.int64):
                for i in range(8):
                    with T.block("y"):
                        v = T.axis.spatial(8, i)
                        y[v] = x[v] + n

            @R.function
            def main(x: R.Tensor((8,), "int64"), s: R.Shape(["n"])):
                n = T.int64()
                y = R.call_tir(Module.shift, (x,), out_sinfo=R.Tensor((8,), "int64"), tir_vars=R.shape([n]))
                return y
    """
    [pair] = reprogen.list_pairs(save(text))
    assert pair["cases"][0]["signature"] == "int64[8], scalar int64 = n, int64[8]"


def test_script_of_tvms_own_extractor(save):
    from tvm.s_tir.dlight.benchmark import extract_prim_func

    func = tvm.script.from_source(kernels.dynamic())
    args = [((24,), "float32")] * 2
    text = extract_prim_func(
        "net",
        "decode",
        "twice",
        func,
        func_args=args,
        dym_var_dict={},
        weight=7,
        target="llvm",
    )
    [pair] = reprogen.list_pairs(save(text))
    assert (pair["model"], pair["script"], pair["calls"]) == (
        "net",
        "decode_twice.py",
        7,
    )
    assert pair["cases"][0]["signature"] == "float32[24], float32[24]"


@pytest.mark.parametrize("verb", ["generate", "list"])
def test_a_tvm_that_does_not_import(verb, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", None)
    code, _, err = cli(verb)
    assert code == 2
    assert "apache-tvm-ffi==0.1.12" in err
