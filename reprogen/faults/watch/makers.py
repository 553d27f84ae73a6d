"""How each pass was made, as source that makes it again. A pass keeps only its name."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import operator
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...harness.anonymity import anonymous
from ...script.supplied import definition_source, function_source
from ...system.errors import ReprogenError
from ...system.patching import hooked
from .recent import Recent

Maker = Callable[[], str]
"""Gives source that defines ``the_pass``. It may raise, and the source may be wrong."""

_WATCHED_HOMES = ("relax.transform", "s_tir.transform")
"""The arguments of their passes are noted. Those of the other homes are made with none."""
_HOMES = (*_WATCHED_HOMES, "tirx.transform", "relax.backend")
_DECORATORS = (
    "transform.module_pass",
    "relax.transform.function_pass",
    "relax.transform.dataflowblock_pass",
    "tirx.transform.prim_func_pass",
)
_MOST_INSTANCES = 8
_TEXT_IN_SOURCE = re.compile(
    r"""(?s:\"{3}.*?\"{3}|'{3}.*?'{3})|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#.*"""
)
"""A string or a comment."""


class Makers:
    def __init__(self) -> None:
        self._known: Recent[list[Maker]] = Recent(1024)
        self._users: Recent[bool] = Recent(1024)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        import tvm

        with contextlib.ExitStack() as stack:
            for home in _WATCHED_HOMES:
                module = operator.attrgetter(home)(tvm)
                for name, value in list(vars(module).items()):
                    if name[0].isupper() and inspect.isfunction(value):
                        hook = functools.partial(self._factory, f"tvm.{home}.{name}")
                        stack.enter_context(hooked(module, name, hook))
            for path in _DECORATORS:
                home, _, name = path.rpartition(".")
                hook = functools.partial(self._decorator, f"tvm.{path}")
                stack.enter_context(hooked(operator.attrgetter(home)(tvm), name, hook))
            yield

    def is_users(self, info: Any) -> bool:
        return bool(self._users.get(info))

    def was_seen(self, info: Any) -> bool:
        return self._known.get(info) is not None

    def of(self, info: Any, files: list[str]) -> list[Maker]:
        """The likeliest first. `files` are the user's, in which it may be defined."""
        name = str(info.name)
        searched = [functools.partial(_found_in, file, name) for file in files]
        return [*(self._known.get(info) or []), *searched, *_of_tvm(name)]

    def _factory(self, path: str, real: Any, *args: Any, **kwargs: Any) -> Any:
        made = real(*args, **kwargs)
        with contextlib.suppress(Exception):  # an argument that has no source
            if hasattr(made, "info"):
                self._known.put(made.info, [])
                source = _call("", path, args, kwargs)
                self._known.put(made.info, [lambda: source])
        return made

    def _decorator(self, path: str, real: Any, *args: Any, **kwargs: Any) -> Any:
        def noted(made: Any, definition: Any) -> Any:
            with contextlib.suppress(Exception):
                if not definition.__module__.startswith("tvm."):
                    self._note_definition(path, made, definition)
            return made

        made = real(*args, **kwargs)
        if definition := args[0] if args else kwargs.get("pass_func"):
            return noted(made, definition)
        return lambda definition: noted(made(definition), definition)

    def _note_definition(self, path: str, made: Any, definition: Any) -> None:
        if not inspect.isclass(made):
            self._users.put(made.info, True)
            self._known.put(
                made.info, _of_function(path, str(made.info.name), definition)
            )
            return
        initialise = made.__init__

        @functools.wraps(initialise)
        def initialise_and_note(instance: Any, *args: Any, **kwargs: Any) -> None:
            initialise(instance, *args, **kwargs)
            self._users.put(instance.info, True)

            def maker() -> str:
                return _call(_source_of(definition), definition.__name__, args, kwargs)

            # All instances of a class share one PassInfo.
            others = self._known.get(instance.info) or []
            self._known.put(instance.info, [maker, *others][:_MOST_INSTANCES])

        made.__init__ = initialise_and_note  # type: ignore[method-assign, assignment]


