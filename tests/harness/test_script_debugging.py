"""What a maintainer does with a script: print, stop in pdb, look at the IR, edit it."""

import re
import subprocess
import sys

import pytest
import tvm

from .. import kernels
from ..support import QUICK, add_to_harness, edit

IN_BUILD = "    mod = parse(kernel)\n"


def with_line_in_build(path, line):
    return edit(path, IN_BUILD, f"{IN_BUILD}    {line}\n")


def shell(path, *options, typed=""):
    command = [sys.executable, path, "--target", "llvm", *QUICK, *options]
    return subprocess.run(command, input=typed, capture_output=True, text=True)


def test_prints_show_even_before_a_crash(script):
    lines = 'print("to stdout"); print("to stderr", file=sys.stderr); breakpoint()'
    done = shell(with_line_in_build(script(kernels.CRASHING), lines))
    assert done.returncode == 1
    assert "SIGSEGV" in done.stdout
    assert "to stdout" in done.stdout
    assert "to stderr" in done.stderr
    assert "breakpoint() needs --in-process" in done.stdout


def test_pdb_works_in_process(script):
    path = with_line_in_build(script(kernels.dynamic()), "breakpoint()")
    done = shell(path, "--in-process", typed="p str(target.kind) * 2\ncontinue\n")
    assert "llvmllvm" in done.stdout
    assert done.returncode == 0
    assert "PASSED" in done.stdout


def test_in_process_a_crash_is_the_processes_own(script):
    """That is what gdb needs."""
    assert shell(script(kernels.CRASHING), "--in-process").returncode == -11


def raises(sch):
    raise ValueError("no schedule fits")


def test_in_process_an_exception_has_its_traceback_and_its_verdict(script, cpu):
    path = script(kernels.dynamic(), schedules={"s": raises}, schedule="s")
    outcome = cpu(path, "--in-process")
    assert outcome.verdict == (1, "failed", "schedule")
    assert "Traceback" in outcome.text


def test_the_module_is_dumped_after_the_schedule_and_each_pass(
    script, no_gpu, tmp_path
):
    path, folder = script(kernels.elementwise("x[v]")), tmp_path / "new/ir"
    assert no_gpu(path, "--build-only", "--dump-ir", folder).code == 0
    earlier = folder / "dlight-999-of_an_earlier_run.py"
    (folder / "dlight-001-schedule.py").rename(earlier)
    assert no_gpu(path, "--build-only", "--dump-ir", folder).code == 0
    assert not earlier.exists()
    first, *passes = sorted(folder.iterdir())
    assert first.name == "dlight-001-schedule.py"
    scheduled = tvm.script.from_source(first.read_text())
    assert "threadIdx.x" in scheduled.script()
    assert len(passes) > 20
    assert all(re.fullmatch(r"dlight-\d{3}-[\w.]+\.py", each.name) for each in passes)
    assert any("MakePackedAPI" in each.name for each in passes)
    assert "T.sblock" not in passes[-1].read_text()


def test_a_dump_that_cannot_be_written_is_bad_usage(script, cpu):
    path = script(kernels.dynamic())
    outcome = cpu(path, "--dump-ir", path / "ir")
    assert outcome.code == 2
    assert "--dump-ir" in outcome.text


@pytest.mark.parametrize(
    ("old", "new", "shapes"),
    [
        ("64", "48", [[48], [48]]),
        ('"float32"', '"float16"', [[64], [64]]),
        ("(x: ", '(w: T.Buffer((3,), "float32"), x: ', [[3], [64], [64]]),
    ],
    ids=["size", "dtype", "parameter"],
)
def test_an_edited_signature_names_input_args_and_runs_after_upgrade(
    old, new, shapes, script, cpu, cli
):
    path = script(kernels.elementwise("x[v] + x[v]"))
    kernel = re.search('(?s)KERNEL = r"""(.*?)"""', path.read_text())[1]
    edit(path, kernel, kernel.replace(old, new))
    before = cpu(path)
    assert before.code == 2
    assert "FAILED" not in before.text
    assert "INPUT_ARGS" in before.text
    assert "reprogen upgrade" in before.text
    assert cli("upgrade", path)[0] == 0
    after = cpu(path)
    assert (after.code, after.checks, after.result["warnings"]) == (0, {"matched"}, [])
    assert after.rows[0]["shapes"] == shapes


def test_run_passes_that_message_on(script, cli):
    path = edit(script(kernels.elementwise("x[v]")), "Buffer((64,)", "Buffer((96,)")
    code, out, _ = cli("run", path, "--target", "llvm")
    assert code == 2
    assert "INPUT_ARGS" in out
    assert "reprogen upgrade" in out


def test_an_edited_body_still_runs_and_says_that_it_was_edited(script, cpu):
    outcome = cpu(edit(script(kernels.elementwise("T.sin(x[v])")), "T.sin(", "T.cos("))
    assert (outcome.code, outcome.checks) == (0, {"matched"})
    assert "KERNEL was edited" in outcome.text


def test_no_memory_for_the_guards_is_not_the_kernels_fault(script, cpu):
    full = (
        "usual_guarded = Guarded\n"
        "def Guarded(arg, *arguments):\n"
        "    if arg.name == 'x':\n"
        "        mmap.mmap(-1, 1 << 60, access=mmap.ACCESS_COPY)\n"
        "    return usual_guarded(arg, *arguments)\n"
    )
    outcome = cpu(add_to_harness(script(kernels.dynamic()), full))
    assert outcome.code == 125


def crash_while_comparing(condition):
    return (
        "usual_size = typical_size\n"
        "def typical_size(values, **options):\n"
        f"    if {condition}:\n"
        "        os.abort()\n"
        "    return usual_size(values, **options)\n"
    )


def test_a_crash_some_time_after_this_kernel_ran_is_the_kernels(script, cpu):
    crash = crash_while_comparing("values.ndim")
    outcome = cpu(add_to_harness(script(kernels.dynamic()), crash))
    assert outcome.verdict == (1, "failed", "run")


def test_a_crash_after_any_kernel_is_not_this_ones(script, cpu):
    crash = crash_while_comparing("True")
    outcome = cpu(add_to_harness(script(kernels.dynamic()), crash))
    assert outcome.code == 125


def test_a_fault_of_the_script_is_neither_a_pass_nor_the_kernels(script, cpu):
    bug = "def relative_errors(*arguments):\n    return 1 / 0\n"
    outcome = cpu(add_to_harness(script(kernels.dynamic()), bug))
    assert outcome.verdict == (125, "skipped", "check")
    assert "The script itself failed" in outcome.text
    assert "ZeroDivisionError" in outcome.text
    assert "reference" not in outcome.text
