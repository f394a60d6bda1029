"""Shows whether a call's outputs were still being written after it had ended."""

from collections.abc import Iterable

from membench import _core
from membench._check.arrays import Layout
from membench._check.memory import allocate, read_bytes

_PIECE_BYTES, _MOST_PIECES = 256, 32
_PLACES = (1, 0.5, 0.75, 0.25, 0)  # work usually ends at the end


class LateWrites:
    """Copies pieces of the outputs right behind the call: in its stream's order on a GPU, and with
    the GIL held on the host. Another stream or thread that was not joined has yet to write them."""

    def __init__(self, queue: tuple[int, int]) -> None:
        self._queue = queue
        self._memory = allocate(queue[0], _MOST_PIECES * _PIECE_BYTES)  # now, as that can wait
        self._pieces: list[tuple[int, int, int]] = []

    def watch(self, outputs: Iterable[Layout]) -> None:
        """The caller keeps them alive for as long as it may ask whether they have changed."""
        spans = [x.span for x in outputs if x.device == self._queue[0] and x.numel]
        pieces = {
            (low + int(place * max(0, high - low - _PIECE_BYTES)), min(high - low, _PIECE_BYTES)): 0
            for place in _PLACES
            for low, high in spans
        }
        slots = range(self._memory.address, 2**64, _PIECE_BYTES)[:_MOST_PIECES]
        self._pieces = [(slot, *piece) for slot, piece in zip(slots, pieces, strict=False)]
        for piece in self._pieces:
            _core.copy_bytes(self._queue, *piece)

    def were_seen(self) -> bool:
        return any(
            read_bytes(self._queue, slot, size) != read_bytes(self._queue, address, size)
            for slot, address, size in self._pieces
        )
