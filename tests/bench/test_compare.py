"""`reprogen compare`, and bisecting with a script."""

import copy
import json
import shlex
import sys

import numpy as np
import pytest

import reprogen
from reprogen.bench.compare.measuring import judge_twice
from reprogen.bench.compare.verdicts import Sides, judge
from reprogen.model.result_json import result_from_json

from .. import kernels
from ..support import git, replacing_schedule

REPEATED = kernels.prim_func(
    'x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")',
    """
    for r, i in T.grid(2, 64):
        y[i] = T.exp(x[i] + T.Cast("float32", r) * T.float32(0))
        for s in range(STEPS):
            y[i] = T.max(y[i], T.sin(y[i]))
    """,
)
FAST, SLOW = (REPEATED.replace("STEPS", steps) for steps in ("1", "300"))


def result(times, name="k", device="card", status="passed"):
    row = {
        "schedule": "dlight",
        "case": 0,
        "variables": {},
        "shapes": [],
        "weight": 1,
        "check": "matched",
        "times": [float(time) for time in times],
        "median": float(np.median(times)),
    }
    return {
        "format": 1,
        "script": f"{name}.py",
        "model": "m",
        "relax_func": "main",
        "prim_func": name,
        "func_hash": name,
        "status": status,
        "stage": None,
        "error": "it broke" if status != "passed" else None,
        "environment": {"device": device},
        "builds": [{"schedule": "dlight"}],
        "measurements": [row],
    }


def simulated(factors, noise, seed):
    rng = np.random.default_rng(seed)
    drift = np.exp(rng.normal(0, 0.3, 40))
    times = [
        [drift * np.exp(rng.normal(0, noise, 40)) * f for f in (1, factor)]
        for factor in factors
    ]
    kernels = [
        Sides(f"{i}", f"{i}", *(result_from_json(result(each)) for each in both), True)
        for i, both in enumerate(times)
    ]
    return judge(kernels, 0.05)


def test_verdicts_and_the_weighted_model():
    comparison = simulated([1, 1.1, 0.5, 1.02], 0.01, 0)
    assert [kernel.verdict for kernel in comparison.kernels] == [
        "same",
        "slower",
        "faster",
        "same",
    ]
    low, high = comparison.model.interval
    assert low < 3.62 / 4 < high
    assert comparison.regressed
    assert simulated([1.02], 0.3, 0).kernels[0].verdict == "too noisy to tell"


def test_many_noisy_kernels_raise_few_false_alarms():
    assert sum(simulated([1] * 50, 0.3, seed).regressed for seed in range(20)) <= 2


def test_result_files_and_their_outputs(cli, save, tmp_path):
    old = [result([1.0, 1.01, 0.99] * 5, name) for name in ("a", "b|<i>")]
    new = copy.deepcopy(old)
    new[1] = result([1.0], "b|<i>", "other card", "failed")
    for name, results in (("old", old), ("new", new)):
        save(json.dumps({"format": 1, "results": results}), f"{name}.json")
    assert cli("compare", "old.json", "old.json")[0] == 0
    code, out, _ = cli(
        "compare", "old.json", "new.json", "--markdown", "c.md", "--html", "c.html"
    )
    assert code == 1
    assert "now fails: it broke" in out
    assert "different devices" in out
    assert r"| b\|\<i\>.py |" in (tmp_path / "c.md").read_text()
    assert "b|&lt;i&gt;" in (tmp_path / "c.html").read_text()
    assert cli("compare", "old.json", save("{}", "empty.json"))[0] == 2


def test_folders_are_measured_in_turns(cli, save, tmp_path):
    for side, first, second in (
        ("old", FAST, kernels.elementwise("x[v]", "b")),
        ("new", SLOW, kernels.CRASHING.replace("def kernel", "def b")),
    ):
        reprogen.generate(save(first + second), tmp_path / side)
    code, out, _ = cli(
        "compare",
        "old",
        "new",
        "--target",
        "llvm",
        "--max-time",
        0.05,
        "--new-python",
        sys.executable,
        "--json",
        "-",
    )
    assert code == 1
    assert {k["new"]: k["verdict"] for k in json.loads(out)["kernels"]} == {
        "b.py": "now fails",
        "kernel.py": "slower",
    }


