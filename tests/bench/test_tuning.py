"""`reprogen tune`, and MetaSchedule's databases."""

import json

import pytest
import tvm
from hypothesis import given
from hypothesis import strategies as st
from tvm import te
from tvm.s_tir import meta_schedule as ms

import reprogen
from reprogen.bench.tune.budget import split_budget
from reprogen.script.read import read_file

from .. import kernels

LLVM = tvm.target.Target("llvm")


@pytest.mark.slow
def test_tuning_a_dynamic_kernel_resumes_and_travels(script, cli, cpu, tmp_path):
    path = script(kernels.matmul(None, 16, 16, "float32"), target="llvm")
    options = ["tune", path, "--database", "db", "--var", "n=131", "--max-time", 0]
    assert cli(*options, "--few-shot", 2)[0] == 0
    code, out, _ = cli(*options, "--trials", 5, "--top-k", 2)
    assert code == 0
    assert "n=131" in out
    assert len(ms.database.JSONDatabase(work_dir="db")) == 5
    rows = [cpu(path, "--schedule", name).rows[0] for name in ("tuned", "tuned-2")]
    assert [(row["variables"], row["check"]) for row in rows] == [
        ({"n": 131}, "matched")
    ] * 2
    again = script(
        kernels.matmul(None, 16, 16, "float32"),
        target="llvm",
        database=tmp_path / "db",
        schedule="tuned",
    )
    assert cpu(again).result["builds"][0]["applied"] == "stored in the script"


@pytest.mark.slow
def test_fp16_matmul_on_cuda(script, cli, gpu, with_standin):
    path = script(kernels.matmul(32, 32, 32))
    assert (
        cli("tune", path, "--database", "db", "--few-shot", 2, "--max-time", 0)[0] == 0
    )
    assert gpu(path, "--schedule", "tuned").checks == {"matched"}


def off_by_one(x, w):
    return x @ w.T + 1


def test_wrong_candidates_become_reproducers_and_fail_the_run(script, cli, cpu):
    path = script(
        kernels.matmul(4, 16, 16, "float32"), target="llvm", reference=off_by_one
    )
    code, out, _ = cli(
        "tune", path, "--database", "db", "--few-shot", 1, "--max-time", 0
    )
    [wrong] = path.parent.glob("*.wrong-*.py")
    assert code == 1
    assert "none of 1 candidates" in out
    assert not read_file(path).schedules
    assert cpu(wrong).verdict == (1, "failed", "check")


def workload(func):
    return tvm.IRModule({"main": func})


def filled(database, func, times):
    """Each record splits by its own factor, so a script shows which one it got."""
    for factor, seconds in times.items():
        sch = tvm.s_tir.Schedule(workload(func))
        sch.split(sch.get_loops(sch.get_sblock("y"))[-1], [None, factor])
        database.commit_tuning_record(
            ms.database.TuningRecord(
                sch.trace, database.commit_workload(workload(func)), seconds, LLVM
            )
        )
    return database


def factors(path):
    return [
        int(source.partition("[None, ")[2][0])
        for source in read_file(path).schedules.values()
    ]


def test_best_records_of_any_kind_of_database(script):
    func = kernels.matmul(4, 16, 16, "float32")
    useless = filled(ms.database.MemoryDatabase(), func, {2: None, 3: [1e10]})
    slow = filled(ms.database.MemoryDatabase(), func, {4: [2.0], 5: [3.0], 6: []})
    fast = filled(ms.database.MemoryDatabase(), func, {7: [1.0]})
    for database, top_k, expected in (
        (useless, 1, []),
        (slow, 5, [4, 5]),
        ([slow, fast], 2, [7, 4]),
        (ms.database.UnionDatabase(useless, slow, fast), 1, [7]),
        (ms.database.OrderedUnionDatabase(useless, slow, fast), 1, [4]),
    ):
        assert (
            factors(script(func, target="llvm", database=database, top_k=top_k))
            == expected
        )
    assert (
        factors(script(func, database=fast)) == []
    )  # a CPU's record, for a CUDA script


