import contextlib
import itertools
import os
import signal
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

import reprogen
from reprogen.cli import main
from reprogen.emulator.session import emulating
from reprogen.engine import Pool
from reprogen.faults.confirm.reporting import Reporter
from reprogen.script.read import read_file
from reprogen.system.errors import CantEmulateError

from . import standin
from .support import Machine, replacing_schedule
from .warm_servers import WarmServers

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
settings.load_profile("seeded")
# A background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def warm_servers():
    with contextlib.closing(WarmServers()) as servers:
        yield servers


@pytest.fixture(autouse=True)
def quick_pools(warm_servers, monkeypatch):
    monkeypatch.setattr("reprogen.engine.pool.start_server", warm_servers.start)


@pytest.fixture(autouse=True)
def little_reducing(monkeypatch, request):
    """Most tests of findings have no use for a short report, which takes time."""
    if "reduces" not in request.keywords:
        monkeypatch.setattr(Reporter, "_reduced", lambda *_: [])


@pytest.fixture(scope="session")
def no_gpu():
    machine = Machine({"CUDA_VISIBLE_DEVICES": ""})
    with machine.pool:
        yield machine


@pytest.fixture
def cpu(no_gpu):
    return lambda script, *arguments, **env: no_gpu(
        script, "--target", "llvm", *arguments, **env
    )


@pytest.fixture(scope="session")
def standin_env(tmp_path_factory, private_cache):
    try:
        return standin.build(tmp_path_factory.mktemp("standin"))
    except CantEmulateError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def gpu(standin_env):
    """A machine with the stand-in driver."""
    machine = Machine(standin_env)
    with machine.pool:
        yield machine


@pytest.fixture(scope="session")
def emulator(standin_env):
    """A pool under the emulator, which stays off for this process's other children."""
    with contextlib.ExitStack() as stack:
        with mock.patch.dict(os.environ):
            stack.enter_context(emulating())
            pool = stack.enter_context(Pool())
        yield pool


@pytest.fixture
def with_standin(standin_env, monkeypatch):
    """The stand-in, for the processes that this test starts."""
    for name, value in standin_env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """CUDA's headers where a plain TVM program looks for them."""
    monkeypatch.setenv("CUDA_PATH", standin.toolkit(tmp_path))


@pytest.fixture
def save(tmp_path):
    def write(content, name="model.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def script(tmp_path, save):
    """Generates the one script of a kernel, given as text or as an object."""
    numbers = itertools.count()

    def generate(source, **options):
        source = save(source) if isinstance(source, str) else source
        [path] = reprogen.generate(source, tmp_path / f"out{next(numbers)}", **options)
        return path

    return generate


@pytest.fixture
def miscompiled(script, cpu, save):
    """Runs a kernel's script with `old` replaced by `new` in the code under test alone."""

    def run(source, old, new, *options, machine=cpu):
        kernel = read_file(script(source)).pair.kernel
        assert old in kernel
        schedule = save(replacing_schedule(kernel.replace(old, new)), "wrong.py")
        return machine(
            script(
                source, schedules={"wrong": f"{schedule}:schedule"}, schedule="wrong"
            ),
            *options,
        )

    return run


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs `reprogen` in a scratch folder, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capfd.readouterr()
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return code, *capfd.readouterr()

    return call


@pytest.fixture(scope="session")
def corpus():
    return Path(os.environ["REPROGEN_CORPUS"])
