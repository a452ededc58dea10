"""Reading a user's file, and turning its bytes into text."""

import json
from pathlib import Path

from loadgate_policies.errors import BadInput

MAX_BYTES = 1024 * 1024


def read_file(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; check the path") from None
    if len(data) > limit:
        raise BadInput(f"{path}: larger than the limit of {limit >> 20} MiB")
    return data


def decode_text(data: bytes, source: str, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}:{line}: not UTF-8 or UTF-16 text; save the file as UTF-8") from None
