"""The user's input sets, from files, folders or memory, one at a time."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from onnxwright._errors import UsageError
from onnxwright._inputs import texts
from onnxwright._inputs.array_files import StoredArray, numpy_file, proto_file
from onnxwright._inputs.decoders import IDS, MASK, Decoder
from onnxwright._inputs.fitting import DeclaredInputs, samples
from onnxwright._inputs.images import SUFFIXES, ImageFormat, image_file
from onnxwright._ir import Model, Value


@runtime_checkable
class _ArrayLike(Protocol):
    def __array__(self) -> Any: ...


Feeds: TypeAlias = dict[str, Any]
_Source: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | _ArrayLike"
GivenInputs: TypeAlias = "_Source | Iterable[_Source]"

_SOURCE = (str, os.PathLike, Mapping, _ArrayLike)
_KINDS = "a path, an array, a mapping by input name"
_PASSAGES_TO_VERIFY, _PASSAGES_TO_CALIBRATE = 2, 32
_MOST_TOKENS = 512
"""In a calibration sample. Attention's memory grows with the square."""


def given_feeds(given: GivenInputs, model: Model, path: Path | None = None) -> list[Feeds]:
    return list(stream(given, model, path=path))


def stream(
    given: GivenInputs,
    model: Model,
    images: ImageFormat | None = None,
    *,
    stacked: bool = False,
    path: Path | None = None,
) -> Iterator[Feeds]:
    """Memory holds one set at a time. With `stacked`, a dynamic batch is split into its samples.

    `path` is the model's, near which a decoder's tokenizer lies.
    """
    if isinstance(given, _SOURCE):
        given = [given]
    if not isinstance(given, Iterable):
        raise UsageError(f"Give inputs as {_KINDS}, or a list of them.")
    return _Reader(model, images or ImageFormat(), stacked, path).sets(given)


