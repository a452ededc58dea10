"""Logs as constant messages with fields."""

import logging
import time

from loadgate_policies.errors import Failure

NAME = "loadgate"
_REPEAT_AFTER = 60.0
_logger = logging.getLogger(NAME)
_last_said: dict[tuple[str, str], float] = {}


def debug(message: str, **fields: object) -> None:
    _logger.debug(message, extra={"fields": fields})


def info(message: str, **fields: object) -> None:
    _logger.info(message, extra={"fields": fields})


def warning(message: str, **fields: object) -> None:
    _logger.warning(message, extra={"fields": fields})


def error(message: str, **fields: object) -> None:
    _logger.error(message, extra={"fields": fields})


def recurring(message: str, topic: str = "", level: int = logging.WARNING, **fields: object) -> None:
    """Something that may happen in a loop: said at most once a minute for each topic."""
    now = time.monotonic()
    if now - _last_said.get((message, topic), -_REPEAT_AFTER) >= _REPEAT_AFTER:
        if len(_last_said) > 1000:
            _last_said.clear()
        _last_said[message, topic] = now
        _logger.log(level, message, extra={"fields": fields})


def describe(problem: BaseException) -> str:
    return str(problem) if isinstance(problem, Failure) else f"{type(problem).__name__}: {problem}"


class Once:
    """For a lasting state of affairs that we work around: each message is said once."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def warning(self, message: str, **fields: object) -> None:
        if message not in self._said:
            self._said.add(message)
            warning(message, **fields)
