"""From a file's bytes to UTF-8 text with known line ends, and quick questions about such text."""

from __future__ import annotations

import codecs
import math
import mmap
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from slopewise.errors import InputError
from slopewise.table.limits import MAX_LINE_BYTES
from slopewise.table.names import quoted

Data = bytes | mmap.mmap

_ENCODINGS = {
    "utf_16": "UTF-16",
    "cp1252": "CP1252",
    "cp949": "CP949",
    "cp932": "Shift-JIS",
}
_BLOCK = 2**18  # Stays in cache.


def _blocks(
    data: Data, start: int = 0, stop: int | None = None, overlap: int = 0
) -> Iterator[NDArray[np.uint8]]:
    view = np.frombuffer(data, np.uint8)[start:stop]
    return (view[i : i + _BLOCK + overlap] for i in range(0, len(view), _BLOCK))


def count_byte(data: Data, character: str, start: int = 0, stop: int | None = None) -> int:
    """Like `bytes.count`, but several times faster, and for mapped files too."""
    return sum(int(np.count_nonzero(block == ord(character))) for block in _blocks(data, start, stop))


def may_have_leading_zero(data: Data, separator: str, start: int) -> bool:
    """False if no cell from `start` on begins with a zero and another digit."""
    for block in _blocks(data, max(start - 1, 0), overlap=2):
        digits = block - np.uint8(ord("0"))
        before = block[:-2]
        found = before <= ord('"')
        found |= before == ord(separator)
        found &= digits[1:-1] == 0
        found &= digits[2:] < 10
        if found.any():
            return True
    return False


def _is_utf8(data: Data) -> bool:
    if all(block.max() < 128 for block in _blocks(data)):
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for block in _blocks(data):
            decoder.decode(block.tobytes())
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _detect(data: Data) -> str:
    from charset_normalizer import from_bytes

    # Digits say nothing about an encoding, and would crowd the few names out of the library's sample.
    found = islice(re.finditer(rb"[\x80-\xff][@-\xff]*[ -~]{0,12}", data), 500)
    telling = b" ".join(
        re.sub(rb"[^ -~]", b"", data[max(m.start() - 8, 0) : m.start()]) + m[0] for m in found
    )
    sample = data[:_BLOCK] if data[:2] in (b"\xff\xfe", b"\xfe\xff") else telling
    # The text is known not to be UTF-8, and a name such as Nestlé® is no reason to give up.
    best = from_bytes(sample, cp_isolation=list(_ENCODINGS), threshold=math.inf).best()
    if best is None:
        raise InputError(
            "The file is not a table in a known format or encoding; if it is text, pass --encoding."
        )
    return best.encoding


def json_opening(data: Data) -> bytes | None:
    """The bracket that opens JSON objects, even below comments or in a code fence. None for other text."""
    # "#tags,y" is a table's header, but "# rows, sorted" is a comment.
    gap = rb"(?:\s|//.*|\#(?:\#* [^\t\n]*|[^\t,;|\n]*)\n|/\*(?s:.*?)\*/)*+"
    # A fence below a quote may be in a cell of a CSV file.
    above = rb'(?:\xef\xbb\xbf)?(?:(?:[^"\n]*\n)*? *(?:```|~~~).*\n)??'
    found = re.match(rb'%b%b(\[%b)?\{%b["}]' % (above, gap, gap, gap), data[:4096])
    return found and (b"[" if found[1] else b"{")


def to_utf8(data: Data, encoding: str | None) -> tuple[Data, list[str]]:
    """The text as UTF-8 with LF or CRLF line ends (`data` itself if it is), and a remark on its encoding."""
    remarks = []
    if encoding or not _is_utf8(data):
        encoding = encoding or _detect(data)
        try:
            data = str(data, encoding).encode()
        except LookupError:
            raise InputError(
                f"--encoding {quoted(encoding)} is unknown; try utf-8, cp949 or cp1252."
            ) from None
        except UnicodeError as error:
            line = count_byte(data, "\n", stop=getattr(error, "start", 0)) + 1
            raise InputError(f"Line {line} is not {encoding} text; pass the right --encoding.") from None
        remarks.append(f"{_ENCODINGS.get(encoding, encoding)} text")
    head = data[:4096]
    if head.count(b"\0") > len(head) / 4 or b"\0" in head[:16]:
        raise InputError(
            "The file is not a table in a known format; if it is UTF-16, pass --encoding utf-16-le."
        )
    if data.find(b"\r") >= 0 and any(
        ((b[:-1] == 13) & (b[1:] != 10)).any() for b in _blocks(data, overlap=1)
    ):
        data = re.sub(rb"\r\r\n|\r\n?", b"\n", data)
    _check_line_lengths(data)
    return data, remarks


def _check_line_lengths(data: Data) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            line = count_byte(data, "\n", stop=start) + 1
            raise InputError(
                f"Line {line} is longer than the limit of {MAX_LINE_BYTES // 2**20} MB; "
                "check that the file is a table, or save it as Parquet."
            )
        start = end + 1