class _Reader:
    def __init__(self, model: Model, images: ImageFormat, stacked: bool, path: Path | None) -> None:
        self._inputs, self._images, self._stacked = DeclaredInputs(model), images, stacked
        self._names = set(self._inputs.by_name)
        self._decoder, self._model_path = Decoder.of(model), path

    def sets(self, sources: Iterable[Any]) -> Iterator[Feeds]:
        named: dict[str, Path] = {}
        for number, source in enumerate(sources, 1):
            name, path = self._name_and_path(source)
            if named and (name is None or name in named):
                yield from self._named_files(named)
                named = {}
            if path is None:
                yield from self._in_memory(source, f"Input set {number}")
            elif name is not None:
                named[name] = path
            elif os.path.isdir(path):
                yield from self._whole_folder(path)
            elif path.suffix.lower() in texts.SUFFIXES:
                yield from self._text(path)
            else:
                yield from self._file(path)
        if named:
            yield from self._named_files(named)

    def _name_and_path(self, source: Any) -> tuple[str | None, Path | None]:
        if not isinstance(source, str | os.PathLike):
            return None, None
        text = os.fspath(source)
        name, equals, rest = text.partition("=")
        # A missing file in a folder such as `fold=1` is no input's name.
        is_name = name in self._names or not os.path.dirname(name)
        if equals and is_name and not os.path.exists(text):
            return name, Path(os.path.expanduser(rest))  # No shell expands a tilde there.
        return None, Path(text)

    def _in_memory(self, source: Any, subject: str) -> Iterator[Feeds]:
        if not isinstance(source, _SOURCE):
            raise UsageError(
                f"{subject} is a {type(source).__name__}. Give {_KINDS}."
                " Of a loader's (x, label) pairs, pass (x for x, _ in loader)."
            )
        arrays = source if isinstance(source, Mapping) else {self._only_input(subject).name: source}
        return self._samples(arrays, subject)

    def _samples(self, arrays: Mapping[str, Any], subject: str) -> Iterator[Feeds]:
        if self._images != ImageFormat():
            raise UsageError(
                f"{subject} holds arrays, which are used as they are."
                " The mean, the std and the size are for image files: leave them out."
            )
        if self._decoder and self._decoder.caches.keys().isdisjoint(arrays):
            return self._prompts(self._decoder, arrays, subject)
        return samples(arrays, self._inputs, subject, self._stacked)

    def _prompts(self, decoder: Decoder, given: Mapping[str, Any], subject: str) -> Iterator[Feeds]:
        for feeds in samples(given, self._inputs.requiring([IDS]), subject, self._stacked):
            ids = feeds[IDS]
            mask = feeds.get(MASK, np.ones_like(ids))
            decoder.require_tokens(ids, mask, subject)
            if not self._stacked or ids.shape[1] <= _MOST_TOKENS:
                yield decoder.prompt(ids, mask) | feeds
                continue
            for part in (slice(at, at + _MOST_TOKENS) for at in range(0, ids.size, _MOST_TOKENS)):
                if mask[:, part].any():
                    yield decoder.prompt(ids[:, part], mask[:, part])

    def _text(self, path: Path) -> Iterator[Feeds]:
        if self._decoder is None:
            raise UsageError(
                f"{path} is text, which only a decoder with a cache takes."
                " Write the model's inputs with numpy.savez(path, input_name=array, ...)."
            )
        most = _PASSAGES_TO_CALIBRATE if self._stacked else _PASSAGES_TO_VERIFY
        for ids in texts.passages(path, self._model_path, most):
            yield from self._samples({IDS: ids.repeat(self._decoder.batch or 1, 0)}, str(path))

    def _only_input(self, subject: object) -> Value:
        if self._decoder:
            return self._inputs.by_name[IDS]
        required = self._inputs.required
        if len(required) != 1:
            raise UsageError(
                f"{subject} holds one array, but the model takes {[v.name for v in required]}."
                " Give each by input name: NAME=FILE.npy, an .npz, or a mapping in Python."
            )
        return required[0]

    def _file(self, path: Path) -> Iterator[Feeds]:
        if path.suffix.lower() not in {".pb", *SUFFIXES}:
            with numpy_file(path) as content:
                if not isinstance(content, StoredArray):
                    arrays: dict[str, Any] = content
                    if list(content) == ["arr_0"] and "arr_0" not in self._names:  # Unnamed.
                        arrays = {self._only_input(path).name: content["arr_0"]}
                    yield from self._samples(arrays, str(path))
                    return
        yield from self._named_files({self._only_input(path).name: path})

    def _named_files(self, paths: Mapping[str, Path]) -> Iterator[Feeds]:
        arrays = {
            name: self._one_array(path, self._inputs.named(name, str(path)))
            for name, path in paths.items()
        }
        subject = ", ".join(map(str, paths.values()))
        if any(path.suffix.lower() in SUFFIXES for path in paths.values()):
            return samples(arrays, self._inputs, subject, self._stacked)
        return self._samples(arrays, subject)

    def _one_array(self, path: Path, value: Value) -> Any:
        if path.suffix.lower() in SUFFIXES:
            return image_file(path, value, self._images)
        if path.suffix.lower() == ".pb":
            return proto_file(path, value.fact)[1]
        with numpy_file(path) as content:
            if not isinstance(content, StoredArray):
                raise UsageError(f"{path} names its arrays itself. Leave out '{value.name}='.")
            return content

    def _whole_folder(self, folder: Path) -> Iterator[Feeds]:
        is_empty = True
        for feeds in self._folder(folder, set()):
            is_empty = False
            yield feeds
        if is_empty:
            raise UsageError(f"{folder} has no .npz, .npy, input_N.pb or image files.")

    def _folder(self, folder: Path, above: set[Path]) -> Iterator[Feeds]:
        entries = _listing(folder)
        protos = [path for path in entries if re.fullmatch(r"input_\d+\.pb", path.name)]
        named = {p.stem: p for p in entries if p.suffix == ".npy" and p.stem in self._names}
        if protos:
            yield from self._samples(self._test_data_set(protos), str(folder))
        elif len(self._inputs.required) > 1 and named:
            yield from self._named_files(named)
        else:
            above = above | {folder.resolve()}  # A link may lead back.
            for path in entries:
                if path.is_dir():
                    if path.resolve() not in above:
                        yield from self._folder(path, above)
                elif path.suffix.lower() in {".npy", ".npz", *SUFFIXES}:
                    yield from self._file(path)

    def _test_data_set(self, paths: list[Path]) -> Feeds:
        """Values go by their own names if the model has them all, and else by position."""
        inputs = list(dict.fromkeys([*self._inputs.required, *self._inputs.by_name.values()]))
        if len(paths) > len(inputs):
            raise UsageError(
                f"{paths[0].parent} has {len(paths)} inputs, but the model takes {len(inputs)}."
            )
        values = [proto_file(path, value.fact) for path, value in zip(paths, inputs)]
        if len({name for name, _ in values} & self._names) == len(values):
            return dict(values)
        return {value.name: content for value, (_, content) in zip(inputs, values)}


def _listing(folder: Path) -> list[Path]:
    """Without what systems and tools leave behind, and with 2 before 10."""
    try:
        names = [n for n in os.listdir(folder) if n[0] != "." and n not in ("__MACOSX", "@eaDir")]
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.") from None
    names.sort(key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))
    return [folder / name for name in names]
