"""Text files, plain or packed with gzip."""

import codecs
import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from ndcmh.errors import InvalidInputError

START_BYTES = 1 << 18


def format_suffix(path: Path) -> str:
    """Return a file's suffix in lower case, or the one before .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return a text file's contents. It is UTF-8 unless `encoding` says otherwise."""
    return as_text(read_utf8(path, encoding))


def read_utf8(path: Path, encoding: str | None = None) -> bytes:
    """Return a text file as UTF-8, without a byte-order mark."""
    data = _read_bytes(path)
    try:
        if encoding or not data.isascii():
            data = data.decode(encoding or "utf-8").encode()
        is_text = b"\0" not in data
    except (UnicodeError, LookupError):
        is_text = False
    if not is_text:
        raise InvalidInputError(
            f"{path} is not {encoding or 'UTF-8'} text; save it as UTF-8, or name its encoding "
            "with --encoding (such as cp1252 or utf-16)"
        )
    return data.removeprefix(codecs.BOM_UTF8)


def as_text(data: bytes) -> str:
    """Return what `read_utf8` gave, or its start, as text whose lines end in a line feed."""
    text = data.decode(errors="ignore")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_start(path: Path, encoding: str | None = None) -> str:
    """Return the start of a text file, to tell its layout by. This never fails, as reading may."""
    try:
        start = _read_bytes(path, START_BYTES).decode(encoding or "utf-8", "ignore")
    except (OSError, LookupError, InvalidInputError):
        return ""
    return start.removeprefix("\ufeff").replace("\0", "").replace("\r", "\n")


def _read_bytes(path: Path, most_bytes: int = -1) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return file.read(most_bytes)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInputError(f"{path} is damaged, or not a gzip file: {error}") from None


def parse_json(text: str, path: Path, line: int | None = None) -> Any:
    """Parse a file's JSON, or that of one of its lines."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InvalidInputError(
            f"{path}, line {line or error.lineno}: bad JSON: {error.msg}"
        ) from None
    except (RecursionError, ValueError):
        raise InvalidInputError(f"{path}: the JSON is too deep, or a number too long") from None
