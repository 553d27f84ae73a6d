"""A script's last line, by which reprogen knows that nobody has edited it.

The digest covers the code and the comments, and not their layout. So a formatter or a
licence header leaves a script unedited.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import io
import itertools
import re
import tokenize

from .layout import MARKER
from .old_formats import fits_seal_of_format_1

_SEAL = "# While this digest fits the file, reprogen may replace or remove it: "
_HEAD = re.compile(r"(?:(?!# /// script)(?:#.*)?\n)*")
_NEXT_FUNCTION = re.compile(r"(?<=\n\n\n)(?=def )")
_UNREADABLE = SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError
_LICENCE = re.compile(r"(?i)licen[cs]e|copyright|spdx|©")


def sealed(text: str) -> str:
    return f"{text}{_SEAL}{_content_digest(text)}\n"


def unsealed(text: str) -> str:
    """A script that is its user's: `generate` will neither replace nor remove it."""
    body, found, rest = text.rpartition(_SEAL)
    return body + rest.partition("\n")[2] if found else text


def is_unedited(text: str) -> bool:
    body, found, digest = text.rpartition(_SEAL)
    if not found:
        return False
    return digest.strip() == _content_digest(body) or fits_seal_of_format_1(
        body, _without_licence(body), digest
    )


def is_same_script(stored: str, fresh: str) -> bool:
    """Whether `stored` is `fresh`, but for what a formatter or a licence header does."""
    if stored == fresh:
        return True
    digests = {text.rpartition(_SEAL)[2].strip() for text in (stored, fresh)}
    has_its_licence = licence_of(fresh) in ("", licence_of(stored))
    return len(digests) == 1 and has_its_licence and is_unedited(stored)


def licence_of(text: str) -> str:
    """The comments at the very top, if they are a licence."""
    head = _HEAD.match(text)
    return head[0] if head and _LICENCE.search(head[0]) else ""


def with_licence_of(stored: str, fresh: str) -> str:
    return fresh if licence_of(fresh) else licence_of(stored) + fresh


def _without_licence(text: str) -> str:
    return text.removeprefix(licence_of(text)).lstrip("\n")


def _content_digest(text: str) -> str:
    upper, _, lower = _without_licence(text).rpartition(f"\n{MARKER}\n")
    parts = _part_digest(upper) + _part_digest(lower)
    return hashlib.sha256(parts).hexdigest()[:16]


@functools.lru_cache(maxsize=16)  # most scripts have the same lower part
def _part_digest(source: str) -> bytes:
    try:
        code, comments = _words_of(source)
        words = ["Module(", *(["body", *code] if code else []), ")", *comments]
    except _UNREADABLE:
        words = [source]
    return hashlib.sha256(ascii(words).encode()).digest()


def _words_of(source: str) -> tuple[list[str], list[str]]:
    """A function at a time, since most are the same in many scripts."""
    try:
        pieces = [_words_of_piece(each) for each in _NEXT_FUNCTION.split(source)]
    except _UNREADABLE:  # as when such a line is inside a string
        pieces = [_words_of_piece(source)]
    code, comments = zip(*pieces, strict=True)
    return [*itertools.chain(*code)], [*itertools.chain(*comments)]


@functools.lru_cache(maxsize=512)
def _words_of_piece(source: str) -> tuple[list[str], list[str]]:
    """Those of its code, and its comments."""
    code: list[str] = []
    _add_words(ast.parse(source).body, code)
    tokens = tokenize.generate_tokens(
        io.StringIO(source if "#" in source else "").readline
    )
    comments = (each.string for each in tokens if each.type == tokenize.COMMENT)
    return code, ["".join(each.split()) for each in comments]


def _add_words(node: object, words: list[str]) -> None:
    """Unlike `ast.dump`, the same on every Python."""
    match node:
        case list():
            for each in node:
                _add_words(each, words)
        case ast.Expr(ast.Constant(str(docstring))):  # which formatters indent anew
            words.append(" ".join(docstring.split()))
        case ast.JoinedStr(parts):  # to which some Pythons add empty strings
            words.append("f")
            _add_words([p for p in parts if getattr(p, "value", 0) != ""], words)
        case ast.Constant(value):
            words.append(ascii(value))
        case ast.AST():
            words.append(f"{type(node).__name__}(")
            for field, value in ast.iter_fields(node):
                if value not in (None, []):
                    words.append(field)
                    _add_words(value, words)
            words.append(")")
        case _:
            words.append(str(node))
