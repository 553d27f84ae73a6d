"""The templates write each script's job, and the tool runs that very job."""

import ast
import json

import black
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reprogen.generation.assemble import assemble
from reprogen.generation.settings import Settings
from reprogen.harness import HELPERS, SECTIONS
from reprogen.kernel.refit import analysed
from reprogen.model.reproducer import Arg, Case, Pair
from reprogen.script.bundle import harness_text, section
from reprogen.script.joining import load_job
from reprogen.script.layout import harness_in, split_at_marker
from reprogen.script.read import read_file
from reprogen.script.render import Renderer
from reprogen.system.errors import ReprogenError

from .. import kernels
from ..support import QUICK, ROOT, edit, replacing_schedule, reproducer_of, run_cold

SCRIPTS = sorted((ROOT / "generated").glob("*.py"))
FINDINGS = ROOT / "tests/formats/2/findings"


@pytest.fixture
def finding(cli, save):
    def upgraded(name):
        path = save((FINDINGS / f"{name}.txt").read_text(), f"found/{name}.py")
        cli("upgrade", path)
        path.with_suffix(".py.orig").unlink(missing_ok=True)
        return path

    return upgraded


def called_in(source):
    calls = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Call))
    return {ast.unparse(call.func) for call in calls}


def test_no_script_executes_text(finding):
    texts = [SCRIPTS[0].read_text(), harness_text(shared=True)]
    texts += [finding(name).read_text() for name in ("kernel", "operator", "pass")]
    assert (
        called_in("\n".join(texts).replace("from __future__", "#"))
        & {
            "exec",
            "eval",
            "compile",
            "globals",
        }
        == set()
    )


def test_every_kind_of_script_has_the_same_harness(finding):
    paths = [*SCRIPTS, *map(finding, ("kernel", "operator", "pass"))]
    assert len({harness_in(path.read_text()) for path in paths}) == 1


def test_the_job_calls_tvm_itself():
    calls = called_in(
        split_at_marker((ROOT / "generated/decode_matmul.py").read_text())[0]
    )
    known = {"tvm.script.from_source", "dl.ApplyDefaultSchedule", "tvm.tirx.build"}
    assert known | {"lib['main']", "reference"} <= calls


def test_a_helper_needs_no_import_that_the_harness_lacks():
    imported = {each for name in SECTIONS for each in section(name).imports}
    assert {each for name in HELPERS for each in section(name).imports} <= imported


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_each_round_has_a_reason_of_its_own(path):
    rounds = path.read_text().partition("\ndef rounds(")[2].partition("\ndef ")[0]
    reasons = {line for line in rounds.split("\n") if line.startswith("    # ")}
    reasons = {line for line in reasons if "check() then" not in line}
    assert len(reasons) == rounds.count("yield Round(")


# ---- Names


@settings(max_examples=25)
@given(
    st.sampled_from(
        [
            "np",
            "rng",
            "count",
            "sample",
            "sizes",
            "case",
            "rtol",
            "usual",
            "uniform",
            "choice",
            "dict",
            "known",
        ]
    )
)
def test_a_variable_may_have_any_name(name):
    def drawn(variable):
        script = reproducer_of(
            kernels.dynamic("T.exp(x[v])")
            .replace("n = ", f"{variable} = ")
            .replace("(n,)", f"({variable},)")
            .replace("(n)", f"({variable})")
        )
        job = load_job(Renderer().job(script))
        sample = job.sample_at(0, {variable: 5})
        exact = next(job.rounds(None, sample))
        return sample.bytes, job.draw(sample, exact, 0, 0).values["x"].tolist()

    assert drawn(name) == drawn("n")


def test_a_case_may_lack_a_variable_that_a_comment_spells(cpu, save):
    cases = [Case((Arg("float32", (size,)),) * 2, 1, (1,)) for size in ("a", 8)]
    pair = Pair("m", "f", "k", kernels.dynamic(), tuple(cases), {"a": "int64"})
    text = Renderer().render(assemble(pair, "k.py", Settings())[0])
    assert cpu(save(text, "k.py"), "--check-only").checks == {"matched"}


def test_the_name_of_a_stored_array_stays_text():
    script = reproducer_of(kernels.dynamic())
    again = analysed(script, {"x\nprint()": np.ones(1)})
    assert "print()" not in Renderer().job(again)


