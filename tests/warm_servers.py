"""Saves each command under test the import of TVM, which would be most of the suite's time.

Its pool's server is forked from one that was started in the usual way, with the same
environment. A command that a test starts as a process of its own is not affected.
"""

import os
import socket
import sys
import tempfile
from dataclasses import dataclass
from unittest import mock

import cloudpickle

from reprogen.engine import pool
from reprogen.engine.pool import Pool, start_server

cloudpickle.register_pickle_by_value(sys.modules[__name__])
MOST_KEPT = 6


@dataclass
class ForkedServer:
    """As much of a Popen as a pool uses."""

    pid: int
    returncode: int | None = None

    def wait(self):
        self.returncode = -9


def _fork_a_server(address, scratch, folder, intrinsics):
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        os.chdir(folder)
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        control = socket.socket(socket.AF_UNIX)
        control.connect(address)
        [errors] = socket.recv_fds(control, 1, 1)[1]
        os.dup2(errors, 2)
        pool.serve(control.detach(), scratch, intrinsics)
    finally:
        os._exit(1)


class WarmServers:
    def __init__(self):
        self.parents = {}  # the one that was used last is last

    def start(self, python, scratch, intrinsics):
        if python != sys.executable:
            return start_server(python, scratch, intrinsics)
        parent = self._parent(intrinsics)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := str(scratch / "control"))
            listener.listen()
            pid = parent.call(
                _fork_a_server, address, str(scratch), os.getcwd(), intrinsics
            )
            control, _ = listener.accept()
        socket.send_fds(control, [b"."], [2])
        return ForkedServer(pid), control

    def _parent(self, intrinsics):
        variables = os.environ | {"PYTEST_CURRENT_TEST": ""}
        key = intrinsics, frozenset(variables.items())
        with mock.patch.object(pool, "start_server", start_server):
            self.parents[key] = self.parents.pop(key, None) or Pool(intrinsics)
        if len(self.parents) > MOST_KEPT:
            self.parents.pop(next(iter(self.parents))).close()
        return self.parents[key]

    def close(self):
        for parent in self.parents.values():
            parent.close()
