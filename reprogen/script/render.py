"""A Reproducer as the text of a script."""

from __future__ import annotations

import json
from pathlib import Path

from ..model.reproducer import Arg, Reproducer
from ..system.errors import ReprogenError, describe
from .analysis_literal import laid_out
from .bundle import EXTRA_SECTIONS, IMPORT_OF_SHARED, SECTIONS, bundle, bundle_for
from .constants import constants_of, literal, pickle_of
from .layout import MARKER
from .requirements import requirements
from .seal import sealed


class Renderer:
    def __init__(self, template_dir: Path | None = None) -> None:
        import jinja2  # not at the top: a worker may have a Python with TVM alone

        if template_dir and not template_dir.is_dir():
            raise ReprogenError(
                f"{template_dir}: no such folder of templates. Check the path."
            )
        self.template_dir = template_dir
        loaders: list[jinja2.BaseLoader] = [
            jinja2.PackageLoader("reprogen.templates", "")
        ]
        if template_dir:
            loaders.insert(0, jinja2.FileSystemLoader(template_dir))
        self.jinja = jinja2.Environment(
            loader=jinja2.ChoiceLoader(loaders),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        self.jinja.filters.update(
            py=_py, block=text_block, pickled=_pickled, laid_out=laid_out
        )

    def render(self, reproducer: Reproducer, shared_harness: bool = False) -> str:
        lower = self.render_plain(
            "harness.py.j2",
            marker=MARKER,
            bundle=bundle_for(reproducer),
            harness=harness_text(reproducer, shared_harness),
        )
        return sealed(f"{self.upper_part(reproducer)}\n{lower}\n")

    def upper_part(self, reproducer: Reproducer) -> str:
        constants = constants_of(reproducer)
        text = self.render_plain(
            "script.py.j2",
            constants=constants,
            reproducer=reproducer,
            pair=reproducer.pair,
            requirements=requirements(reproducer.recorded_tvm),
        )
        try:
            return formatted(text)
        except ValueError as error:
            raise self._blame_template(error) from None

    def shared_harness(self) -> str:
        harness = bundle(*SECTIONS, *EXTRA_SECTIONS).text
        return sealed(self.render_plain("shared_harness.py.j2", harness=harness))

    def render_plain(self, template: str, **values: object) -> str:
        """Any template, as it is: with no formatting and no seal."""
        import jinja2

        try:
            return self.jinja.get_template(template).render(**values)
        except jinja2.TemplateError as error:
            raise self._blame_template(error) from None

    def _blame_template(self, error: Exception) -> Exception:
        if not self.template_dir:
            return error
        return ReprogenError(
            f"{self.template_dir}: fix the template: {describe(error)}"
        )


def formatted(source: str) -> str:
    import black

    return black.format_str(source, mode=black.Mode())


def harness_text(reproducer: Reproducer, shared: bool) -> str:
    return IMPORT_OF_SHARED if shared else bundle_for(reproducer).text


def _py(value: object) -> str:
    return repr(literal(value))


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
