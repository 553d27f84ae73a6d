"""`run --rpc-tracker`, against a real tracker and two servers on 127.0.0.1."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import tvm
from tvm.s_tir.meta_schedule.runner import RPCConfig

import reprogen
from reprogen.engine.tracker import Tracker

from .. import kernels
from ..support import QUICK

# Below the ports that the system hands out, and apart from other pytest workers'.
PORTS = itertools.cycle(range(10_000 + os.getpid() % 1000 * 20, 30_000))


def free_port():
    while True:
        port = next(PORTS)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def stop(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def wait_for(condition):
    for _ in range(1200):
        with contextlib.suppress(reprogen.ReprogenError):
            if condition():
                return
        time.sleep(0.05)
    pytest.fail("the RPC processes did not get there")


@pytest.fixture
def farm(tmp_path):
    """The tracker, and the servers' processes."""
    processes = []

    def start(module, *arguments):
        port = free_port()
        command = [
            sys.executable,
            "-m",
            f"tvm.exec.{module}",
            "--host",
            "127.0.0.1",
            f"--port={port}",
            f"--port-end={port + 1}",
        ]
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        processes.append(
            subprocess.Popen(
                [*command, *arguments],
                start_new_session=True,
                stderr=subprocess.DEVNULL,
                env=environment,
            )
        )
        return port

    try:
        tracker = Tracker("127.0.0.1", start("rpc_tracker"), "cpu")
        for _ in range(2):
            start(
                "rpc_server",
                "--tracker",
                str(tracker),
                "--key",
                "cpu",
                "--custom-addr",
                "127.0.0.1",
            )
        wait_for(lambda: tracker.servers() == (2, 2))
        yield tracker, processes[1:]
    finally:
        for process in processes:
            stop(process)


def options(tracker):
    return [
        "run",
        "suite",
        "--target",
        "llvm",
        "--rpc-tracker",
        str(tracker),
        "--rpc-key",
        tracker.key,
        "--json",
        "r.json",
    ]


@pytest.mark.slow
def test_a_server_killed_midway_costs_a_retry(farm, save, tmp_path, cli):
    tracker, servers = farm
    config = RPCConfig(tracker.host, tracker.port, tracker.key)
    func = tvm.script.from_source(kernels.dynamic())
    assert (
        reprogen.benchmark(
            func, dym_var_sample={"n": 4}, target="llvm", rpc_config=config
        )[1]
        > 0
    )
    reprogen.generate(
        save("".join(kernels.dynamic(name=f"k{i}") for i in range(5))),
        tmp_path / "suite",
        variables={"n": range(1, 30)},
    )
    code, _, err = cli(*options(tracker), "--rpc-key", "gpu")
    assert code == 2
    assert "choose from: cpu" in err
    wait_for(lambda: tracker.servers() == (2, 2))
    with subprocess.Popen(
        [sys.executable, "-m", "reprogen", *options(tracker), *QUICK], cwd=tmp_path
    ) as run:
        wait_for(lambda: tracker.servers() == (2, 0))
        time.sleep(0.7)
        stop(servers[0])
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert run.returncode == 0
    assert [result["status"] for result in results] == ["passed"] * 5
    assert all(
        result["environment"]["device"].startswith("CPU at 127.0.0.1:")
        for result in results
    )


@pytest.mark.slow
def test_a_kernel_that_crashes_servers_costs_only_itself(farm, save, tmp_path, cli):
    text = kernels.CRASHING.replace("def kernel", "def a") + "".join(
        kernels.elementwise("x[v]", f"k{i}") for i in range(4)
    )
    reprogen.generate(save(text), tmp_path / "suite")
    tuning = [
        "tune",
        "suite/k0.py",
        "--database",
        "db",
        "--few-shot",
        1,
        "--max-time",
        0,
    ]
    assert cli(*tuning, *options(farm[0])[2:-2])[0] == 0
    code = cli(*options(farm[0]), *QUICK, "--timeout", 30)[0]
    crashed, *others = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (code, crashed["stage"], crashed["retried"]) == (1, "run", True)
    assert [result["status"] for result in others] == ["passed"] * 4


def test_unreachable_tracker(save, tmp_path, cli):
    reprogen.generate(save(kernels.dynamic()), tmp_path / "suite")
    code, _, err = cli(*options(Tracker("127.0.0.1", free_port(), "cpu")))
    assert code == 2
    assert "no RPC tracker answers" in err
