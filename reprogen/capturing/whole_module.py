"""A module and a pass that fails on it, in a form that a plain program can hold."""

from __future__ import annotations

import contextlib
import operator
import re
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ReprogenError
from ..script.supplied import definition_source

_SMALL_CONSTANT = 64


class PassMaker(NamedTuple):
    """A way to get a pass again."""

    source: str
    expression: str


def without_weights(module: Any) -> tuple[str, dict[str, list[str]]]:
    """The module's text, and for its metadata expressions that keep only small constants."""
    import tvm

    text = module.script(show_meta=True, extra_config={"script.use_pep695": False})
    saved = re.search(
        r'^metadata = (tvm\.ir\.load_json\(""".*?"""\))\n',
        text,
        re.DOTALL | re.MULTILINE,
    )
    constants: dict[str, list[str]] = {}
    metadata = eval(saved[1], {"tvm": tvm}) if saved else {}
    for key, items in metadata.items():
        for item in items:
            tensor: Any = getattr(item, "data", None)
            tensor = getattr(item, "value", None) if tensor is None else tensor
            if not hasattr(tensor, "numpy"):
                made = f"tvm.ir.load_json({tvm.ir.save_json(item)!r})"
            elif (
                (array := tensor.numpy()).size > _SMALL_CONSTANT
                or "inf" in str(array)
                or "nan" in str(array)
            ):
                made = f"tvm.relax.const(np.ones({array.shape}, {str(array.dtype)!r}))"
            else:
                made = (
                    f"tvm.relax.const(np.array({array.tolist()}, {str(array.dtype)!r}))"
                )
            constants.setdefault(str(key), []).append(made)
    return (text.replace(saved[0], "") if saved else text).strip() + "\n", constants


def pass_makers(name: str, error: BaseException | None) -> list[PassMaker]:
    """A pass keeps only its name, so look for that: in the user's files, then in TVM."""
    import tvm

    short, makers = name.rpartition(".")[2], []
    stack = traceback.extract_stack() + traceback.extract_tb(
        error.__traceback__ if error else None
    )
    ours = tuple(
        str(Path(file).resolve().parent)
        for file in (str(tvm.__file__), Path(__file__).parent)
    )
    for file in dict.fromkeys(frame.filename for frame in reversed(stack)):
        # Most files don't define it. If none does, `capture` says that it is unconfirmed.
        with contextlib.suppress(OSError, ReprogenError, UnicodeDecodeError):
            if not str(Path(file).resolve()).startswith(ours):
                text = Path(file).read_text("utf-8")
                named = re.search(
                    rf"name=[\"']{re.escape(name)}[\"'].*\n(?:class|def) (\w+)", text
                )
                own = named[1] if named else short
                source = definition_source(text, own, file)
                makers.append(
                    PassMaker(source, f"{own}()" if f"class {own}" in source else own)
                )
    for home in (
        "relax.transform",
        "s_tir.transform",
        "tirx.transform",
        "relax.backend",
        "transform",
    ):
        if short.isidentifier() and hasattr(operator.attrgetter(home)(tvm), short):
            makers.append(PassMaker("", f"tvm.{home}.{short}()"))
    return makers
