"""Nothing that is meant to travel holds a user's values, name or folders."""

import base64
import getpass
import json
import re
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tvm import relax, te, topi

import reprogen
from reprogen.faults.diagnose.stand_ins import (
    LIKE_A_TABLE,
    Specials,
    StandIns,
    attempts,
)
from reprogen.faults.diagnose.storing import json_graph, module_of
from reprogen.harness.anonymity import anonymous
from reprogen.harness.helpers.private import without_values
from reprogen.model.failure import cause_of_exception
from reprogen.script.read import read_file
from reprogen.script.render import Renderer
from reprogen.script.supplied import function_source, pack_arrays

from .. import kernels, models
from ..support import git, reproducer_of, run_plain

SECRET_ID = 51_237


def contents(folder, private=False):
    """Each file's bytes, with those of the archives that it embeds."""
    found = {}
    for path in sorted(Path(folder).iterdir()):
        if private or not path.name.endswith(".private.npz"):
            data = path.read_bytes()
            for lines in re.findall(rb'(?s)"npz": [\[(](.*?)[\])]', data):
                data += base64.b64decode(b"".join(re.findall(rb'"(.*?)"', lines)))
            found[path.name] = data
    return found


def files_with(secret, folder):
    forms = secret.tobytes(), str(secret).encode()
    return [n for n, data in contents(folder).items() if any(f in data for f in forms)]


# ---- Stand-ins

tensors = arrays.arrays(
    st.sampled_from(
        ["float16", "float32", "int8", "int64", "uint32", "uint64", "bool"]
    ),
    arrays.array_shapes(max_side=5),
)


def made_without_places(array):
    every = [
        each.of(array)
        for each in attempts([array])
        if each.recipe.specials is not Specials.IN_PLACE
    ]
    return [each.tobytes() for each in every]


@given(tensors, st.randoms())
def test_stand_ins_dont_depend_on_the_order_of_the_values(array, random):
    order = random.sample(range(array.size), array.size)
    shuffled = array.ravel()[order].reshape(array.shape)
    assert made_without_places(shuffled) == made_without_places(array)


@given(tensors)
def test_a_stand_in_has_its_arrays_shape_and_type(array):
    made = [each.of(array) for each in attempts([array])]
    assert {(each.shape, each.dtype) for each in made} == {(array.shape, array.dtype)}


@given(arrays.arrays("int64", st.integers(1, 20), elements=st.integers(0, 5000)))
def test_a_stand_in_for_valid_indices_is_valid(ids):
    for made in (each.of(ids) for each in attempts([ids])):
        assert 0 <= made.min() <= made.max() <= ids.max()


def test_the_last_stand_ins_have_each_nan_in_its_place():
    real = models.values()
    real[2, 3] = np.nan
    assert np.argwhere(np.isnan(StandIns(LIKE_A_TABLE).of(real))).tolist() == [[2, 3]]


def test_scalars_and_shapes_stay():
    shape, values = np.int64([6, 8]), [np.array(2.5), 3, (6, 8)]
    assert StandIns(LIKE_A_TABLE, [shape]).of(shape.copy()).tolist() == [6, 8]
    assert StandIns(LIKE_A_TABLE).of(values) == values


# ---- Findings


