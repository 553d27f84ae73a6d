"""A script's text: it reads back, is formatted, and is safe to read."""

import ast
import dataclasses
import json
import pickle
import re
import subprocess
import sys
from collections import Counter

import black
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprogen.kernel.text.digest import func_hash
from reprogen.model.failure import Cause, Failure
from reprogen.model.reproducer import (
    Arg,
    Case,
    Pair,
    Script,
    StoredInputs,
    TvmVersions,
)
from reprogen.model.result import Stage
from reprogen.model.target import Target
from reprogen.script.bundle import harness_text
from reprogen.script.carried import meaning_of
from reprogen.script.layout import FORMAT
from reprogen.script.read import read
from reprogen.script.render import Renderer, text_block
from reprogen.script.statements import name_of

from .. import kernels
from ..support import ROOT, edit, reproducer_of

TEXT = st.text(
    st.sampled_from("a \n\r\t\\\"'{%}#\x00\x0cé\u202e") | st.characters(codec="utf-8"),
    max_size=12,
)
DIMS = st.integers(0, 2**40) | st.sampled_from(["n", "(n + 7) // 8"])
ARGS = st.builds(
    Arg, st.sampled_from(["float16", "bool"]), st.lists(DIMS, max_size=3).map(tuple)
) | st.builds(Arg, st.just("float32"), st.none(), DIMS | st.floats(allow_nan=False))
CASES = st.builds(
    Case, st.lists(ARGS, max_size=3).map(tuple), st.integers(0, 99), st.just((0,))
)
RENDERER = Renderer()
FULL = dataclasses.replace(
    reproducer_of(kernels.dynamic()),
    tuned_at={"s": {"n": 4}},
    pass_context={"opt_level": 3},
    inputs=StoredInputs(npz=("AAAA", "BB==")),
    recorded_tvm=TvmVersions("0.26.0", "0.1.14.post1"),
    expected_failure=Failure(Stage.BUILD, Cause(("a", "b"), "a 1 b")),
)
# Each defines ENTRY, as a user's file might.
CODE = st.sampled_from(
    [
        "def ENTRY(x):\n    return x\n",
        "def ENTRY(x): return x\n",
        "def ENTRY(x, y=np.pi):\n\treturn s_tir, T\n",
        "def ENTRY(x):\n    # Its own remark.\n    x.tensorize(ENTRY)\n",
        "from tvm import s_tir\n\ndef ENTRY(x):\n    return s_tir\n",
        "job = 1\n\ndef f(x):\n    global job\n    job += 1\n\nENTRY = f\n",
        'A = \'\'\'a\n  b\n\nc\'\'\'\n\ndef ENTRY(x):\n    """One.\n\n  Two."""\n    return f"""{x}\n{A}"""\n',
    ]
)


def stated(script):
    """With its code as what that means: black has laid it out anew."""
    fields = {
        each.name: getattr(script, each.name) for each in dataclasses.fields(Script)
    }
    schedules = {name: meaning_of(code) for name, code in script.schedules.items()}
    return Script(
        **fields | {"schedules": schedules, "reference": meaning_of(script.reference)}
    )


@given(
    TEXT,
    st.none() | TEXT,
    TEXT,
    CASES,
    TEXT,
    st.dictionaries(TEXT, CODE, max_size=2),
    st.none() | CODE,
)
def test_reading_undoes_rendering(
    model, caller, remark, case, target, schedules, reference
):
    kernel = f"{FULL.pair.kernel}    T.comment({remark!r})\n"
    pair = Pair(model, caller, remark, kernel, (case,), {"n": "int64"}, ("n <= 8",))
    script = dataclasses.replace(
        FULL,
        pair=pair,
        target=Target(target),
        schedules={
            name: code.replace("ENTRY", "schedule") for name, code in schedules.items()
        },
        reference=reference and reference.replace("ENTRY", "reference"),
    )
    text = RENDERER.render(script)
    again = read(text, "s.py")
    assert stated(again) == stated(script)
    own = {"schedules": again.schedules, "reference": again.reference}
    assert RENDERER.render(dataclasses.replace(script, **own)) == text


@given(TEXT)
def test_any_text_stays_text_in_a_block(text):
    assert ast.literal_eval(text_block(text)) == f"\n{text}"


