"""The ES module, and its TypeScript types, that go beside a WebAssembly module."""

from __future__ import annotations

import json
from pathlib import Path
from urllib.parse import quote

from onnxwright._errors import UsageError
from onnxwright._results import Signature, SignatureEntry

WEB = Path(__file__).with_name("web")
_FIRST_WORDS = "// Written by `onnxwright compile`."
_ARRAYS = {
    **{f"f{bits}": f"Float{bits}Array" for bits in (32, 64)},
    **{f"i{bits}": f"Int{bits}Array" for bits in (8, 16, 32)},
    **{f"ui{bits}": f"Uint{bits}Array" for bits in (8, 16, 32)},
    "i64": "BigInt64Array",
    "ui64": "BigUint64Array",
    "i1": "Uint8Array",
    "f16": "Uint16Array",
}
_TYPES = """\
{first_words}

export interface Tensor<Data> {{ data: Data; shape: number[] }}
export interface Port {{ name: string; type: string; dims: number[] }}

export interface Inputs {{
{inputs}}}

export interface Outputs {{
{outputs}}}

export interface Model {{
  readonly inputs: Port[];
  readonly outputs: Port[];
  run(inputs: Inputs): Outputs;
}}

type Source = string | URL | Response | BufferSource | WebAssembly.Module;
type Options = {{ seed?: number }};
export function load(source?: Source | Promise<Source>, options?: Options): Promise<Model>;
"""


def companions(module: Path) -> list[Path]:
    return [module.with_suffix(".mjs"), module.with_suffix(".d.mts")]


def require_no_strangers(module: Path) -> None:
    """The user named only the module, so files of their own must not be replaced."""
    for path in companions(module):
        if path.exists() and not (path.is_file() and _is_ours(path)):
            raise UsageError(f"Cannot write {path} beside the module: another file has that name.")


def _is_ours(path: Path) -> bool:
    return path.read_bytes().startswith(_FIRST_WORDS.encode())


def write_companions(module: Path, signature: Signature) -> None:
    script, types = companions(module)
    address = json.dumps(f"./{quote(module.name, errors='surrogateescape')}")
    script.write_text((WEB / "module.mjs").read_text().replace('"./model.wasm"', address))
    inputs = "".join(_member(entry, "Tensor<{0}> | {0}") for entry in signature.inputs)
    outputs = "".join(_member(entry, "Tensor<{0}>") for entry in signature.outputs)
    types.write_text(_TYPES.format(first_words=_FIRST_WORDS, inputs=inputs, outputs=outputs))


def _member(entry: SignatureEntry, form: str) -> str:
    kind = form.format(_ARRAYS[entry.type])
    return f"  /** {entry.type} {entry.dims} */\n  {json.dumps(entry.name)}: {kind};\n"
