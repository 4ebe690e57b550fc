"""Reading little-endian records from bytes that may be damaged."""

from __future__ import annotations

import struct
from typing import Any

from plait._src.base.errors import DataError
from plait._src.base.text import decoded


class Bytes:
    """A cursor over the part of a file that starts at `origin`. It checks every declared size."""

    def __init__(self, data: bytes, name: str, origin: int = 0) -> None:
        self._data, self._name, self._origin, self.at = memoryview(data), name, origin, 0

    @property
    def left(self) -> int:
        return len(self._data) - self.at

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= self.left:
            raise self.fault(f"{size:,} bytes should follow, but {self.left:,} do; the file is cut short or damaged")
        self.at += size
        return self._data[self.at - size : self.at]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def text(self, size_layout: str) -> str:
        """A string that follows its size."""
        return decoded(self.take(*self.unpack(size_layout)))

    def fault(self, text: str) -> DataError:
        return DataError(f"{self._name}, byte {self._origin + self.at:,}: {text}")
