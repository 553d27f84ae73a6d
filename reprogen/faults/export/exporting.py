"""Chooses the exporter, and gives it what it needs."""

from __future__ import annotations

from pathlib import Path

from ...emulator import process as emulator
from ...engine import Pool
from ...engine.own_steps import require_same_outcome
from ...engine.probe import Probe
from ...engine.rules import with_choices
from ...engine.running import require_target
from ...model.options import RunOptions
from ...script.graph_script import graph_of
from ...script.opening import with_analysis
from ...script.read import read
from ...script.travel import read_script_text
from ...system.errors import headline
from .cuda import export_cuda
from .formats import Exported, Format
from .graphs import export_graph
from .plain import export_plain
from .standalone import export_standalone


def export(
    path: Path, form: Format, options: RunOptions, python: str | None = None
) -> Exported:
    """Of `options`, the target, the variables and one schedule go into the export."""
    text = read_script_text(path)
    script = read(text, str(path))
    if script.module:
        require_same_outcome(path, text, script, options, python)
        with Pool(python=python) as pool:
            return export_graph(path, graph_of(script, path), form, pool)
    original = with_analysis(script, path)
    if form is not Format.STANDALONE:
        require_same_outcome(path, text, original, options, python)
    reproducer = with_choices(original, options, path)
    if form is Format.STANDALONE and not (
        options.target or emulator.is_on()
    ):  # it needs no TVM
        return export_standalone(path, text, original, reproducer)
    with Pool(python=python) as pool:
        require_target(options, pool)
        probe = Probe(pool, RunOptions(target=options.target), path)
        if form is Format.STANDALONE:
            exported = export_standalone(path, text, original, reproducer)
        elif form is Format.CUDA:
            exported = export_cuda(path, reproducer, pool)
        else:
            return export_plain(path, reproducer, probe, form)
        if emulator.is_on():
            result = probe.original(reproducer)
            outcome = headline(result.error) or f"passed, {result.check}"
            exported.notes.append(f"its kernel under the emulator: {outcome}")
        return exported
