"""Threads that may read Python text."""

from __future__ import annotations

import ast
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from .patching import hooked


@contextlib.contextmanager
def threads(count: int, waits: bool = True) -> Iterator[Executor]:
    """They take turns to parse: when two do at once, Python 3.11.5 to 3.11.7 can raise
    SystemError (CPython's issue 106905). Without `waits`, running jobs are left behind.
    """
    turn = threading.RLock()

    def in_turn(parse: Callable[..., ast.AST], *args: Any, **kwargs: Any) -> ast.AST:
        with turn:
            return parse(*args, **kwargs)

    executor = ThreadPoolExecutor(count)
    with hooked(ast, "parse", in_turn):
        try:
            yield executor
        finally:
            executor.shutdown(wait=waits, cancel_futures=True)
