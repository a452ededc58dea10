"""The errors that are meant for people. The command prints their message, and never a traceback."""

import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Failure(Exception):
    """Something did not work. The message says what, where, and what to do next."""

    exit_code = 1


class BadInput(Failure):
    """A flag or a file that the user gave is wrong."""

    exit_code = 2


def printable(text: str, limit: int = 500) -> str:
    """Return the text as one line with no control characters. A long text keeps its start and its end."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-limit // 2 :]}"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def quoted(value: object) -> str:
    return f'"{printable(str(value), 80)}"'