OWN_NAMES = """
import numpy as np
build, job = 2, "mine"

def check(x):
    return x * build

def schedule(sch):
    assert (build, job) == (2, "mine")
"""


def test_a_users_code_keeps_its_own_names(script, save, cpu):
    own = save(OWN_NAMES, "own.py")
    schedules = dict.fromkeys(["a_b", "a-b"], f"{own}:schedule")
    path = script(kernels.dynamic(), reference=f"{own}:check", schedules=schedules)
    assert cpu(path, "--schedule", "a-b").checks == {"matched"}


OWN_FILES = {
    "a call": "W = np.zeros(1)\ndef setup():\n    W[0] = 2\nsetup()\ndef f(x):\n    return x * W",
    "a decorator": "ALL = {}\ndef register(g):\n    ALL[g.__name__] = g\n@register\n"
    "def twice(x):\n    return 2 * x\ndef f(x):\n    return ALL['twice'](x)",
    "a global": "N = 1\ndef f(x):\n    global N\n    N += 1\n    return x * N",
    "a program": "def f(x):\n    return x * K\nK = 2\ndef main():\n    exit(f(K))\nmain()",
}


@pytest.mark.parametrize("name", OWN_FILES)
def test_it_brings_what_changes_its_values(name, script, save, cpu):
    own = save(f"import numpy as np\n{OWN_FILES[name]}\n", "own.py")
    assert cpu(script(kernels.dynamic(), reference=f"{own}:f")).checks == {"matched"}


def test_but_no_neighbouring_file(script, save):
    save("K = 2\n", "factors.py")
    own = save("from factors import K\ndef f(x):\n    return x * K\n", "own.py")
    with pytest.raises(ReprogenError, match=r"factors\.py"):
        script(kernels.dynamic(), reference=f"{own}:f")


# ---- Changing a step

SPLIT = """    sch = tvm.s_tir.Schedule(mod)
    sch.split(sch.get_loops(sch.get_sblock("y"))[0], [None, 4])
    return sch.mod
"""
USUAL = "    return built_in_schedule(trial, mod, target)\n"


def test_a_schedule_can_be_written_into_the_job(script, cpu):
    outcome = cpu(edit(script(kernels.dynamic()), USUAL, SPLIT))
    assert outcome.checks == {"matched"}
    assert outcome.result["builds"][0]["applied"] == "the job's own"


def test_its_failure_is_not_put_down_to_the_machine(script, cpu):
    path = edit(script(kernels.elementwise("x[v]")), USUAL, SPLIT.replace("None", "3"))
    assert cpu(path).verdict == (1, "failed", "schedule")


def test_diff_and_textconv_show_it(script, cli):
    old, new = script(kernels.dynamic()), edit(script(kernels.dynamic()), USUAL, SPLIT)
    [kernel] = json.loads(cli("diff", old, new, "--json", "-")[1])["kernels"]
    assert list(kernel["changes"]) == ["job"]
    assert "sch.split" in cli("textconv", new)[1]


def test_a_mistake_in_the_rounds_is_not_the_kernels(script, cpu):
    path = edit(
        script(kernels.dynamic()),
        "    usual = {",
        "    1 / (sample.sizes['n'] - 131)\n    usual = {",
    )
    assert cpu(path).code == 125


@pytest.mark.parametrize(
    ("old", "new", "flags", "code"),
    [
        ("BOUNDS = []", 'BOUNDS = ["n <= 4096"]', ["--var", "n=5000"], 2),
        (
            "BOUNDS = []",
            'BOUNDS = []\nPASS_CONTEXT = {"config": {"no such": 1}}',
            [],
            125,
        ),
        (
            "\ndef rounds(",
            "\ndef supplied_reference(x):\n    return 2 * x\n\ndef rounds(",
            [],
            0,
        ),
        (
            "\ndef rounds(",
            "\ndef supplied_reference(x):\n    return 3 * x\n\ndef rounds(",
            [],
            1,
        ),
    ],
)
def test_upgrade_fits_the_job_to_a_new_setting(old, new, flags, code, script, cli, cpu):
    path = edit(script(kernels.dynamic()), old, new)
    cli("upgrade", path)
    assert cpu(path, *flags).code == code