@pytest.mark.parametrize(
    "bound", ["open('made', 'w')", "n.real > 0", "n > 0\nimport os"]
)
def test_a_bound_is_arithmetic_or_is_refused(bound, script, cli):
    path = edit(script(kernels.dynamic()), "BOUNDS = []", f"BOUNDS = [{bound!r}]")
    before = path.read_text()
    assert cli("upgrade", path)[0] == 2
    assert path.read_text() == before


def test_scripts_pass_black_and_ruff(script):
    plain = ROOT / "generated/prefill_matmul.py"
    full = script(
        kernels.elementwise("x[v]"),
        inputs={"x": np.ones(64, "float32")},
        reference=twice,
        schedules={"s": twice},
        model_name="m" * 200,
    )
    for path in (plain, full):
        assert black.format_str(path.read_text(), mode=black.Mode()) == path.read_text()
    for rules in ([], ["--select", "E4,E7,E9,F"]):
        subprocess.run(
            [
                sys.executable,
                "-m",
                "ruff",
                "check",
                "--isolated",
                "--no-cache",
                *rules,
                plain,
                full,
            ],
            check=True,
        )
    assert "def load_arrays" in full.read_text()
    assert "def load_arrays" not in plain.read_text()


def twice(x):
    return x * 2


def test_harness_names_are_unique_and_its_imports_allowed():
    tree = ast.parse(harness_text(shared=True))
    templates = "".join(
        (ROOT / f"templates/{n}.py.j2").read_text() for n in ("job", "module")
    )
    names = [name_of(node) for node in tree.body if name_of(node)]
    names += set(re.findall(r"(?m)^def (\w+)", templates))
    assert [name for name, count in Counter(names).items() if count > 1] == []
    whole = list(ast.walk(ast.parse((ROOT / "generated/decode_matmul.py").read_text())))
    imported = [a.name for n in whole if isinstance(n, ast.Import) for a in n.names]
    imported += [n.module for n in whole if isinstance(n, ast.ImportFrom)]
    # tvm_ffi comes with TVM; cuda is optional.
    assert {name.split(".")[0] for name in imported} - sys.stdlib_module_names == {
        "numpy",
        "tvm",
        "tvm_ffi",
        "cuda",
    }


def test_hash_ignores_names_but_not_meaning():
    kernel = kernels.elementwise("x[v] - z[v]", x="float32", z="float32")
    renamed = (
        kernel.replace("kernel", "other")
        .replace("x[", "w[")
        .replace("x:", "w:")
        .replace("[v]", "[u]")
        .replace("v =", "u =")
    )
    assert func_hash(renamed + "# a comment\n") == func_hash(kernel)
    assert func_hash(kernel.replace("x[v] - z[v]", "z[v] - x[v]")) != func_hash(kernel)
    assert func_hash(kernel.replace("64", "65")) != func_hash(kernel)


@dataclasses.dataclass
class Touch:
    path: str

    def __reduce__(self):
        return open, (self.path, "w")


def test_listing_executes_nothing(script, cli, tmp_path):
    path, witness = script(kernels.elementwise("x[v]")), str(tmp_path / "witness")
    edit(path, "WEIGHT = 1", f"WEIGHT = 1\nX = open({witness!r}, 'w')")
    hostile = path.with_name("hostile.py")
    hostile.write_text(path.read_text())
    edit(hostile, r'b"((I64\ntVfloat32\nt."', repr(pickle.dumps(Touch(witness), 0)))
    listed = json.loads(cli("list", path.parent, "--json", "-")[1])
    assert [pair["script"] for pair in listed["pairs"]] == ["kernel.py"]
    assert "not plain data" in listed["omitted"][0]["reason"]
    assert (cli("list", path)[0], cli("list", hostile)[0]) == (0, 2)
    assert not (tmp_path / "witness").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"FORMAT = {FORMAT}", "FORMAT = 99", "Upgrade reprogen"),
        ("SAMPLES =", "S =", "SAMPLES"),
    ],
)
def test_unreadable_script(old, new, message, script, cli):
    code, _, err = cli("list", edit(script(kernels.elementwise("x[v]")), old, new))
    assert code == 2
    assert message in err


def test_help_and_listing_a_folder_leave_tvm_alone():
    code = f"import sys; from reprogen.cli import main; main(['list', {str(ROOT / 'generated')!r}]); sys.exit('tvm' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
