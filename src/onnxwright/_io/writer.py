"""Stream a model into a hidden folder beside its destination, then move it into place."""

from __future__ import annotations

import errno
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from onnx import ModelProto, TensorProto

from onnxwright._errors import UsageError
from onnxwright._io import filesystem, text, wire
from onnxwright._io.external import tensors_in
from onnxwright._io.reader import Document
from onnxwright._ir import Payloads, Span, Tensor
from onnxwright._ir.tensor import LARGE

PROTOBUF_LIMIT = 2**31 - 1
_PAGE = 4096
_WRITING_DENIED = "its folder is not writable (permission denied)"
_REPLACING_DENIED = "it or its data file is open in another program, or may not be replaced"
_NO_WINDOWS_NAME = 'its path is too long for Windows, or its name holds one of < > : " | ? *'


def materialize(proto: ModelProto, payloads: Payloads) -> ModelProto:
    """A self-contained copy of `proto`, with its payloads in memory."""
    whole = ModelProto()
    whole.CopyFrom(proto)
    for tensor in tensors_in(whole):
        if (payload := payloads.find(tensor.raw_data)) is not None:
            tensor.raw_data = bytes(payload.read() if isinstance(payload, Span) else payload.raw())
    return whole


class StagedModel:
    """A model written where nobody looks. Leaving the `with` block without `commit` removes it."""

    def __init__(
        self,
        output: str | os.PathLike[str],
        source: Document | None = None,
        *,
        is_model: bool = True,
    ) -> None:
        if not isinstance(output, str | os.PathLike):
            raise UsageError(f"Expected a path to write to, not {type(output).__name__}.")
        self.destination = destination = Path(output)
        self._external = bool(source and source.data_files)
        self._skeleton, self._payloads = b"", Payloads()
        self._in_use = False
        if is_model:
            text.refuse_other_formats(destination)
        if "\0" in str(destination):
            raise UsageError(f"Cannot write {destination}: a path cannot hold a NUL character.")
        with self._explaining():
            self._data_name = _free_data_name(destination, source)
            if destination.exists() and not destination.is_file():
                kind = "a folder" if destination.is_dir() else "not a regular file"
                raise UsageError(f"Cannot write {destination}: it is {kind}.")
            # Elsewhere, only the folder decides whether a file can be replaced.
            if os.name == "nt" and destination.exists() and not os.access(destination, os.W_OK):
                raise UsageError(f"Cannot write {destination}: it is read-only.")
            self._folder = filesystem.hidden_folder(destination.parent)
        self.path = self._folder / destination.name
        self._data = self._folder / self._data_name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._in_use:
            filesystem.remove_folder(self._folder)

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in (self.path, self._data) if path.exists())

    def write(self, proto: ModelProto, payloads: Payloads) -> None:
        with self._explaining():
            for path in (self.path, self._data):
                filesystem.remove(path)
            if text.is_text(self.path):
                self.path.write_bytes(text.format_text(materialize(proto, payloads)))
                return
            self._skeleton, self._payloads = _serialized(proto, payloads), payloads
            pieces = wire.splice(self._skeleton, payloads, wire.embedded)
            if self._external or sum(map(wire.length_of, pieces)) > PROTOBUF_LIMIT:
                pieces, data = self._parted(self._data_name)
                if data:
                    _write_pieces(self._data, data)
            _write_pieces(self.path, pieces)

    def _parted(self, location: str) -> tuple[list[wire.Piece], list[wire.Piece]]:
        """The pieces of a model that keeps its payloads in `location`, and of that file."""
        data: list[wire.Piece] = []
        end = 0

        def reference(payload: Span | Tensor) -> list[wire.Piece]:
            nonlocal end
            length = wire.length_of(payload)
            gap = -end % (_PAGE if length >= 16 * _PAGE else 16)  # Runtimes map large tensors.
            fields = TensorProto(data_location=TensorProto.EXTERNAL)
            for key, value in (("location", location), ("offset", end + gap), ("length", length)):
                fields.external_data.add(key=key, value=str(value))
            data.extend([bytes(gap), payload])
            end += gap + length
            return [fields.SerializeToString()]

        return wire.splice(self._skeleton, self._payloads, reference), data

    def commit(self) -> None:
        """Replace the destination. At every moment, the model there and its data agree.

        A `Document` of a file that is replaced or renamed cannot read its weights afterwards.
        """
        final_data = self.destination.parent / self._data_name
        with self._explaining(denied=_REPLACING_DENIED):
            replacing = self.destination.exists()
            if replacing:
                for path in (self.path, self._data):
                    filesystem.flush(path)
                shutil.copymode(self.destination, self.path)
            if not self._data.exists():
                filesystem.replace(self.path, self.destination)
            elif replacing and final_data.exists():
                self._commit_over_old_data(final_data)
            else:
                try:
                    filesystem.replace(self._data, final_data)
                    filesystem.replace(self.path, self.destination)
                finally:
                    if self.path.exists() and not self._data.exists():
                        filesystem.remove(final_data)

    def _commit_over_old_data(self, final_data: Path) -> None:
        """Go by way of a model that reads the staged data, so that no rename breaks it."""
        twin, bridge, older = (self._folder / f"{n}.tmp" for n in ("twin", "bridge", "older"))
        filesystem.duplicate(self._data, twin)
        filesystem.duplicate(self.destination, older)
        _write_pieces(bridge, self._parted(f"{self._folder.name}/{self._data_name}")[0])
        filesystem.flush(bridge)
        try:
            self._in_use = True
            filesystem.replace(bridge, self.destination)
            filesystem.replace(twin, final_data)
        finally:
            # Whatever stopped us, Ctrl-C included, the model that matches the data goes in.
            if not bridge.exists():
                filesystem.replace(older if twin.exists() else self.path, self.destination)
            self._in_use = False

    @contextmanager
    def _explaining(self, denied: str = _WRITING_DENIED) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reasons = {errno.ENOSPC: "the disk is full", errno.EACCES: denied}
            if not os.path.isdir(self.destination.parent):
                reasons[errno.ENOENT] = "its folder does not exist"
            elif os.name == "nt":  # It has no error of its own for either.
                reasons[errno.ENOENT] = reasons[errno.EINVAL] = _NO_WINDOWS_NAME
            reason = reasons.get(error.errno or 0, str(error.strerror).lower())
            raise UsageError(f"Cannot write {self.destination}: {reason}.") from None