@pytest.mark.parametrize("fault", ["wrong", "slow"])
def test_git_bisect_finds_the_commit(fault, script, save, cpu, tmp_path):
    """The repository holds a compiler pass, which the script's schedule applies."""
    repository = tmp_path / "compiler"
    repository.mkdir()
    schedule = save(
        "def schedule(sch):\n    scope = {'tvm': tvm, 's_tir': s_tir}\n"
        f"    exec(open({str(repository / 'rule.py')!r}).read(), scope)\n    return scope['schedule'](sch)\n",
        "s.py",
    )
    path = script(
        FAST, schedules={"s": f"{schedule}:schedule"}, schedule="s", target="llvm"
    )
    bad = SLOW if fault == "slow" else FAST.replace("T.exp", "T.cos")
    git(repository, "init")
    for index, kernel in enumerate([FAST, FAST, FAST, FAST, bad, bad]):
        (repository / "rule.py").write_text(f"# {index}\n" + replacing_schedule(kernel))
        (
            (repository / "tvm.py").write_text(
                "raise ImportError('this commit does not build')"
            )
            if index == 2
            else (repository / "tvm.py").unlink(missing_ok=True)
        )
        git(repository, "add", ".")
        git(repository, "commit", "-m", f"Change {index}")
        if not index:
            save(json.dumps(cpu(path).result), "base.json")
    options = (
        ["--baseline", tmp_path / "base.json", "--max-slowdown", "1000%"]
        if fault == "slow"
        else []
    )
    command = shlex.join(
        map(str, [sys.executable, "-B", path, "--max-time", 0.01, *options])
    )
    git(repository, "bisect", "start", "HEAD", "HEAD~5")
    git(repository, "bisect", "run", "sh", "-c", f"PYTHONPATH=. {command}")
    log = git(repository, "bisect", "log")
    assert "# skip:" in log
    assert log.splitlines()[-1].startswith("# first bad commit")
    assert log.endswith("Change 4\n")


def test_baseline_that_does_not_fit(script, cpu, save):
    path = script(kernels.dynamic())
    baseline = save(json.dumps(cpu(path, "--var", "n=3").result), "base.json")
    assert cpu(path, "--var", "n=4", "--baseline", baseline).code == 125
    assert cpu(path, "--baseline", save("[]", "bad.json")).code == 2


def test_every_schedule_is_compared(cli, save):
    def two_schedules(second_seconds):
        both = result([1.0, 1.01, 0.99] * 5)
        [row] = result(np.array([1.0, 1.01, 0.99] * 5) * second_seconds)["measurements"]
        both["measurements"].append(row | {"schedule": "tuned"})
        return json.dumps(both)

    old, new = save(two_schedules(1), "old.json"), save(two_schedules(10), "new.json")
    code, out, _ = cli("compare", old, new)
    assert code == 1
    assert "slower" in out
    assert "tuned" in out
    alone = save(json.dumps(result([1.0, 1.01, 0.99] * 5)), "alone.json")
    assert "tuned was timed on one side only" in cli("compare", old, alone)[1]


@pytest.mark.parametrize(
    ("key", "value"), [("median", None), ("times", ["fast"]), ("check", "fine")]
)
def test_a_damaged_result_is_named_with_its_key(key, value, cli, save):
    damaged = result([1.0])
    del damaged["measurements"][0][key]
    damaged["measurements"][0].update({key: value} if value else {})
    files = [
        save(json.dumps(each), name)
        for each, name in ((result([1.0]), "old.json"), (damaged, "new.json"))
    ]
    code, _, err = cli("compare", *files)
    assert code == 2
    assert "new.json" in err
    assert key in err


@pytest.mark.parametrize(("again", "regressed"), [(1.0, False), (1.5, True)])
def test_what_seems_slower_gets_a_second_look(again, regressed):
    factors = iter([1.5, again])

    def measure():
        both = (result_from_json(result([f] * 20)) for f in (1, next(factors)))
        return Sides("k", "k", *both, in_turns=True)

    assert judge_twice([measure], 0.05).regressed == regressed
