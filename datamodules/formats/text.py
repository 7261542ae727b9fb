"""Decoding of the text files that users provide."""

__lazy_modules__ = ["charset_normalizer"]

from pathlib import Path

from charset_normalizer import from_bytes

from vadbench.errors import InputError

MAX_FILE_BYTES = 100_000_000
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    """Return the decoded contents of `path`, with LF line endings."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
    return decode_text(path.read_bytes(), str(path))


def decode_text(content: bytes, origin: str) -> str:
    """Decode `content` and convert its line endings to LF. `origin` names it in an error message."""
    # A table has too few words for language statistics, which take UTF-8 "Łódź" for Korean. With an empty sample,
    # the result depends only on the byte order mark and on which encodings can decode all of the content.
    match = from_bytes(content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise InputError(f"{origin} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8 text")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")
