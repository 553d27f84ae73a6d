"""`reprogen run`."""

import csv
import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import psutil
import pytest

import reprogen
from reprogen.model.options import RunOptions
from reprogen.model.ranking import Suite, rank
from reprogen.model.result import Stage, Status
from reprogen.model.result_json import result_from_json
from reprogen.report.suite_page import as_html

from .. import kernels
from ..support import QUICK, add_to_harness, edit, replacing_schedule

NASTY = "=cmd|<script>document.title='owned'</script>\x07"


@pytest.fixture
def folder(tmp_path, save):
    text = kernels.module(
        kernels.elementwise("x[v] + x[v]", "cheap"),
        kernels.elementwise("T.erf(T.exp(x[v]))", "dear"),
        kernels.calling("cheap", "dear", "dear"),
    )
    reprogen.generate(save(text), tmp_path / "suite", model_name=NASTY)
    return tmp_path / "suite"


def test_a_crash_a_hang_and_a_wrong_kernel_are_three_rows(folder, cli, save, tmp_path):
    def add(name, kernel, **options):
        reprogen.generate(
            save(kernel.replace("def kernel", f"def {name}"), f"{name}.py"),
            folder,
            **options,
        )

    add("crash", kernels.CRASHING)
    add("hang", kernels.ENDLESS)
    wrong = save(replacing_schedule(kernels.elementwise("x[63 - v]")), "swap.py")
    add(
        "wrong",
        kernels.elementwise("x[v]"),
        schedules={"s": f"{wrong}:schedule"},
        schedule="s",
    )
    (folder / "notes.py").write_text("open('touched', 'w')")
    code, out, err = cli(
        "run",
        folder,
        "--target",
        "llvm",
        "--timeout",
        4,
        *QUICK,
        "--json",
        "-",
        "--csv",
        "r.csv",
        "--junit",
        "r.xml",
    )
    suite = json.loads(out)
    assert code == 1
    assert "2 passed, 3 failed, 0 skipped" in err
    assert not (tmp_path / "touched").exists()
    failed = {
        r["script"]: r["stage"] for r in suite["results"] if r["status"] != "passed"
    }
    assert failed == {"crash.py": "run", "hang.py": "run", "wrong.py": "check"}
    [group] = suite["ranking"]
    assert [(k["script"], k["weight"]) for k in group["kernels"]] == [
        ("main_dear.py", 2),
        ("main_cheap.py", 1),
    ]
    with (tmp_path / "r.csv").open(newline="") as file:
        rows = {row["script"]: row for row in csv.DictReader(file)}
    assert rows["main_dear.py"]["model"] == "'" + NASTY
    assert float(rows["main_dear.py"]["median"]) > 0
    cases = ElementTree.parse(tmp_path / "r.xml").findall(".//testcase[failure]")
    assert {case.get("name"): case[0].get("type") for case in cases} == failed
    [totals] = ElementTree.parse(tmp_path / "r.xml").iter("testsuite")
    assert [totals.get(key) for key in ("tests", "failures", "errors")] == [
        "5",
        "3",
        "0",
    ]


def test_an_edited_script_runs_as_it_is(folder, cli):
    edit(
        folder / "main_cheap.py",
        "WEIGHT = 1",
        "raise SystemExit('my edit')\nWEIGHT = 1",
    )
    add_to_harness(folder / "main_dear.py", 'MODEL_NAME = "as edited"')
    cheap, dear = json.loads(
        cli("run", folder, "--target", "llvm", *QUICK, "--json", "-")[1]
    )["results"]
    assert (cheap["status"], dear["status"], dear["model"]) == (
        "skipped",
        "passed",
        "as edited",
    )
    assert "my edit" in cheap["error"]


def test_options_reach_an_edited_script():
    options = RunOptions(
        variables={"n": [1, 2]},
        schedules=("a", "b"),
        no_check=True,
        cold=True,
        rtol=0.0,
        seed=1,
    )
    assert options.as_flags() == [
        "--schedule=a",
        "--schedule=b",
        "--var=n=1,2",
        "--no-check",
        "--seed=1",
        "--rtol=0.0",
        "--cold",
    ]


