"""Errors whose message is meant for the user."""


class Refused(Exception):
    """The request cannot work as given. Nothing was started or changed."""


class Failed(Exception):
    """A running pipeline stopped."""


def cause(error: BaseException) -> str:
    return " ".join(str(error).split())[:240] or type(error).__name__
