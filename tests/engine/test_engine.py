"""`engine.run` does what a script does, and nothing is lost on the way to a Result."""

import argparse
import dataclasses
import json
import sys
from unittest import mock

import pytest
import tvm

from reprogen import engine
from reprogen.cli.options import add_run_options, run_options
from reprogen.engine import running
from reprogen.harness.command import parse_options
from reprogen.model.options import RunOptions
from reprogen.model.result import Check, Ending, RunningKind, Stage, Status
from reprogen.model.result_json import result_from_json, result_to_json
from reprogen.model.target import Target

from .. import kernels
from ..support import ROOT, reproducer_of

CPU = RunOptions(target=Target("llvm"), max_time=0)
UNUSUAL = RunOptions(
    target=Target('{"kind": "llvm"}'),
    variables={"n": [3, 5]},
    schedules=("none", "gemv"),
    build_only=True,
    no_check=True,
    seed=3,
    rounds=2,
    rtol=0.5,
    atol=0.0,
    cold=True,
    max_time=2.5,
    cpu_budget=0.0,
    timeout=9.0,
)


@pytest.fixture(scope="module")
def pool():
    with engine.Pool() as pool:
        yield pool


def test_a_pass(pool):
    result = running.run(reproducer_of(kernels.elementwise("x[v]")), CPU, pool)
    assert (result.status, result.ending) == (Status.PASSED, Ending.FINISHED)
    assert result.check is Check.MATCHED
    assert result.environment.on_cpu
    assert result.measurements[0].seconds > 0


def test_how_it_ended_and_what_was_running_are_fields(pool):
    crash = running.run(reproducer_of(kernels.CRASHING), CPU, pool)
    assert (crash.stage, crash.ending) == (Stage.RUN, Ending.SIGNAL)
    assert crash.signal == "SIGSEGV"
    endless = reproducer_of(kernels.ENDLESS)
    hang = running.run(endless, dataclasses.replace(CPU, timeout=2), pool)
    assert (hang.stage, hang.ending) == (Stage.RUN, Ending.HANG)
    raised = running.run(endless, RunOptions(schedules=("matmul",)), pool)
    assert (raised.ending, raised.running.kind) == (Ending.EXCEPTION, RunningKind.RULE)
    assert raised.running.name == "Matmul"


def test_bad_usage_is_raised(pool):
    with pytest.raises(running.BadUsageError, match="lvm"):
        running.run(reproducer_of(kernels.dynamic()), RunOptions(Target("lvm")), pool)


@pytest.mark.parametrize(
    "command",
    [["run"], ["compare", "out0"], ["reduce"], ["export", "--format", "minimal"]],
    ids=lambda command: command[0],
)
def test_an_unknown_target_is_bad_usage(command, script, cli):
    code, _, err = cli(*command, script(kernels.dynamic()), "--target", "lvm")
    assert code == 2
    assert "'lvm'" in err
    assert "llvm" in err


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (kernels.dynamic(), ["--target", "llvm", "--schedule", "none"]),
        (kernels.dynamic(), []),
        (kernels.CRASHING, ["--target", "llvm"]),
        (kernels.ENDLESS, []),
    ],
    ids=["pass", "no GPU", "crash", "exception"],
)
def test_the_model_holds_all_that_a_script_writes(kernel, options, script, no_gpu):
    def without_nulls(data):
        return json.loads(
            json.dumps(data),
            object_hook=lambda found: {k: v for k, v in found.items() if v is not None},
        )

    written = no_gpu(script(kernel), *options).result
    again = result_to_json(result_from_json(written))
    assert without_nulls(again) == without_nulls(written) | {"script": ""}


def test_every_key_of_a_result_is_documented():
    from reprogen.model import result

    classes = [each for each in vars(result).values() if dataclasses.is_dataclass(each)]
    names = {field.name for each in classes for field in dataclasses.fields(each)}
    keys = names - {"doing", "timing"} | {"while", "target_kind"}
    page = (ROOT / "docs/results.md").read_text()
    assert sorted(key for key in keys if f"`{key}`" not in page) == []


@pytest.mark.parametrize("options", [RunOptions(), UNUSUAL], ids=["usual", "unusual"])
def test_the_tool_and_a_script_read_flags_alike(options):
    parser = argparse.ArgumentParser()
    add_run_options(parser)
    assert run_options(parser.parse_args(options.as_flags())) == options
    with mock.patch.object(sys, "argv", ["kernel.py", *options.as_flags()]):
        read = vars(parse_options())
    read.update(variables=dict(read["variables"]), schedules=tuple(read["schedules"]))
    assert {name: read[name] for name in vars(options)} == vars(options)


def test_a_targets_kind_is_what_tvm_says():
    with_host = tvm.target.Target("nvidia/nvidia-h100", host="llvm")
    names = ["llvm", "cuda", str(with_host), '{"tag": "nvidia/nvidia-a100"}']
    names += map(str, tvm.target.list_tags())
    kinds = {name: str(tvm.target.Target(name).kind.name) for name in names}
    usable = {name: kind for name, kind in kinds.items() if kind in ("cuda", "llvm")}
    assert len(usable) > 100
    assert {name: Target(name).kind.value for name in usable} == usable
