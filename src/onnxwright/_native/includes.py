"""Which of a library's files each of its sources is made of."""

from __future__ import annotations

import re
from pathlib import Path

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*"([^"]+)"', re.MULTILINE)


def with_includes(folder: Path, source: str) -> dict[str, bytes]:
    """The text of `source` and of all that it may include, by their names within `folder`."""
    texts, pending = {}, [source]
    for name in pending:
        if name not in texts:
            texts[name] = (folder / name).read_bytes()
            for included in map(bytes.decode, _INCLUDE.findall(texts[name])):
                places = (Path(name).parent / included, Path(included))
                pending += [place.as_posix() for place in places if (folder / place).is_file()][:1]
    return texts
