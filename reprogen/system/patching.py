"""Replaces an attribute of somebody else's module for a while."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import sys
import types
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
def hooked_everywhere(real: Any, hook: Callable[..., Any]) -> Iterator[None]:
    """As `hooked`, under each name by which a module has imported that function."""

    @functools.wraps(real)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(real, *args, **kwargs)

    def swap(old: object, new: object) -> None:
        for module in list(sys.modules.values()):
            # A lazy module is of another class, and would be loaded by a look at it.
            names = vars(module) if type(module) is types.ModuleType else {}
            for name in [name for name, each in list(names.items()) if each is old]:
                names[name] = new

    swap(real, wrapper)
    try:
        yield
    finally:
        swap(wrapper, real)


@contextlib.contextmanager
def when_imported(name: str, act: Callable[[Any], None]) -> Iterator[None]:
    """Calls `act` with that module: now if it is loaded, else as soon as it is."""
    finder, finders = _Finder(name, act), sys.meta_path  # which is None as Python ends
    if name in sys.modules:
        act(sys.modules[name])
    else:
        finders.insert(0, finder)
    try:
        yield
    finally:
        if finder in finders:
            finders.remove(finder)


def run_hidden_sitecustomize(folder: str) -> None:
    """Python runs only the first sitecustomize. This runs the one after `folder`'s."""
    later = sys.path[sys.path.index(folder) + 1 :]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        module = importlib.util.module_from_spec(spec)
        sys.modules[f"_sitecustomize_{len(later)}"] = module
        spec.loader.exec_module(module)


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
