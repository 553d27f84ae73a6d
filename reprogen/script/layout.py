"""The landmarks of a script, shared by the writer and the reader."""

from __future__ import annotations

import re

from .old_formats import MODULE_MARKER

FORMAT = 3
HELPERS_START = "# ======== Helpers that this job needs ========"
MARKER = "# ======== reprogen harness: nothing below depends on the kernel ========"
# Between these two lines stands code of reprogen's alone, whatever the template is.
HARNESS_START = "# ruff: noqa: "
HARNESS_END = "# ---- End of the harness"
LICENCE_LINE = "# SPDX-License-Identifier: Apache-2.0"
OWN_TEXT = (
    "# Some of this file is not from reprogen's own templates, so `upgrade` keeps it."
)
SHARED_HARNESS = "_harness.py"
SHARED_IMPORT = "from _harness import"

_HARNESS = re.compile(rf"(?ms)^{HARNESS_START}.*^{HARNESS_END}")


def split_at_marker(text: str) -> tuple[str, str]:
    """The part that holds the constants and the job, and the rest from the marker on.

    Without a marker, the first is empty.
    """
    start = max(text.rfind(f"\n{marker}\n") for marker in (MARKER, MODULE_MARKER))
    return text[: max(start, 0)], text[max(start, 0) :]


def without_helpers(upper: str) -> str:
    head, found, _ = upper.rpartition(f"\n{HELPERS_START}\n")
    return head if found else upper


def harness_in(text: str) -> str:
    """Or the import of a shared one. Empty where it isn't marked off, as in format 1."""
    found = _HARNESS.search(split_at_marker(text)[1])
    return found[0] if found else ""


def shares_harness(text: str) -> bool:
    return SHARED_IMPORT in split_at_marker(text)[1]


def is_of_this_format(text: str) -> bool:
    return f"\nFORMAT = {FORMAT}\n" in text
