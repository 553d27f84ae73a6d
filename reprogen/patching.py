"""Replaces an attribute of somebody else's module for a while."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def patched(owner: object, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def hooked(
    owner: object, name: str, hook: Callable[..., Any]
) -> contextlib.AbstractContextManager[None]:
    """`hook` gets the real function before its arguments."""
    real = getattr(owner, name)

    @functools.wraps(real)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(real, *args, **kwargs)

    return patched(owner, name, wrapper)


@contextlib.contextmanager
def when_imported(name: str, act: Callable[[Any], None]) -> Iterator[None]:
    """Calls `act` with that module: now if it is loaded, else as soon as it is."""
    finder = _Finder(name, act)
    if name in sys.modules:
        act(sys.modules[name])
    else:
        sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)


class _Finder:
    def __init__(self, name: str, act: Callable[[Any], None]) -> None:
        self.name, self.act = name, act

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self.name:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                spec.loader.exec_module = execute
                execute(module)
                self.act(module)

            spec.loader.exec_module = execute_and_act
        return spec
