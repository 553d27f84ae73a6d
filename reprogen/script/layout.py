"""The landmarks of a script, shared by the writer and the reader."""

from __future__ import annotations

FORMAT = 2
MARKER = "# ======== reprogen harness: nothing below depends on the kernel ========"
GRAPH_MARKER = MARKER.replace("kernel", "module")
# Between these two lines stands code of reprogen's alone, whatever the template is.
HARNESS_START = "# ruff: noqa: "
HARNESS_END = "# ---- End of the harness"
LICENCE_LINE = "# SPDX-License-Identifier: Apache-2.0"
SHARED_HARNESS = "_harness.py"
SHARED_IMPORT = "from _harness import main"


def is_graph_script(text: str) -> bool:
    """Whether it holds a Relax module, and no one kernel."""
    return f"\n{GRAPH_MARKER}\n" in text


def split_at_marker(text: str) -> tuple[str, str]:
    """The part that holds the constants, and the rest from the marker line on."""
    upper, marker, lower = text.rpartition(f"\n{MARKER}\n")
    return upper, marker + lower


def shares_harness(text: str) -> bool:
    return SHARED_IMPORT in split_at_marker(text)[1]