@pytest.fixture
def with_another_step(cli, save, tmp_path):
    """From a template whose check spoils one element."""
    step = (
        "            got = {name: tensors[name].numpy() for name in sample.outputs}\n"
    )
    template = (ROOT / "templates/job.py.j2").read_text()
    assert step in template
    save(
        template.replace(step, f'{step}            got["y"][0] += 1\n'), "own/job.py.j2"
    )
    cli(
        "generate", save(kernels.dynamic()), "--template-dir", "own", "--target", "llvm"
    )
    return tmp_path / "generated/kernel.py"


def test_a_template_can_change_any_step(with_another_step, cpu):
    assert cpu(with_another_step).verdict == (1, "failed", "check")


def test_and_run_takes_that_step_too(with_another_step, cli):
    assert cli("run", with_another_step, *QUICK)[0] == 1


def test_even_after_an_upgrade(with_another_step, cli):
    cli("upgrade", with_another_step)
    assert cli("run", with_another_step, *QUICK)[0] == 1


def test_or_after_a_formatter(with_another_step, cli):
    text = black.format_str(
        with_another_step.read_text(), mode=black.Mode(line_length=100)
    )
    with_another_step.write_text(text)
    assert cli("run", with_another_step, *QUICK)[0] == 1


def test_a_step_that_has_to_be_written_anew_is_kept_in_a_copy(
    with_another_step, cli, save
):
    before = with_another_step.read_text()
    save("def twice(x):\n    return 2 * x\n", "own.py")
    cli("generate", with_another_step, "--reference", "own.py:twice")
    assert with_another_step.with_suffix(".py.orig").read_text() == before


def test_upgrade_leaves_a_job_whose_functions_have_other_names(cli, save, tmp_path):
    template = (ROOT / "templates/job.py.j2").read_text()
    save(template.replace("measure(", "my_timing("), "own/job.py.j2")
    cli("generate", save(kernels.dynamic()), "--template-dir", "own")
    assert cli("upgrade", "generated")[1].startswith("0 upgraded")


@pytest.mark.parametrize("verb", [["reduce"], ["export", "--format", "minimal"]])
def test_a_verb_that_would_lose_the_failure_refuses(verb, with_another_step, cli):
    code, _, err = cli(*verb, with_another_step, "--var", "n=3")
    assert code == 2
    assert "check()" in err


def test_one_that_would_not_goes_on(script, cli):
    path = edit(script(kernels.dynamic(), target="llvm"), USUAL, SPLIT)
    with pytest.warns(UserWarning, match=r"schedule\(\)"):
        assert cli("export", path, "--format", "minimal", "--var", "n=3")[0] == 0


def test_a_comment_in_the_kernel_is_no_edit(script, cpu):
    path = edit(
        script(kernels.dynamic()),
        "T.float32(2.0)\n",
        "T.float32(2.0)  # two\n    # so\n",
    )
    assert "edited" not in cpu(path).result


def test_an_edited_kernel_may_write_to_what_was_an_input(script, cpu):
    more = "T.float32(2.0)\n    x[0] = T.float32(7)\n"
    assert cpu(edit(script(kernels.dynamic()), "T.float32(2.0)\n", more)).code == 0


def test_a_draw_for_no_argument_is_bad_usage(script, cpu):
    path = edit(
        script(kernels.dynamic()), "rtol, usual)", 'rtol, usual | {"X": uniform(0, 1)})'
    )
    assert cpu(path).code == 2


def test_upgrade_names_what_it_has_written_anew(script, cli):
    path = edit(script(kernels.dynamic()), "uniform(-1, 1)}", "uniform(-3, 3)}")
    cli("upgrade", path)
    assert not path.with_suffix(".py.orig").exists()
    assert "rounds" in cli("upgrade", edit(path, "T.float32(2.0)", "T.float32(3.0)"))[1]


def test_run_gives_an_edited_script_each_schedule(script, cli):
    path = edit(script(kernels.dynamic(), target="llvm"), USUAL, f"{USUAL}    # Mine\n")
    out = cli("run", path, "--schedule", "none,dlight", *QUICK, "--json", "-")[1]
    builds = json.loads(out)["results"][0]["builds"]
    assert [build["schedule"] for build in builds] == ["none", "dlight"]