def sources_from(makers: list[Maker]) -> list[str]:
    sources = []
    for maker in makers:
        with contextlib.suppress(OSError, TypeError, ValueError, SyntaxError):
            sources.append(_TEXT_IN_SOURCE.sub(_made_anonymous, maker()))
    return list(dict.fromkeys(sources))


def _made_anonymous(text: re.Match[str]) -> str:
    """A pass that needs one of its paths then fails, and counts as having no source."""
    # In source a backslash starts an escape, unless a drive's letter is before it.
    source = re.sub(r"\b[A-Z]:\\.*", lambda path: anonymous(path[0]), text[0])
    return "\\".join(map(anonymous, source.split("\\")))


def users_files(error: BaseException | None = None) -> list[str]:
    """Those on the stack or in the error's traceback, innermost first."""
    import tvm

    files = []
    frame: Any = sys._getframe()
    while frame:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    entry = error.__traceback__ if error else None
    while entry:
        files.insert(0, entry.tb_frame.f_code.co_filename)
        entry = entry.tb_next
    ours = str(Path(tvm.__file__).parent), str(Path(__file__).parents[2])
    return [file for file in dict.fromkeys(files) if not file.startswith(ours)]


def _of_function(decorator: str, name: str, function: Any) -> list[Maker]:
    """Its definition may or may not have the decorator on it."""
    own = function.__name__
    wrapped = f"{decorator}({own}, opt_level=0, name={name!r})"
    return [
        lambda: f"{_source_of(function)}\n\nthe_pass = {own}\n",
        lambda: f"{_source_of(function)}\n\nthe_pass = {wrapped}\n",
    ]


def _source_of(definition: Any) -> str:
    name = definition.__name__
    if definition.__qualname__ == name:
        with contextlib.suppress(ReprogenError):
            text = Path(inspect.getfile(definition)).read_text("utf-8")
            return definition_source(text, name, name)
    return function_source(definition, name)


def _found_in(file: str, name: str) -> str:
    """For a pass that was defined before the watch began."""
    text = Path(file).read_text("utf-8")
    decorated = rf"name=[\"']{re.escape(name)}[\"'].*\n(?:class|def) (\w+)"
    own = found[1] if (found := re.search(decorated, text)) else name
    source = definition_source(text, own, file)
    return f"{source}\n\nthe_pass = {own}{'()' if f'class {own}' in source else ''}\n"


def _of_tvm(name: str) -> list[Maker]:
    import tvm

    short = name.rpartition(".")[2]
    return [
        functools.partial(_call, "", f"tvm.{home}.{short}", (), {})
        for home in _HOMES
        if short.isidentifier() and hasattr(operator.attrgetter(home)(tvm), short)
    ]


def _call(before: str, callee: str, args: Any, kwargs: dict[str, Any]) -> str:
    parts = [before] if before else []
    spelled = [_spelled(value, parts) for value in args]
    spelled += [f"{name}={_spelled(value, parts)}" for name, value in kwargs.items()]
    call = f"the_pass = {callee}({', '.join(spelled)})\n"
    return "\n\n".join([*dict.fromkeys(parts), call])


def _spelled(value: Any, definitions: list[str]) -> str:
    """An expression for an argument. What that needs goes into `definitions`."""
    if isinstance(value, dict):
        items = (
            f"{_spelled(key, definitions)}: {_spelled(each, definitions)}"
            for key, each in value.items()
        )
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list):
        return f"[{', '.join(_spelled(each, definitions) for each in value)}]"
    if inspect.isfunction(value):
        definitions.append(_source_of(value))
        return value.__name__
    if isinstance(value, enum.Enum):
        definitions.append(_source_of(type(value)))
        return f"{type(value).__name__}.{value.name}"
    if dataclasses.is_dataclass(value):
        definitions.append(_source_of(type(value)))
        fields = (each.name for each in dataclasses.fields(value) if each.init)
        given = [
            f"{name}={_spelled(getattr(value, name), definitions)}" for name in fields
        ]
        return f"{type(value).__name__}({', '.join(given)})"
    if type(value).__name__ == "Target":
        return f"tvm.target.Target({str(value)!r})"
    ast.literal_eval(repr(value))  # it raises for what is no literal
    return repr(value)
