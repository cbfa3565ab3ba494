"""Text as it is written in C."""

from __future__ import annotations

import string

# Without the question mark, which starts a trigraph, and the star, which could end a comment.
_PLAIN = frozenset((string.ascii_letters + string.digits + " !#$%&'()+,-./:;<=>@[]^_{|}~").encode())
_ESCAPES = {byte: f"\\{byte:03o}" for byte in range(256) if byte not in _PLAIN}


def c_string(text: str) -> str:
    """A literal that holds `text` in UTF-8. It is data, never a format string.

    A null character is spelled out, since it would end the string.
    """
    encoded = text.replace("\0", "\\0").encode("utf-8", "backslashreplace")
    return f'"{encoded.decode("latin-1").translate(_ESCAPES)}"'
