"""Writing logs as text or JSON."""

import json
import logging
import sys
from typing import Any

from loadgate_cluster import logs
from loadgate_policies.errors import printable
from loadgate_policies.model.readings import format_time


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = dict(getattr(record, "fields", {}))
        if record.exc_info and record.exc_info[1]:
            fields["error"] = logs.describe(record.exc_info[1])
        when, level, message = format_time(record.created), record.levelname.lower(), record.getMessage()
        if self._as_json:
            return json.dumps({"time": when, "level": level, "message": message, **fields}, default=str)
        pairs = "".join(f" {key}={_word(value)}" for key, value in fields.items())
        return f"{when} {level:7} {printable(message.strip())}{pairs}"


def _word(value: object) -> str:
    text = printable(str(value), 2000)
    return f'"{text}"' if " " in text or not text else text


def configure_logs(log_format: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(log_format == "json"))
    # Libraries stay at ERROR: their debug output holds URLs and headers.
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.captureWarnings(True)
    logging.getLogger(logs.NAME).setLevel(level.upper())
