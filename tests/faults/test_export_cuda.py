"""`export --format cuda`: compiled by nvcc, and run through the stand-in."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from tvm import te

from .. import kernels, standin
from ..support import ROOT


def nvcc(source, folder):
    if not shutil.which("nvcc"):
        assert not os.environ.get("CI"), "CI needs nvcc"
        pytest.skip("needs nvcc")
    (folder / "k.cu").write_text(source)
    subprocess.run(
        ["nvcc", "-arch=sm_86", "--use_fast_math", "-c", "k.cu"], cwd=folder, check=True
    )


def two_kernels():
    """A workspace of dynamic size, between two launches."""
    n = te.var("n", "int64")
    x, k = te.placeholder((n, 8), "float32", "x"), te.reduce_axis((0, 8), "k")
    sums = te.compute((n,), lambda i: te.sum(x[i, k], k), "sums")
    return te.create_prim_func(
        [x, te.compute((8, n), lambda j, i: x[i, j] - sums[n - 1 - i], "y")]
    )


SOURCES = {
    "workspace": (two_kernels, "fallback", "workspace(0"),
    "dynamic shared memory": (lambda: kernels.matmul(None, 128, 128), "dlight", "wmma"),
    "lookup": (
        lambda: kernels.elementwise(
            "table[k[v]]", out="int32", table=("int32", 5), k="int64"
        ),
        "dlight",
        "launch(",
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_export_checks_its_numbers(name, script, cli, tmp_path, standin_env):
    make, schedule, feature = SOURCES[name]
    path = script(make(), **({} if name == "lookup" else {"variables": {"n": [1, 37]}}))
    code, source, _ = cli("export", path, "--format", "cuda", "--schedule", schedule)
    assert code == 0
    assert feature in source
    done = standin.run_program(source, tmp_path, standin_env)
    assert (done.returncode, done.stdout.count("us, matched")) == (
        0,
        1 if name == "lookup" else 2,
    ), done.stdout
    if name == "lookup":
        broken = standin.run_program(
            source.replace("= table_ptr[", "= 1 + table_ptr["), tmp_path, standin_env
        )
        assert broken.returncode == 1
        assert "mismatched" in broken.stdout
    else:
        nvcc(source, tmp_path)


@pytest.mark.parametrize("name", ["decode_matmul", "prefill_split_rotary"])
@pytest.mark.slow
def test_the_built_in_model(name, cli, tmp_path, standin_env):
    options = ["--var", "n=3"] * name.startswith("prefill")
    assert (
        cli(
            "export",
            ROOT / f"generated/{name}.py",
            "--format",
            "cuda",
            "-o",
            "out.cu",
            *options,
        )[0]
        == 0
    )
    source = Path("out.cu").read_text()
    assert (
        "us, matched"
        in standin.run_program(
            source, tmp_path, standin_env | {"STANDIN_LAZY": "1"}
        ).stdout
    )
    nvcc(source, tmp_path)


def test_what_has_no_cuda_form(script, cli):
    code, _, err = cli(
        "export", script(kernels.dynamic()), "--format", "cuda", "--schedule", "none"
    )
    assert code == 2
    assert "no device code" in err
