"""Files that stay open, so that their contents survive being replaced on disk."""

from __future__ import annotations

import os
import stat
import threading
from pathlib import Path

from onnxwright._errors import UsageError


class OpenFile:
    """Positioned reads of a file. Unlike a mapping, they add nothing to resident memory."""

    def __init__(self, path: Path) -> None:
        if not stat.S_ISREG(path.stat().st_mode):
            raise UsageError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}.")
        self.path = path
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        self.size = os.fstat(self._file.fileno()).st_size

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def read(self, offset: int, length: int) -> bytes:
        buffer = bytearray(length)
        self.read_into(memoryview(buffer), offset)
        return bytes(buffer)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        while len(buffer):
            try:
                count = self._read_some(buffer, offset)
            except OSError as error:
                raise UsageError(f"Cannot read {self.path}: {error.strerror}.") from None
            if not count:
                raise UsageError(f"{self.path} became shorter while it was being read.")
            buffer, offset = buffer[count:], offset + count

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffer) or 0
