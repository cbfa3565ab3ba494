"""Keep the objects of the runtime and the kernels between builds. A build never depends on it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from onnxwright._native.includes import with_includes

_MOST_ENTRIES = 1000
_DIGEST_BYTES = 32


class ObjectCache:
    """An entry is an object after its own digest, so that a damaged one is not used."""

    def __init__(self, sources: Path, compiler: str) -> None:
        self._sources, self._compiler, self._folder = sources, compiler, _cache_folder()

    def entry(self, source: str, flags: Sequence[str]) -> Path | None:
        texts = with_includes(self._sources, source)
        key = sha256(ascii((self._compiler, flags, list(texts))).encode())
        for text in texts.values():
            key.update(sha256(text).digest())
        return self._folder and self._folder / key.hexdigest()

    def fetch(self, entry: Path, target: Path) -> bool:
        try:
            stored = entry.read_bytes()
        except OSError:
            return False
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if sha256(content).digest() != digest:
            return False
        target.write_bytes(content)
        with suppress(OSError):
            os.utime(entry)
        return True

    def store(self, entry: Path, built: Path) -> None:
        content = built.read_bytes()
        with suppress(OSError):
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=entry.parent.parent) as private:
                partial = Path(private, entry.name)
                partial.write_bytes(sha256(content).digest() + content)
                partial.replace(entry)
            if len(entries := list(entry.parent.iterdir())) > _MOST_ENTRIES:
                for unused in sorted(entries, key=os.path.getmtime)[: _MOST_ENTRIES // 2]:
                    unused.unlink()


def _cache_folder() -> Path | None:
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "onnxwright", "objects-1")
    return None