def test_a_report_is_about_the_schedule_that_failed(script, cli, save):
    own = save("def schedule(sch):\n    raise ValueError('no fit')\n", "own.py")
    path = script(
        kernels.dynamic(), schedules={"mine": f"{own}:schedule"}, target="llvm"
    )
    code, out, _ = cli("run", path, "--schedule", "none,mine", *QUICK, "--report")
    assert code == 1
    assert "python kernel.py --schedule=mine " in out


# ---- Sizes that cost too much


def test_run_finds_the_path_that_a_schedule_has_added(script, save, cli):
    kernel = kernels.dynamic("T.Select(n >= 700, x[v], x[v] + x[v])")
    wrong = save(replacing_schedule(kernel), "wrong.py")
    path = script(kernels.dynamic(), schedules={"s": f"{wrong}:schedule"}, schedule="s")
    flags = "--target", "llvm", "--cpu-budget", 0, "--check-only", "--json", "-"
    [result] = json.loads(cli("run", path, *flags)[1])["results"]
    wrong = [row for row in result["measurements"] if row["check"] == "mismatched"]
    assert [row["variables"] for row in wrong] == [{"n": 700}]


def test_a_script_knows_the_paths_of_its_kernel_as_written(script):
    kernel, term = (
        read_file(script(kernels.matmul(None, 2048, 2048))).pair.kernel,
        "x[v_b, v_i, v_k] *",
    )
    forked = kernel.replace(term, "T.Select(n < 700, x[v_b, v_i, v_k], T.float16(0)) *")
    job = load_job(Renderer().job(reproducer_of(forked)))
    sizes = [job.substitute(job.sample_at(0, {"n": n}))["n"] for n in (512, 2048)]
    assert sizes == [3, 700]


def test_a_substitute_has_the_supplied_values(script, cpu, cli):
    kernel = kernels.dynamic("x[v] + t[0]").replace(
        "a: T.handle", 't: T.Buffer((1,), "float32"), a: T.handle'
    )
    path = script(kernel, inputs={"t": np.float32([3])}, variables={"n": [1, 131]})
    flags = "--cpu-budget", 0, "--check-only"
    assert cpu(path, *flags).checks == {"matched"}
    assert cli("run", path, "--target", "llvm", *flags)[0] == 0


# ---- Operators and passes


def test_a_framework_that_is_broken_is_no_fault_of_tvms(finding, save):
    broken = save("raise ImportError('half installed')", "site/onnx.py")
    outcome = run_cold(finding("operator"), env={"PYTHONPATH": str(broken.parent)})
    assert outcome.result["expected"]["outcome"] == "same failure"


def test_run_and_list_take_findings_of_every_kind(finding, cli):
    [folder] = {finding(name).parent for name in ("kernel", "operator", "pass")}
    listed = json.loads(cli("list", folder, "--json", "-")[1])["pairs"]
    assert [pair["script"] for pair in listed] == [
        "kernel.py",
        "operator.py",
        "pass.py",
    ]
    results = json.loads(cli("run", folder, "--json", "-")[1])["results"]
    assert {each["expected"]["outcome"] for each in results} == {"same failure"}


@pytest.mark.parametrize(
    ("flags", "verdict", "outcome"),
    [
        ([], (1, "failed", "check"), "same failure"),
        (["--in-process"], (1, "failed", "check"), "same failure"),
        (["--build-only"], (0, "passed", None), "not tested here"),
        (["--no-check"], (0, "passed", None), "not tested here"),
        (["--rtol", 1e9], (0, "passed", None), "doesn't fail here"),
        (["--target", "nvidia/nvidia-a100"], (125, "skipped", None), "not tested here"),
    ],
)
def test_the_script_of_a_pass_has_a_kernels_flags(
    flags, verdict, outcome, finding, no_gpu
):
    seen = no_gpu(finding("pass"), *flags)
    assert seen.verdict == verdict
    assert seen.result["expected"]["outcome"] == outcome


def test_a_module_that_is_right_is_timed(finding, no_gpu):
    [row] = no_gpu(finding("pass"), "--rtol", 1e9).rows
    assert row["median"] > 0