def _free_data_name(destination: Path, source: Document | None) -> str:
    """`out.onnx.data`, unless the input, which is to survive, keeps its data there."""
    taken: list[Path] = []
    if source and source.path and not filesystem.same_entry(source.path, destination):
        if any(filesystem.same_entry(destination, path) for path in source.data_files):
            raise UsageError(f"Cannot write {destination}: it holds the input's external data.")
        taken = [source.path, *source.data_files]
        taken += [path.resolve() for path in taken]
    names = (f"{destination.name}{f'.{n}' if n else ''}.data" for n in itertools.count())
    return next(
        name
        for name in names
        if not any(filesystem.same_entry(destination.parent / name, path) for path in taken)
    )


def _serialized(proto: ModelProto, payloads: Payloads) -> bytes:
    try:
        data = proto.SerializeToString()
        if len(data) <= PROTOBUF_LIMIT // 2:
            return data
    except Exception:  # Protobuf's error for a message over 2 GB differs between releases.
        pass
    # Tensors of a model that came from memory are still inside the proto.
    light = ModelProto()
    light.CopyFrom(proto)
    for original, tensor in zip(tensors_in(proto), tensors_in(light)):
        if len(tensor.raw_data) >= LARGE:
            tensor.raw_data = payloads.marker(Tensor.from_proto(original, payloads))
    return light.SerializeToString()


def _write_pieces(path: Path, pieces: Iterable[wire.Piece]) -> None:
    """Large pieces go to two threads, so that computing one overlaps with writing another."""
    large: list[tuple[int, Span | Tensor]] = []
    with path.open("wb") as file:
        for piece in pieces:
            length = wire.length_of(piece)
            if isinstance(piece, bytes):
                file.write(piece)
            elif length < 16 * _PAGE:
                file.write(piece.read().data if isinstance(piece, Span) else piece.raw())
            else:
                large.append((file.seek(length, os.SEEK_CUR) - length, piece))
    pool = ThreadPoolExecutor(2)
    try:
        for done in [pool.submit(_write_at, path, *each) for each in large]:
            done.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _write_at(path: Path, offset: int, piece: Span | Tensor) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.writelines(piece.chunks())
