"""A Reproducer as the text of a script."""

from __future__ import annotations

import io
import json
import pickle
from pathlib import Path

import black
import jinja2

from ..errors import ReprogenError, describe
from ..harness.machine import CUDA_PACKAGES, TVM_PACKAGES
from ..model import Arg, Reproducer
from .bundle import bundle
from .layout import FORMAT, MARKER, sealed


class Renderer:
    def __init__(self, template_dir: Path | None = None) -> None:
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
        on_cuda = [f"{package}; sys_platform != 'darwin'" for package in CUDA_PACKAGES]
        self.jinja.globals["requirements"] = [*TVM_PACKAGES, *on_cuda]
        self.jinja.filters.update(py=repr, block=text_block, pickled=pickled)

    def render_plain(self, template: str, **values: object) -> str:
        """Another kind of file: one with no harness and no seal."""
        return self.jinja.get_template(template).render(**values)

    def render(self, reproducer: Reproducer) -> str:
        supplied = ["supplied"] if reproducer.reference or reproducer.inputs else []
        try:
            top = self.jinja.get_template("script.py.j2").render(
                format=FORMAT,
                reproducer=reproducer,
                pair=reproducer.pair,
                weight=reproducer.pair.calls or 1,
            )
            harness = self.jinja.get_template("harness.py.j2").render(
                marker=MARKER, bundle=bundle(*supplied, "command")
            )
            top = black.format_str(top, mode=black.Mode())
        except (jinja2.TemplateError, black.parsing.InvalidInput) as error:
            if not self.template_dir:
                raise
            raise ReprogenError(
                f"{self.template_dir}: fix the template: {describe(error)}"
            ) from None
        return sealed(f"{top}\n{harness}\n")


def pickled(arg: Arg) -> str:
    """A bytes literal. Without the memo, equal values give equal bytes."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=0)
    pickler.fast = True
    pickler.dump(
        (None, arg.dtype, arg.value) if arg.shape is None else (arg.shape, arg.dtype)
    )
    return "b" + json.dumps(stream.getvalue().decode("ascii"))


def text_block(text: str) -> str:
    """A string literal that shows `text` line by line, after one newline."""
    lines = text.split("\n")
    plain = all(line.isprintable() and not line.endswith(" ") for line in lines)
    if plain and '"""' not in text and text.endswith("\n"):
        return f'r"""\n{text}"""'
    escaped = (
        line.encode("unicode_escape").decode().replace('"', '\\"') for line in lines
    )
    return (
        '"""\n'
        + "\n".join(e[:-1] + "\\x20" if e.endswith(" ") else e for e in escaped)
        + '"""'
    )
