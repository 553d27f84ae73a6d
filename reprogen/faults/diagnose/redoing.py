"""Source that does again what the program's passes did."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ...engine.isolation import isolated
from .history import Version
from .plainly import apply_pass

_LAST_LINE = "the_pass = "


def source_that_redoes(version: Version) -> str | None:
    """It defines ``the_pass``, which makes that version of the one before."""
    import tvm_ffi

    step, earlier = version.step, version.earlier
    assert step
    assert earlier

    def redoes(source: str) -> bool:
        made = apply_pass(
            earlier.module.clone(), source, step.pass_context, step.target
        )
        return bool(tvm_ffi.structural_equal(made, version.module, map_free_vars=True))

    works = (
        s for s in step.sources() if isolated(functools.partial(redoes, s)) is True
    )
    return next(works, None)


def one_after_another(sources: Sequence[str]) -> str:
    """Each ends in the line that makes ``the_pass``."""
    parts = [source.rpartition(_LAST_LINE) for source in sources]
    definitions = dict.fromkeys(before for before, _, _ in parts)
    passes = ", ".join(made.strip() for _, _, made in parts)
    # Unlike Sequential, it leaves out no pass for its opt_level.
    loop = f"    for each in [{passes}]:\n        mod = each(mod)\n    return mod\n"
    return f"{''.join(definitions)}def the_pass(mod):\n{loop}"
