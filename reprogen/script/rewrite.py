"""Writes a stored script anew, and keeps what is its user's or its template's."""

from __future__ import annotations

import ast
import functools
import io
import re
import tokenize
from importlib import resources

from ..kernel.refit import was_edited
from ..model.reproducer import Script
from . import old_formats
from .bundle import helpers_text
from .constants import OPTIONAL
from .layout import (
    LICENCE_LINE,
    MARKER,
    OWN_TEXT,
    harness_in,
    is_of_this_format,
    split_at_marker,
    without_helpers,
)
from .read import read
from .render import Renderer, laid_out, names_used_by
from .seal import is_same_script, is_unedited, sealed, unsealed, with_licence_of
from .statements import Statement, statements_in

# What these do doesn't follow from the kernel, so an edit to one outlasts an edit to that.
_KERNEL_FREE = re.compile(
    r"(built_in_)?schedule.*|build|measure|control|supplied_reference"
)
_SETTINGS = {*OPTIONAL, "SCHEDULES", "supplied_reference"}
_METADATA = re.compile(r"(?ms)^# /// script$.*?^# ///$")
_MAIN = re.compile(r"sys\.exit\(\w+\(.*\)\)")


def rewritten(text: str, old: Script, new: Script, shared: bool) -> str:
    """`text` holds `old`, and is to hold `new`. Both are ready to render.

    Keep a copy if there are `lost_parts`.
    """
    fresh = with_licence_of(text, Renderer().render(new, shared))
    is_sealed = is_unedited(text)
    if is_sealed and is_of_this_format(text) and OWN_TEXT not in text:
        return fresh
    upper = _merged(text, _top(Renderer().render(old, shared)), _top(fresh))
    helpers = "" if shared else helpers_text(names_used_by(statements_in(upper)))
    merged = upper + helpers + _lower(unsealed(text), unsealed(fresh))
    if not is_sealed:  # and so it stays marked as edited
        return merged.rstrip() + "\n"
    if is_same_script(sealed(merged), fresh):
        return fresh
    return sealed(
        merged if OWN_TEXT in merged else f"{merged.rstrip()}\n\n{OWN_TEXT}\n"
    )


def lost_parts(text: str, new: str) -> list[str]:
    """Those of `text` that may hold somebody's own work, and that `new` has written anew."""
    has_our_harness = is_unedited(text) and harness_in(text)
    if has_our_harness and OWN_TEXT not in text:
        return []
    upper, lower = split_at_marker(unsealed(text))
    kept = "".join(new.split())
    parts = []
    statements = statements_in(upper)
    for each in statements:
        unnamed = "the heading" if _is_heading(each, statements) else "a statement"
        if each.name != "FORMAT":
            parts += [(each.name or unnamed, each.text)]
        parts += [("a comment", line) for line in _own_comments(each)]
    if not has_our_harness:
        parts.append(("the harness", lower))
    lost = (name for name, part in parts if "".join(part.split()) not in kept)
    return list(dict.fromkeys(lost))


def own_steps(text: str) -> str:
    """The functions that say how any kernel is built and timed. Format 3 brought them."""
    names = ("schedule", "built_in_schedule", "build", "measure")
    steps = [each for each in _top(text) if each.name in names]
    return "\n".join(ast.unparse(each.node) for each in steps if each.node)


def has_own_text(text: str) -> bool:
    return is_of_this_format(text) and (OWN_TEXT in text or not is_unedited(text))


def changed_steps(text: str, script: Script) -> list[str]:
    """The functions of the job in `text` that today's templates would write otherwise."""
    if not is_of_this_format(text) or was_edited(read(text, "")):
        return []
    fresh = _by_name(statements_in(Renderer().job(script)))
    return [
        str(each.name)
        for each in _top(text)
        if isinstance(each.node, ast.FunctionDef) and each.name in fresh
        if _code(each) != _code(fresh[each.name])
    ]


def _top(text: str) -> list[Statement]:
    return statements_in(without_helpers(split_at_marker(text)[0]))


def _by_name(statements: list[Statement]) -> dict[str | None, Statement]:
    return {each.name: each for each in statements if each.name}


def _code(statement: Statement | None) -> str:
    """Without its layout, comments and docstring."""
    if not statement or not statement.node:
        return ""
    [node] = ast.parse(statement.text).body[:1]
    if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
        del node.body[0]
    return ast.dump(node)


