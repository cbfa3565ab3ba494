"""Find the record's section in each kind of binary file, without loading it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

SECTIONS = {
    "linux": ".onnxwright",
    "windows": ".onnxwri",
    "macos": "__TEXT,__onnxwright",
    "wasi": "onnxwright",
}
"""Its name on each system. That of Windows has room for eight letters."""

_ARCHIVE = b"!<arch>\n"
_MACH_O_SEGMENT = 0x19


class Extent(NamedTuple):
    """A part of a file. Reading beyond it raises EOFError."""

    file: BinaryIO
    start: int
    size: int

    def part(self, offset: int, size: int) -> Extent:
        if size < 0 or offset + size > self.size:
            raise EOFError
        return Extent(self.file, self.start + offset, size)

    def read(self, offset: int, size: int) -> bytes:
        self.file.seek(self.part(offset, size).start)
        return self.file.read(size)

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))


_Reader = Callable[[Extent], Iterator[tuple[bytes, Extent]]]


def _elf(file: Extent) -> Iterator[tuple[bytes, Extent]]:
    order = ">" if file.read(5, 1) == b"\x02" else "<"
    table, count, names_index = file.unpack(f"{order}Q12xHH", 40)
    sections = list(struct.iter_unpack(f"{order}I20xQQ24x", file.read(table, 64 * count)))
    names, wanted = file.read(*sections[names_index][1:]), f"{SECTIONS['linux']}\0".encode()
    for name, offset, size in sections:
        if names.startswith(wanted, name):
            yield wanted[:-1], file.part(offset, size)


def _coff(file: Extent, header: int = 0) -> Iterator[tuple[bytes, Extent]]:
    count, optional = file.unpack("<2xH12xH", header)
    table = file.read(header + 20 + optional, 40 * count)
    for name, size, offset in struct.iter_unpack("<8s8xII16x", table):
        if offset:
            yield name, file.part(offset, size)


def _portable_executable(file: Extent) -> Iterator[tuple[bytes, Extent]]:
    return _coff(file, file.unpack("<I", 60)[0] + 4)


def _mach_o(file: Extent) -> Iterator[tuple[bytes, Extent]]:
    at, (commands_size,) = 32, file.unpack("<I", 20)
    while at < 32 + commands_size:
        command, length = file.unpack("<II", at)
        if command == _MACH_O_SEGMENT:
            table = file.read(at + 72, 80 * file.unpack("<I", at + 64)[0])
            for name, size, offset in struct.iter_unpack("<16s24xQI28x", table):
                if offset:
                    yield b"__TEXT," + name.rstrip(b"\0"), file.part(offset, size)
        at += max(length, 8)


def _wasm(file: Extent) -> Iterator[tuple[bytes, Extent]]:
    def number_at(at: int) -> tuple[int, int]:
        """And where it ends."""
        number = 0
        for index in range(5):
            number |= ((byte := file.read(at + index, 1)[0]) & 127) << 7 * index
            if byte < 128:
                break
        return number, at + index + 1

    at = 8
    while at < file.size:
        size, start = number_at(at + 1)
        if file.read(at, 1) == b"\0":
            length, name = number_at(start)
            yield file.read(name, length), file.part(name + length, start + size - name - length)
        at = start + size


def _archive(file: Extent) -> Iterator[tuple[bytes, Extent]]:
    at = len(_ARCHIVE)
    while at < file.size:
        name, size = file.read(at, 16), int(file.read(at + 48, 10))
        skipped = int(name[3:]) if name.startswith(b"#1/") else 0  # BSD puts the name first.
        member = file.part(at + 60 + skipped, size - skipped)
        is_table = name.startswith((b"/ ", b"// "))
        if not is_table and (read := _reader(member)) and read is not _archive:
            yield from read(member)
        at += 60 + size + size % 2


_READERS: dict[bytes, _Reader] = {
    b"\x7fELF": _elf,
    b"MZ": _portable_executable,
    b"\x64\x86": _coff,
    b"\xcf\xfa\xed\xfe": _mach_o,
    b"\0asm": _wasm,
    _ARCHIVE: _archive,
}


def _reader(file: Extent) -> _Reader | None:
    head = file.read(0, min(file.size, len(_ARCHIVE)))
    return next((read for magic, read in _READERS.items() if head.startswith(magic)), None)


def _whole(file: BinaryIO) -> Extent:
    return Extent(file, 0, file.seek(0, 2))


def is_binary(file: BinaryIO) -> bool:
    return _reader(_whole(file)) is not None


def own_section(file: BinaryIO) -> bytes | None:
    """Raises EOFError, IndexError or ValueError if the file is damaged."""
    whole, names = _whole(file), {name.encode() for name in SECTIONS.values()}
    sections = list(read(whole)) if (read := _reader(whole)) else []
    return next((part.read(0, part.size) for name, part in sections if name in names), None)