@tvm.transform.module_pass(opt_level=0, name="AddToSubtract")
def add_to_subtract(module, context):
    @relax.expr_functor.mutator
    class Swapper(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            is_add = call.op.name == "relax.add"
            return relax.op.subtract(*call.args) if is_add else call

    return tvm.IRModule({"main": Swapper(module).visit_expr(module["main"])})


def wrong_pass(table, ids, mask=False):
    """An embedding of packed weights. A constant of minus infinity takes TVM's JSON."""

    def layer(x):
        rows = relax.op.astype(relax.op.take(relax.const(table), x, axis=0), "float32")
        rows = rows + relax.const(1e9, "float32")
        return relax.op.maximum(rows, relax.const(-np.inf, "float32")) if mask else rows

    models.run(add_to_subtract(models.relax_module(layer, ids.shape, "int32")), ids)


def wrong_operator(weights, x):
    nodes = [("Log", ["x"], "logs"), ("Min", ["logs", "w"], "y")]
    model = models.onnx_model(nodes, {"x": x.shape}, w=weights)
    from tvm.relax.frontend.onnx import from_onnx

    models.run(from_onnx(model), x)


def wrong_schedule(first, second):
    x, w = (te.placeholder((4, 10), "float32", name) for name in "xw")
    k = te.reduce_axis((0, 9), "k")
    total = te.compute((4,), lambda i: te.sum(x[i, k] * w[i, k], k), "total")
    sch = tvm.s_tir.Schedule(te.create_prim_func([x, w, total]))
    terms = sch.get_loops(sch.get_sblock("total"))[1]
    sch.split(terms, [None, 5], disable_predication=True)
    args = first, second, np.zeros(4, "float32")
    tvm.compile(sch.mod, "llvm")(*map(tvm.runtime.tensor, args))


def private_values(program):
    rng = np.random.default_rng(7)
    if program is wrong_pass:
        return rng.integers(0, 2**32, (64, 4), "uint32"), rng.integers(
            0, 64, 8, "int32"
        )
    return list(rng.normal(size=(2, 4, 10)).astype("float32"))


def captured(folder, program, *values, **options):
    with reprogen.capture(folder, check=True, **options):
        program(*values)
    return contents(folder, private=True)


@pytest.mark.parametrize("program", [wrong_pass, wrong_operator, wrong_schedule])
def test_the_order_of_private_values_changes_no_byte(program, tmp_path_factory):
    values = private_values(program)
    first = captured(tmp_path_factory.mktemp("first"), program, *values)
    assert any(b"EXPECTED_FAILURE = " in data for data in first.values())

    @settings(max_examples=2)
    @given(st.integers(0, 2**32))
    def holds(seed):
        rng = np.random.default_rng(seed)
        shuffled = [rng.permutation(a.ravel()).reshape(a.shape) for a in values]
        assert captured(tmp_path_factory.mktemp("again"), program, *shuffled) == first

    holds()


@pytest.mark.parametrize("mask", [False, True], ids=["text", "json"])
def test_integer_weights_are_replaced_in_both_forms_of_a_module(mask, tmp_path):
    secret = np.uint32(3_141_592_653)
    captured(tmp_path, wrong_pass, np.full((64, 4), secret), np.int32([5, 9]), mask)
    assert files_with(secret, tmp_path) == []
    assert run_plain(tmp_path / "pass_AddToSubtract.py").code == 1


def test_keep_values_keeps_them_in_the_script(tmp_path):
    secret = np.uint32(3_141_592_653)
    values = np.full((64, 4), secret), np.int32([5, 9])
    captured(tmp_path, wrong_pass, *values, keep_values=True)
    assert files_with(secret, tmp_path) == ["pass_AddToSubtract.py"]


def test_the_two_options_exclude_each_other(cli):
    assert cli("verify", "m.onnx", "--keep-values", "--no-values")[0] == 2


def failing_pass(folder, function, module):
    with pytest.raises(ValueError), reprogen.capture(folder):
        tvm.transform.module_pass(function, opt_level=0, name="Refuses")(module)
    return folder / "pass_Refuses.py"


def refuses(module, context):
    # See /srv/acme corp/notes.txt
    raise ValueError("can't open /srv/acme corp/table.bin")


def test_the_constants_of_a_pass_that_fails_are_replaced(tmp_path):
    module = models.relax_module(lambda x: x * relax.const(np.full(8, models.SECRET)))
    script = failing_pass(tmp_path, refuses, module)
    assert files_with(models.SECRET, tmp_path) == []
    assert "same failure" in run_plain(script).text


def test_the_source_of_a_pass_names_no_folder(tmp_path):
    script = failing_pass(tmp_path, refuses, models.relax_module(relax.op.exp))
    assert "acme" not in script.read_text()


def quotes_a_weight(module, context):
    weight = module["main"].body.blocks[0].bindings[0].value.args[1]
    raise ValueError(f"can't quantise {weight.value.numpy()[0]!s}")


def test_the_error_of_a_pass_quotes_no_real_value(tmp_path, capfd):
    module = models.relax_module(lambda x: x * relax.const(np.full(8, models.SECRET)))
    failing_pass(tmp_path, quotes_a_weight, module)
    assert files_with(models.SECRET, tmp_path) == []
    assert str(models.SECRET) not in capfd.readouterr().err


def scaled_by(scales):
    @tvm.transform.module_pass(opt_level=0, name="Scale")
    def scale(module, context):
        builder, [x] = relax.BlockBuilder(), module["main"].params
        with builder.function("main", [x]):
            builder.emit_func_output(x * relax.const(scales, "float32"))
        return builder.get()

    models.run(scale(models.relax_module(relax.op.exp)), models.values())


@pytest.mark.parametrize("keep_values", [False, True])
def test_a_table_that_a_pass_is_given_stays_out(keep_values, tmp_path):
    captured(tmp_path, scaled_by, [1234.5678] * 8, keep_values=keep_values)
    assert ("1234.5678" in (tmp_path / "pass_Scale.py").read_text()) == keep_values


def test_a_script_that_lacks_its_pass_blames_nobody(tmp_path):
    nameless = eval("lambda module, context: int('x')")
    script = failing_pass(tmp_path, nameless, models.relax_module(relax.op.exp))
    assert run_plain(script).code == 125


def test_a_module_as_json_names_no_folder(save, tmp_path):
    source = "import tvm\nfrom tvm.script import tirx as T\n" + kernels.dynamic()
    scope = {"__file__": str(path := save(source, "secret folder/model.py"))}
    exec(compile(source, path, "exec"), scope)
    graph = json_graph(tvm.IRModule({"main": scope["kernel"]}))
    assert "secret" not in graph.text
    assert module_of(graph)["main"].params


def test_the_constants_in_a_branch_of_an_onnx_node_are_replaced(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        g (bool c, float[4] x) => (float[4] y) {
            logs = Log(x)
            y = If(c) <
                then_branch = a () => (float[4] t) {
                    cap = Constant<value = float[4] {1234.5678, 1, 2, 3}>()
                    t = Min(logs, cap)
                },
                else_branch = b () => (float[4] e) { e = Neg(logs) }
            >
        }""")
    inputs = {"c": np.array(True), "x": np.float32([1, -1, 2, -2])}
    [finding] = reprogen.verify(model, inputs, out_dir=tmp_path).findings
    assert (finding.name, finding.confirmed, finding.private) == ("If", True, None)
    assert files_with(models.SECRET, tmp_path) == []


def test_the_tables_of_an_ordinary_script_are_stand_ins(tmp_path, cpu):
    ragged = kernels.prim_func(
        'x: T.Buffer((60000,), "float32"), a: T.Buffer((4,), "int32"), '
        'b: T.Buffer((4,), "int32"), y: T.Buffer((4,), "float32")',
        "for i in range(4):\n    y[i] = x[a[i] + b[i]]",
    )
    ids = np.int32([SECRET_ID, 3, 70, 9])
    values = models.values(60000), ids, np.int32([0, 1, 1, 0]), np.zeros(4, "float32")
    with reprogen.capture(tmp_path):
        tvm.compile(tvm.script.from_source(ragged), "llvm")(
            *map(tvm.runtime.tensor, values)
        )
    assert read_file(tmp_path / "kernel.py").inputs.npz
    assert files_with(ids[0], tmp_path) == []
    assert cpu(tmp_path / "kernel.py").checks == {"matched"}


# ---- Faults that show on the real values alone


def one_id_goes_wrong(ids):
    @tvm.transform.module_pass(opt_level=0, name="LosesAnId")
    def loses_an_id(module, context):
        def checked(builder, call):
            def negated(x):
                return te.compute(
                    x.shape, lambda i: te.if_then_else(x[i] % 9973 == 1372, 0, -x[i])
                )

            return builder.call_te(negated, *call.args)

        return relax.transform.LegalizeOps({"relax.negative": checked})(module)

    models.run(
        loses_an_id(models.relax_module(relax.op.negative, ids.shape, "int32")), ids
    )


def one_id_overflows(ids):
    x = te.placeholder((4,), "int32", "x")
    y = topi.divide(
        1.0, topi.cast(topi.subtract(topi.floor_mod(x, 9973), 1372), "float32")
    )
    args = ids, np.zeros(4, "float32")
    tvm.compile(te.create_prim_func([x, y]), "llvm")(*map(tvm.runtime.tensor, args))


IDS = np.int32([11, SECRET_ID, 400, 7])


@pytest.fixture(scope="module", params=[one_id_goes_wrong, one_id_overflows])
def private_finding(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    (folder / ".gitignore").write_text("mine.log")
    captured(folder, request.param, IDS)
    [private] = folder.glob("*.private.npz")
    return private.with_name(private.name.replace(".private.npz", ".py")), private


def test_real_values_are_in_the_private_file_alone(private_finding):
    script, private = private_finding
    assert IDS.tobytes() in private.read_bytes()
    assert files_with(IDS[1], script.parent) == []


def test_a_private_file_is_its_owners_alone(private_finding):
    assert stat.S_IMODE(private_finding[1].stat().st_mode) == 0o600


def test_git_ignores_a_private_file_and_what_it_ignored(private_finding):
    folder, names = private_finding[0].parent, [private_finding[1].name, "mine.log"]
    git(folder, "init", "-q")
    ignored = git(folder, "check-ignore", *names).split()
    subprocess.run(["rm", "-rf", folder / ".git"], check=True)
    assert ignored == names


def test_a_script_fails_with_its_private_file_and_skips_without(private_finding, save):
    script = private_finding[0]
    assert run_plain(script).code == 1
    assert str(SECRET_ID) not in run_plain(script).text
    assert run_plain(save(script.read_text(), script.name)).code == 125


def test_what_is_reduced_from_private_values_is_private(private_finding, cli, tmp_path):
    assert cli("reduce", private_finding[0], "-o", "out/small.py")[0] == 0
    assert files_with(IDS[1], tmp_path / "out") == []
    assert run_plain(tmp_path / "out/small.py").code == 1


@pytest.mark.parametrize("form", ["minimal", "pytest"])
def test_an_export_reads_the_private_file(form, private_finding, cli, tmp_path):
    script, private = private_finding
    assert cli("export", script, "--format", form, "-o", "out/bug.py")[0] == 0
    assert files_with(IDS[1], tmp_path / "out") == []
    assert private.name in (tmp_path / "out/bug.py").read_text()


@pytest.mark.parametrize("program", [one_id_goes_wrong, one_id_overflows])
def test_no_values_writes_no_private_file(program, tmp_path):
    files = captured(tmp_path, program, IDS, values=False)
    assert [name for name, data in files.items() if IDS[1].tobytes() in data] == []


def test_the_json_names_the_private_file_and_quotes_no_value(cli, save):
    save(
        tvm.ir.save_json(models.relax_module(relax.op.negative, (4,), "int32")),
        "m.json",
    )
    np.savez("x.npz", x0=IDS)
    np.savez("y.npz", IDS)
    _, out, err = cli(
        "verify", "m.json", "--inputs", "x.npz", "--expected", "y.npz", "--json", "-"
    )
    [finding] = json.loads(out)["findings"]
    assert finding["private"] == "findings/operator_negative.private.npz"
    assert f"{finding['private']} is private" in err
    assert not re.search(rf"\b({SECRET_ID}|400)\b", out + err)


# ---- Names and folders


@pytest.mark.parametrize(
    "text",
    [
        "2 of 8 elements of y differ; worst at [1, 0]: got -1.5e-07, expected nan (rtol 0.1)",
        "2 of 8 elements of y differ; at [] expected True, got -inf (rtol 0.1)",
    ],
)
def test_a_comparison_loses_the_element_that_it_quotes(text):
    assert without_values(text) == "2 of 8 elements of y differ (rtol 0.1)"


@pytest.mark.parametrize(
    "path",
    [
        "../acme/calib/scales",
        "clients/acme/run1",
        "acme/Model.ONNX",
        "-L/home/acme/lib",
    ],
)
def test_a_relative_path_loses_its_folders(path):
    assert "acme" not in anonymous(f"can't open '{path}' or {path}")


def test_a_path_that_ends_in_a_folder_loses_that_too(tmp_path):
    (folder := tmp_path / "acme corp").mkdir()
    assert anonymous(f"can't write in {folder} today.") == "can't write in .../ today."


def test_a_failure_is_the_same_in_another_users_folder(monkeypatch):
    causes = []
    for user in ("ada", "grace"):
        monkeypatch.setattr(getpass, "getuser", lambda user=user: user)
        error = f"OSError: {user} can't read /home/{user}/my tvm/table.bin"
        causes.append(cause_of_exception(error, []))
    assert causes[0] == causes[1]
    assert "ada" not in repr(causes[0])


def test_a_result_shows_no_word_of_a_folder(script, cpu, tmp_path, monkeypatch):
    path, folder = script(kernels.elementwise("x[v]")), tmp_path / "acme corp"
    folder.mkdir()
    result = cpu(path).result
    result["measurements"][0]["median"] = 1e-15
    (folder / "base.json").write_text(json.dumps(result))
    flags = ["--target", "llvm", "--max-time", "0", "--json", "-"]
    flags += ["--baseline", "acme corp/base.json", "--dump", "acme corp"]
    done = subprocess.run(
        [sys.executable, path, *flags], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 1
    assert not re.search(rb"acme|corp", done.stdout)


def quotes_its_input(x):
    raise ValueError(f"{x[:4]}")


def test_a_reference_that_raises_quotes_no_private_value(save, cli):
    script = reproducer_of(kernels.elementwise("x[v]"))
    inputs, beside = pack_arrays({"x": np.full(64, 1.2345, "float32")}, "k.py", True)
    own = function_source(quotes_its_input, "reference")
    path = save(
        Renderer().render(replace(script, inputs=inputs, reference=own)), "k.py"
    )
    for name, data in beside.items():
        save(data, name)
    out = cli("run", path, "--target", "llvm", "--json", "-")[1]
    assert "ValueError" in out
    assert "1.234" not in out


def names_a_folder(sch):
    raise OSError("can't read /srv/" + "acme corp/table.bin")


def test_no_file_of_results_names_a_folder(script, cli, cpu):
    path = script(kernels.dynamic(), schedules={"s": names_a_folder}, schedule="s")
    reports = {
        "--json": "r.json",
        "--csv": "r.csv",
        "--junit": "r.xml",
        "--html": "r.html",
    }
    cli(
        "run",
        path,
        "--target",
        "llvm",
        *(word for pair in reports.items() for word in pair),
    )
    texts = [Path(name).read_text() for name in reports.values()]
    assert [
        text for text in [*texts, json.dumps(cpu(path).result)] if "/srv/acme" in text
    ] == []


# ---- ONNX's external data


@pytest.fixture
def model_with_data(tmp_path):
    """A model in model/, whose weights are in the file that is returned."""
    (tmp_path / "model").mkdir()
    model = models.onnx_layers()
    onnx.save(
        model,
        tmp_path / "model/m.onnx",
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )
    return (tmp_path / "model/w.bin").rename(tmp_path / "id_rsa")


def test_a_link_out_of_the_models_folder_is_refused(model_with_data, cli):
    Path("model/w.bin").symlink_to(model_with_data)
    code, _, err = cli("list", "model/m.onnx")
    assert code == 2
    assert "w.bin" in err


def test_a_link_within_the_models_folder_is_followed(model_with_data, cli):
    model_with_data.rename("model/real.bin")
    Path("model/w.bin").symlink_to("real.bin")
    assert cli("list", "model/m.onnx")[0] == 0
