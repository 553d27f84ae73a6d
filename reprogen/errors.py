"""The one exception that callers need to catch."""


class ReprogenError(ValueError):
    """Bad input or usage. The message names the file, the cause and the next step."""


def describe(error: BaseException, limit: int = 400) -> str:
    """An exception from TVM or a user's code, on one line."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."
