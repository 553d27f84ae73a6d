"""The one exception that callers need to catch, and how an error is put on one line."""

import re

_LONGEST = 300
# A compiler's first line names only the compiler; a ScheduleError's, only the primitive.
_COMPILER_ERROR = re.compile(r"\): (?:catastrophic )?error:? (.*)")
_QUOTED_CODE = re.compile(r"\n// func_name=|(?<=The function is)\s+# from tvm")
_SCHEDULE_ERROR = re.compile(r"Error message: (.*)")


class ReprogenError(ValueError):
    """Bad input or usage. The message names the file, the cause and the next step."""


class CantEmulateError(Exception):
    """This machine lacks something that the emulator needs: exit 125."""


def compiler_complaint(error: str) -> str | None:
    match = _COMPILER_ERROR.search(error)
    return match[1].strip() if match else None


def stated_cause(error: str) -> str | None:
    """The line that the first one only leads up to, if the error has such a line."""
    first, *rest = _lines(error)
    if match := _SCHEDULE_ERROR.search("\n".join(rest)):
        return match[1]
    return rest[0] if rest and first.endswith(":") else None


def headline(error: str | None) -> str:
    """An error on one line that still holds its cause. A short one is kept whole."""
    lines = _lines(error or "")
    whole = " ".join(lines)
    if len(whole) <= _LONGEST or len(lines) == 1:
        return _shortened(whole, 2 * _LONGEST)
    text = "\n".join(lines)
    cause = compiler_complaint(text) or stated_cause(text) or _last_words(lines)
    return f"{_shortened(lines[0], _LONGEST)} ... {_shortened(cause, _LONGEST)}"


def describe(error: BaseException) -> str:
    """An exception from TVM or a user's code, on one line."""
    return headline(f"{type(error).__name__}: {error}").removesuffix(":")


def printable(text: object) -> str:
    """A name from a model or a script on one line, with no terminal control codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def _lines(error: str) -> list[str]:
    error = _QUOTED_CODE.split(error, 1)[0]
    return [line.strip() for line in error.splitlines() if line.strip()] or [""]


def _last_words(lines: list[str]) -> str:
    """The last line that is more than the underlining of a piece of code."""
    return next(
        line for line in reversed(lines) if re.search(r"\w", line) or line is lines[0]
    )


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "..."