def test_no_gpu_is_125(folder, cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code, out, _ = cli("run", folder)
    assert code == 125
    assert "compiled, not run" in out


@pytest.mark.parametrize(
    "options",
    [
        ["--var", "n=1"],
        ["--schedule", "x"],
        ["--rpc-key", "k"],
        ["missing"],
        ["model.py"],
    ],
)
def test_bad_usage(options, folder, cli):
    assert cli("run", *options, folder)[0] == 2


@pytest.mark.slow
def test_every_gpu_is_used_by_one_kernel_at_a_time(
    tmp_path, save, cli, with_standin, monkeypatch
):
    reprogen.generate(
        save("".join(kernels.dynamic(name=f"k{i}") for i in range(4))),
        tmp_path / "suite",
    )
    monkeypatch.setenv("STANDIN_GPUS", "2")
    monkeypatch.setenv("STANDIN_LOG", str(tmp_path / "calls"))
    options = [
        "-j",
        4,
        "--sampler",
        "list:n=3/n=70",
        "--schedule",
        "dlight,default-gpu",
        "--max-time",
        0.05,
    ]
    code, out, _ = cli("run", "suite", *options, "--json", "r.json")
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert code == 0
    assert "default-gpu" in out
    assert {result["environment"]["gpu"] for result in results} == {"0", "1"}
    assert [row["variables"]["n"] for row in results[0]["measurements"]] == [
        3,
        70,
        3,
        70,
    ]
    timing = {}
    for gpu, pid, call, *_ in map(
        str.split, (tmp_path / "calls").read_text().splitlines()
    ):
        assert (
            timing.get(gpu, pid) == pid
        ), "a second process used the GPU between two events"
        if call == "event" and not timing.pop(gpu, None):
            timing[gpu] = pid


def test_interrupt_leaves_no_process_and_resume_goes_on(folder, save, cli, tmp_path):
    reprogen.generate(
        save(kernels.ENDLESS.replace("def kernel", "def z"), "z.py"), folder
    )
    options = [
        "run",
        str(folder),
        "--target",
        "llvm",
        *QUICK,
        "-j",
        "1",
        "--json",
        str(tmp_path / "r.json"),
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "reprogen", *options], stderr=subprocess.PIPE, text=True
    ) as child:
        next(line for line in child.stderr if line.startswith("[2/3]"))
        time.sleep(0.5)
        family = psutil.Process(child.pid).children(recursive=True)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130
    alive = psutil.wait_procs(family, timeout=1)[1]
    assert len(family) >= 2
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    first = json.loads((tmp_path / "r.json").read_text())
    assert first["unfinished"] == ["z.py"]
    reprogen.generate(save(kernels.elementwise("x[v]", "z"), "z.py"), folder)
    code, _, err = cli(*options, "--resume")
    assert (code, err) == (0, "[3/3] z.py: passed\n")
    assert (
        json.loads((tmp_path / "r.json").read_text())["results"][:2] == first["results"]
    )


def result(script, times, weight=1):
    rows = [
        {
            "schedule": "dlight",
            "case": 0,
            "variables": {"n": n} if n else {},
            "weight": weight,
            "times": [t],
            "median": t,
            "spread": 0.0,
            "check": "matched",
            "reason": None,
            "bytes": 1000,
            "flops": 4000,
            "gb_per_s": 1e-6 / t,
            "gflop_per_s": 4e-6 / t,
            "peak_gb_per_s": 448,
            "peak_gflop_per_s": 20300,
        }
        for n, t in times.items()
    ]
    build = {
        "schedule": "dlight",
        "applied": "a rule",
        "compiled": True,
        "trace": "sch.bind()",
        "cuda_source": "a << b; // </pre>",
    }
    data = {
        "script": script,
        "prim_func": "k",
        "func_hash": "0",
        "model": NASTY,
        "relax_func": "main",
        "status": "passed",
        "stage": None,
        "error": None,
        "environment": {"device": "made-up times"},
        "builds": [build],
        "measurements": rows,
        "kernel": "def kernel",
    }
    return result_from_json(data)


MADE_UP = [
    result("a.py", {1: 1e-6, 8: 2e-6, 64: 9e-3}),
    result("b.py", {1: 1e-6, 8: 1e-6}, 5),
    result("c.py", {0: 3e-6}),
    result("d.py", {}),
]


def test_shares_are_taken_at_sizes_that_the_kernels_have_in_common():
    [group] = rank(MADE_UP)
    assert (group.variables, group.missing) == ({"n": 8}, ("d.py",))
    assert {k.script: round(k.share, 6) for k in group.kernels} == {
        "b.py": 0.5,
        "c.py": 0.3,
        "a.py": 0.2,
    }


def test_page_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    failed = dataclasses.replace(
        MADE_UP[3], status=Status.FAILED, stage=Stage.BUILD, error=NASTY
    )
    path = tmp_path / "report.html"
    path.write_text(as_html(Suite((*MADE_UP[:3], failed))), "utf-8")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=browser, args=["--disable-quic"]
        ).new_page(offline=True)
        seen = []
        page.on("request", lambda request: seen.append(request.url))
        page.on("pageerror", seen.append)
        page.goto(path.as_uri())
        for first in ("1 us", "9 ms"):
            page.get_by_role("button", name="median").click()
            cells = page.locator(
                "#measurements tbody td:nth-child(6)"
            ).all_inner_texts()
            assert next(cell for cell in cells if cell != "-") == first
        page.get_by_role("link", name="a.py").first.click()
        page.locator("#k0").get_by_text("CUDA source").click()
        assert page.locator("#k0 pre:visible").inner_text() == "a << b; // </pre>"
        assert (page.locator("svg").count(), page.locator(".roof").count()) == (2, 1)
        assert (page.title(), seen) == ("reprogen run", [path.as_uri()])


def test_a_second_run_builds_only_what_changed(cli, save, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty cache"))

    def cached(second, *options):
        cli("generate", save(kernels.chain(a="x[v] * T.float32(17)", b=second)))
        results = json.loads(
            cli(
                "run", "generated", "--target", "llvm", *QUICK, "--json", "-", *options
            )[1]
        )["results"]
        assert {row["check"] for each in results for row in each["measurements"]} == {
            "matched"
        }
        return [bool(each["builds"][0]["cached"]) for each in results]

    assert [cached("T.sin(x[v])"), cached("T.cos(x[v])")] == [
        [False, False],
        [True, False],
    ]
    monkeypatch.setenv("TVM_SOME_SETTING", "1")
    assert cached("T.cos(x[v])") == [False, False]