def test_anchor_block_equality_reaches_a_relative(save, cli, cpu, tmp_path):
    def kernel(epilogue):
        x, k = te.placeholder((4, 16), "float32", "x"), te.reduce_axis((0, 16), "k")
        y = te.compute((4,), lambda i: te.sum(x[i, k], k), "y")
        return te.create_prim_func(
            [x, te.compute((4,), lambda i: epilogue(y[i]), "out")]
        )

    (tmp_path / "db").mkdir()
    filled(
        ms.database.JSONDatabase(work_dir="db"),
        tvm.script.from_source(kernel(te.exp).script()),
        {4: [1.0]},
    )
    options = [
        "generate",
        save(kernel(te.sin).script()),
        "--target",
        "llvm",
        "--database",
        "db",
    ]
    for equality, expected in (
        ("structural", []),
        ("ignore-tensor", []),
        ("anchor-block", [4]),
    ):
        assert cli(*options, "--equality", equality)[0] == 0
        assert factors(tmp_path / "generated/main.py") == expected
    assert cpu(tmp_path / "generated/main.py", "--schedule", "tuned").checks == {
        "matched"
    }


def test_a_database_as_input_with_its_last_line_cut(cli, cpu, tmp_path):
    (tmp_path / "db").mkdir()
    filled(
        ms.database.JSONDatabase(work_dir="db"),
        kernels.matmul(4, 16, 16, "float32"),
        {2: [1e10], 4: [2.0], 5: [1.0]},
    )
    records = tmp_path / "db/database_tuning_record.json"
    records.write_bytes(before := records.read_bytes()[:-30])
    with pytest.warns(UserWarning, match="last line is cut short"):
        [best], [failed] = (
            reprogen.generate("db", "out", failed=each) for each in (False, True)
        )
    assert (factors(best), factors(failed), records.read_bytes()) == ([4], [2], before)
    assert cpu(best.resolve()).checks == {"matched"}
    records.write_bytes(before + b"\n" + json.dumps([0, []]).encode())
    code, _, err = cli("generate", "db")
    assert code == 2
    assert "line 3 is damaged" in err


@given(
    st.lists(st.tuples(st.floats(1e-6, 1), st.integers(0, 5)), min_size=1, max_size=5),
    st.integers(30, 200),
)
def test_the_budget_is_spent_and_follows_cost(tasks, total):
    costs, done = zip(*tasks, strict=True)
    assert sum(split_budget(total, costs, done)) + sum(done) == total
    shares = split_budget(total, costs, [0] * len(costs))
    assert all(
        share >= 1 and abs(share - total * cost / sum(costs)) <= len(costs)
        for share, cost in zip(shares, costs, strict=True)
    )


def test_an_ordered_search_on_the_command_line(save, cli, tmp_path):
    func = tvm.script.from_source(kernels.matmul(4, 16, 16, "float32").script())
    for name, times in (("slow", {4: [2.0]}), ("fast", {7: [1.0]})):
        (tmp_path / name).mkdir()
        filled(ms.database.JSONDatabase(work_dir=name), func, times)
    options = ["--target", "llvm", "--database", "slow", "--database", "fast"]
    for more, expected in (([], [7]), (["--ordered"], [4])):
        assert cli("generate", save(func.script()), *options, *more)[0] == 0
        assert factors(tmp_path / "generated/main.py") == expected


class Unreachable:
    def has_workload(self, *arguments):
        raise OSError("the share is not mounted")

    get_all_tuning_records = query_tuning_record = has_workload


def test_a_database_that_raises_does_not_look_empty(script):
    func = kernels.matmul(4, 16, 16, "float32")
    with pytest.warns(UserWarning, match="the share is not mounted"):
        script(func, target="llvm", database=Unreachable())
