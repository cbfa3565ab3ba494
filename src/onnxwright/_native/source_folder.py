"""The folder of sources that `--emit-c` keeps."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from onnxwright._errors import UsageError
from onnxwright._native.compilers import Compiler
from onnxwright._native.platforms import Kind, host
from onnxwright._native.toolchain import Unit, c_flags, link_flags


class StagedSources:
    """Sources in a hidden folder, which goes unless `commit` comes within the `with` block."""

    def __init__(
        self, destination: str | os.PathLike[str], library: str | os.PathLike[str]
    ) -> None:
        if not isinstance(destination, str | os.PathLike) or "\0" in str(destination):
            raise UsageError(f"Expected a folder's path for the sources, not {destination!r}.")
        self._destination = destination = Path(destination)
        if os.path.abspath(destination) == os.path.abspath(library):
            raise UsageError(f"The library and its sources cannot both be {destination}.")
        with self._explaining():
            home = destination if destination.exists() else destination.parent
            self._hidden = Path(tempfile.mkdtemp(prefix=".onnxwright-", dir=home))
            self.folder = self._hidden / "sources"
            self.folder.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._hidden, ignore_errors=True)

    def add_build_script(
        self, compiler: Compiler, units: Sequence[Unit], kind: Kind, name: str
    ) -> None:
        script = self.folder / "build.sh"
        script.write_bytes(os.fsencode(_build_script(compiler, units, kind, name)))
        script.chmod(self.folder.stat().st_mode)

    def commit(self) -> None:
        """Files of the same names are replaced only if they come from an earlier `--emit-c`."""
        destination = self._destination
        with self._explaining():
            if not destination.exists():
                self.folder.rename(destination)
                return
            files = sorted(
                p.relative_to(self.folder) for p in self.folder.rglob("*") if p.is_file()
            )
            taken = [file for file in files if os.path.lexists(destination / file)]
            if taken and not (destination / "runtime" / "interface.h").exists():
                raise UsageError(
                    f"Cannot write the sources to {destination}: it holds a {taken[0]} of its own."
                )
            for file in files:
                (destination / file).parent.mkdir(exist_ok=True)
                (self.folder / file).replace(destination / file)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = str(error.strerror).lower()
            raise UsageError(
                f"Cannot write the sources to {self._destination}: {reason}."
            ) from None


def _build_script(compiler: Compiler, units: Sequence[Unit], kind: Kind, name: str) -> str:
    cc, ar = "cc", "ar"
    if compiler.is_zig and (compiler.platform != host() or host().system != "linux"):
        cc, ar = (" ".join(["zig", *each[1:]]) for each in (compiler.command, compiler.archiver))
    lines = [
        "#!/bin/sh",
        "# Builds the library into this folder, with $CC and $CFLAGS. Needs nothing else.",
        "set -eu",
        'cd "$(dirname "$0")"',
        "objects=$(mktemp -d)",
        "trap 'rm -rf \"$objects\"' EXIT",
        f'build() {{ ${{CC:-{cc}}} "$@" ${{CFLAGS:-}}; }}',
        f'build_c() {{ build {shlex.join(c_flags(compiler, kind))} "$@"; }}',
    ]
    for index, unit in enumerate(units):
        step = "build_c" if unit.source.endswith(".c") else "build"
        command = shlex.join([step, *compiler.spelled(unit.flags), "-c", unit.source])
        lines.append(f'{command} -o "$objects/{index:04}.o"')
    output = shlex.quote(f"./{name}")
    if kind is Kind.STATIC:
        lines += [f"rm -f {output}", f'${{AR:-{ar}}} rcsD {output} "$objects"/*.o']
    else:
        flags = shlex.join(link_flags(compiler, kind, name))
        lines.append(f'build "$objects"/*.o {flags} -o {output}')
    return "\n".join(lines) + "\n"