def _merged(text: str, before: list[Statement], after: list[Statement]) -> str:
    """The statements of `after`, but for those of `text` that have no need to change.

    `before` is what would be written for the script as it stands.
    """
    stored, old, new = _top(text), _by_name(before), _by_name(after)
    named = _by_name(stored)
    own = named if is_of_this_format(text) else {}
    unfit = {
        n
        for n in own.keys() & old.keys()
        if _settings_in(own[n]) != _settings_in(old[n])
    }
    is_stale = not own or bool(unfit) or was_edited(read(text, ""))

    def is_kept(name: str | None) -> bool:
        if name not in own or name in unfit or _code(old.get(name)) != _code(new[name]):
            return False
        if isinstance(new[name].node, ast.FunctionDef):
            return not is_stale or bool(_KERNEL_FREE.fullmatch(str(name)))
        is_derived = name in ("ROLES", "EXTRA_SAMPLES")
        return _code(own[name]) == _code(new[name]) or (is_derived and not is_stale)

    chosen = {name: own[name] if is_kept(name) else new[name] for name in new}
    ours = {*old, *OPTIONAL, *old_formats.CONSTANTS, *_job_names()}
    others = [each for each in stored if each.name not in ours]
    used = names_used_by([*chosen.values(), *others]) | {"job", "control", "conclude"}
    for name in chosen.keys() - own.keys() - used:
        if isinstance(new[name].node, ast.FunctionDef) and name != "supplied_reference":
            del chosen[name]  # a template has written the job without it

    # What isn't reprogen's stays behind the statement that it followed.
    following: dict[str | None, list[str]] = {}
    place = None
    for each in stored:
        if each.name in chosen:
            place = each.name
        elif each.name in ours and each.name not in used:
            following.setdefault(place, []).extend(_own_comments(each))
        elif not _is_heading(each, stored):
            following.setdefault(place, []).extend([*each.above, *each.lines])

    lines = [*_heading(text, stored, after), *following.get(None, [])]
    for name, each in chosen.items():
        earlier = named.get(name, each)
        comments = [] if earlier is each else _own_comments(earlier)
        lines += [*each.above, *comments, *each.lines, *following.get(name, [])]
    if not own:  # earlier formats kept black away from some constants
        lines = [line for line in lines if line not in ("# fmt: off", "# fmt: on")]
    return laid_out("\n".join(lines))


def _settings_in(statement: Statement) -> set[object]:
    """Those that a function was written for: by name, or for a formula by its text."""
    if not isinstance(statement.node, ast.FunctionDef):
        return set()
    found: set[object] = {*(names_used_by([statement]) & _SETTINGS)}
    if statement.name in ("limits", "sample_at"):
        tables = (
            each for each in ast.walk(statement.node) if isinstance(each, ast.Dict)
        )
        found |= {getattr(key, "value", None) for table in tables for key in table.keys}
    return found


def _is_heading(statement: Statement, stored: list[Statement]) -> bool:
    """Whether it is the docstring, or the import from __future__."""
    match statement.node:
        case ast.Expr(ast.Constant(str())):
            return statement is stored[0]
        case ast.ImportFrom("__future__"):
            return True
    return False


def _heading(text: str, stored: list[Statement], after: list[Statement]) -> list[str]:
    """All that comes before the first constant."""
    heading = [each for each in stored if _is_heading(each, stored)]
    fresh = [each for each in after if _is_heading(each, after)]
    lines = "\n".join(line for each in heading for line in [*each.above, *each.lines])
    new = "\n".join(line for each in fresh for line in [*each.above, *each.lines])
    if is_of_this_format(text):
        return lines.split("\n")
    if len(heading) < 2:  # the job needs that import
        return [*lines.split("\n"), "from __future__ import annotations"]
    docstring = ast.get_docstring(ast.parse(heading[0].text)) or ""
    if all(line.strip() in old_formats.TEXT for line in docstring.split("\n")):
        lines = lines.replace(heading[0].text, fresh[0].text)
    metadata = _METADATA.search(new)
    if metadata and is_unedited(text):  # else its user may have chosen another TVM
        lines = _METADATA.sub(lambda _: metadata[0], lines)
    if LICENCE_LINE not in lines:
        lines = lines.replace("\n# ///\n", f"\n# ///\n\n{LICENCE_LINE}\n", 1)
    return lines.split("\n")


def _own_comments(statement: Statement) -> list[str]:
    """Those above it, and those inside a constant, that no template has written."""
    comments = [line for line in statement.above if line.strip()]
    if isinstance(statement.node, ast.Assign):
        for token in tokenize.generate_tokens(io.StringIO(statement.text).readline):
            is_a_shape = token.line.lstrip().startswith(('b"', "b'"))
            if token.type == tokenize.COMMENT and not is_a_shape:
                comments.append(token.string)
    ours = {line.strip() for line in (_templates() + old_formats.TEXT).split("\n")}
    return [each for each in comments if each.strip() not in ours]


@functools.cache
def _templates() -> str:
    files = resources.files("reprogen.templates").iterdir()
    return "\n".join(f.read_text("utf-8") for f in files if f.name.endswith(".j2"))


@functools.cache
def _job_names() -> set[str]:
    """All that some job defines."""
    job = (resources.files("reprogen.templates") / "job.py.j2").read_text("utf-8")
    return set(re.findall(r"(?m)^(?:def )?(\w+)(?:\(| = )", job)) | {"reference"}


def _lower(text: str, fresh: str) -> str:
    """Today's harness, between the text that stood around the old one."""
    lower, new = split_at_marker(text)[1], split_at_marker(fresh)[1]
    if not harness_in(text) or MARKER not in lower:
        return new.lstrip("\n")
    above, _, below = lower.partition(harness_in(text))
    [main] = _MAIN.findall(new.partition(harness_in(fresh))[2])
    return above.lstrip("\n") + harness_in(fresh) + _MAIN.sub(main, below, 1)
