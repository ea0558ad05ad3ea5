"""Cut text into pieces of whole rows."""

from collections.abc import Iterable, Iterator

from gridwarden.events.errors import InputError

LONGEST_ROW = 1 << 20


def whole_rows(blocks: Iterable[bytes], size: int, quotes: bool = False) -> Iterator[bytes]:
    """Pieces of about `size` bytes, and at least one. With `quotes`, cells may hold line breaks."""
    held: list[bytes] = []
    count, wanted = 0, size
    for block in blocks:
        for start in range(0, len(block), size):
            if count >= wanted:
                data = b"".join(held)
                end = _end_of_rows(data, quotes)
                if end:
                    yield data[:end]
                elif len(data) > 4 * LONGEST_ROW:
                    raise InputError("has a row of over 1 MB.")
                held, count = [data[end:]], len(data) - end
                wanted = count + size
            held.append(block[start : start + size])
            count += len(held[-1])
    yield b"".join(held)


def _end_of_rows(data: bytes, quotes: bool) -> int:
    # A last carriage return may be half of a line break.
    last = end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
    open_quote = quotes and b'"' in data and data.count(b'"', 0, end) % 2
    while open_quote and end:
        # No cell is this long, so the odd mark is a stray one, as in 5" pipe.
        if last - end > LONGEST_ROW:
            return last
        start = data.rfind(data[end - 1 : end], 0, end - 1) + 1
        open_quote ^= data.count(b'"', start, end) % 2
        end = start
    return end
