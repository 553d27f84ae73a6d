"""A script as text."""

from __future__ import annotations

import ast
import functools
import json
import textwrap
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..model.reproducer import Arg, Reproducer, Script
from ..system.errors import ReprogenError, describe
from .bundle import IMPORT_OF_SHARED, harness_text, helpers_text
from .carried import as_function, imports_for
from .constants import constants_of, pickle_of
from .job import WrittenJob
from .layout import MARKER, OWN_TEXT
from .requirements import module_requirements, requirements
from .seal import sealed
from .statements import Statement, statements_in


class Renderer:
    def __init__(self, template_dir: Path | None = None) -> None:
        if template_dir and not template_dir.is_dir():
            raise ReprogenError(
                f"{template_dir}: no such folder of templates. Check the path."
            )
        self.template_dir = template_dir
        if template_dir and not any(
            template_dir.joinpath(n).exists() for n in _names()
        ):
            warnings.warn(
                f"{template_dir}: no file there has the name of a template, such as "
                "job.py.j2, so none is replaced",
                stacklevel=2,
            )
        self.jinja = _environment(template_dir) if template_dir else _built_in()

    def render(self, script: Script, shared_harness: bool = False) -> str:
        try:
            statements = statements_in(self.job(script))
        except SyntaxError as error:
            raise self._blame_template(error) from None
        upper = _laid_out(statements)
        lower = self.render_plain(
            "harness.py.j2",
            helpers="" if shared_harness else helpers_text(names_used_by(statements)),
            marker=MARKER,
            runtime=IMPORT_OF_SHARED if shared_harness else harness_text(),
            concludes=any(each.name == "conclude" for each in statements),
        )
        own = f"{OWN_TEXT}\n" if self.template_dir else ""
        return sealed(f"{upper}{lower}\n{own}")

    def job(self, script: Script) -> str:
        """Its constants and its job, not yet formatted. A kernel's needs its analysis."""
        values = {
            "script": script,
            "pair": script.pair,
            "constants": constants_of(script),
        }
        if isinstance(script, Reproducer):
            return self.render_plain(
                "script.py.j2",
                job=WrittenJob(script),
                requirements=requirements(script.recorded_tvm),
                **values,
            )
        assert script.module
        packages = module_requirements(script)
        return self.render_plain("module.py.j2", requirements=packages, **values)

    def shared_harness(self) -> str:
        harness = harness_text(shared=True)
        return sealed(self.render_plain("shared_harness.py.j2", harness=harness))

    def render_plain(self, template: str, **values: object) -> str:
        """Any template, as it is: with no formatting and no seal."""
        import jinja2

        try:
            return str(self.jinja.get_template(template).render(**values))
        except jinja2.TemplateError as error:
            raise self._blame_template(error) from None

    def _blame_template(self, error: Exception) -> Exception:
        if not self.template_dir:
            return error
        place = str(self.template_dir)
        if getattr(error, "name", None) and getattr(error, "filename", None):  # Jinja's
            place = f"{error.filename}:{error.lineno}"  # type: ignore[attr-defined]
        return ReprogenError(f"{place}: fix the template: {describe(error)}")


@functools.cache
def _built_in() -> Any:
    """It keeps the templates that it has compiled."""
    return _environment(None)


def _names() -> list[str]:
    return list(_built_in().list_templates(["j2"]))


def _environment(template_dir: Path | None) -> Any:
    import jinja2  # not at the top: a worker may have a Python with TVM alone

    loaders: list[jinja2.BaseLoader] = [jinja2.PackageLoader("reprogen.templates", "")]
    if template_dir:
        loaders.insert(0, jinja2.FileSystemLoader(template_dir))
    jinja = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.do"],
    )
    jinja.filters.update(py=repr, block=text_block, pickled=_pickled)
    jinja.filters.update(as_function=as_function, imports_for=imports_for)
    jinja.tests.update(used_in=_is_used_in)
    return jinja


def laid_out(source: str) -> str:
    """By black, with two blank lines at the end."""
    return _laid_out(statements_in(source))


def _laid_out(statements: list[Statement]) -> str:
    """A function at a time, since black is slow and most are the same in many scripts."""
    parts, was_function = [""], False
    for each in statements:
        is_function = isinstance(each.node, ast.FunctionDef | ast.ClassDef)
        if is_function or was_function:
            parts.append("")
        parts[-1] += "".join(f"{line}\n" for line in [*each.above, *each.lines])
        was_function = is_function
    return "".join(_formatted_part(part) for part in parts if part.strip())


@functools.lru_cache(maxsize=512)
def _formatted_part(source: str) -> str:
    """With the two blank lines that black would put after it."""
    import black
    from black.mode import TargetVersion

    # It can't tell from one function which Pythons the whole file is for.
    mode = black.Mode(target_versions={TargetVersion.PY310})
    return black.format_str(source, mode=mode) + "\n\n"


def _is_used_in(name: str, code: str) -> bool:
    return name in _names_in(textwrap.dedent(code))


def names_used_by(statements: Iterable[Statement]) -> set[str]:
    return {name for each in statements if each.node for name in _names_in(each.text)}


@functools.lru_cache(maxsize=512)
def _names_in(statement: str) -> set[str]:
    return {n.id for n in ast.walk(ast.parse(statement)) if isinstance(n, ast.Name)}


def _pickled(arg: Arg) -> str:
    return "b" + json.dumps(pickle_of(arg).decode("ascii"))


def text_block(text: str) -> str:
    """A string literal that shows `text` line by line, after one newline."""
    lines = text.split("\n")
    plain = all(line.isprintable() and not line.endswith(" ") for line in lines)
    if plain and '"""' not in text and text.endswith("\n"):
        return f'r"""\n{text}"""'
    escaped = []
    for line in lines:
        line = line.encode("unicode_escape").decode().replace('"', '\\"')
        escaped.append(line[:-1] + "\\x20" if line.endswith(" ") else line)
    return '"""\n' + "\n".join(escaped) + '"""'
