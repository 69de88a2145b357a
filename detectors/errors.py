"""Errors whose message is meant for the user."""


class CurvescanError(Exception):
    """The work could not be finished. Running it again may succeed."""


class InputError(CurvescanError, ValueError):
    """An option, path, column or model is wrong. Running it again unchanged will not help."""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, for use inside a one-line message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
