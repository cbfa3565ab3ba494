"""Read onnx-mlir's command line, by the rules of LLVM's."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from onnxwright._errors import UsageError

_USED_VALUES = "o mtriple march mcpu maccel tag shapeInformation dimParams customEnvFlags".split()
_USED_SWITCHES = "EmitLib EmitObj v version help help-hidden h no-verify".split()

# These steer how onnx-mlir gets its results, and not what they are.
_IDLE_VALUES = """
    Xllc Xopt constants-to-file-single-threshold constants-to-file-total-threshold
    decompose-op-in-onnx execNodesOnCpu functions-to-decompose instrument-stage j mllvm modelSize
    nnpa-epsilon nnpa-load-device-placement-file nnpa-placement-heuristic
    onnx-const-prop-disable-pattern onnx-const-prop-expansion-bound onnx-op-transform-threshold
    parallelize-ops repeatOnnxTransform
""".split()
_IDLE_SWITCHES = """
    EmitZNONE O0 O1 O2 O3 allowSorting disable-compiler-stick-unstick disable-constant-prop
    disable-krnl-op-fusion disable-memref-prefetch disable-recompose disable-simd
    disable-zhigh-decompose-stick-unstick disable-zhigh-to-onnx do-not-emit-full-mlir-code
    enable-bound-check enable-compiler-stick-unstick enable-conv-opt-pass enable-debug-info
    enable-fast-math enable-krnl-buffer-reuse enable-memory-bundling enable-safe-code-gen
    enable-zhigh-decompose-stick-unstick enable-zhigh-to-onnx invokeOnnxVersionConverter
    mlir-disable-threading nnpa-clip-to-dlfloat-range nnpa-cpu-dql nnpa-cpu-dql-scale
    nnpa-disable-fusion-op-stick-unstick nnpa-disable-hugepage-malloc nnpa-disable-saturation
    nnpa-disable-shape-restriction nnpa-enable-scalar-bcast-binary nnpa-saturation onnx-hybrid-pass
    parallel preserveLocations simd-data-layout store-constants-to-file use-old-bufferization
    useOnnxModelTypes verifyInputTensors
""".split()

# These leave the results alone too, but ask for something more.
_NO_PROFILE = "nothing is instrumented. `onnxwright bench LIBRARY --profile` times each node"
_NO_IR = "there is no MLIR or LLVM here. `onnxwright compile --emit-c DIR` keeps the C"
_NO_REPORT = "`onnxwright info` and `onnxwright compile --report` tell of a model and its build"
_UNMET_VALUES = {
    **dict.fromkeys(
        """instrument-ops instrument-onnx-ops instrument-signature instrument-onnx-node profile-ir
        profile-ir-with-sig""".split(),
        _NO_PROFILE,
    ),
    **dict.fromkeys(
        ["onnx-op-stats", "opt-report", "report-heap-before", "report-heap-after"], _NO_REPORT
    ),
    **dict.fromkeys(["L", "l"], "the library needs no other"),
}
_UNMET_SWITCHES = {
    **dict.fromkeys(
        """InstrumentBeforeOp InstrumentAfterOp InstrumentReportTime InstrumentReportMemory
        instrument-onnx-signature""".split(),
        _NO_PROFILE,
    ),
    **dict.fromkeys(["printIR", "preserveBitcode", "preserveLLVMIR", "preserveMLIR"], _NO_IR),
    **dict.fromkeys(["enable-timing", "onnx-op-transform-report"], _NO_REPORT),
}

_REFUSED = {
    **dict.fromkeys(
        ["EmitONNXBasic", "EmitONNXIR"],
        "there is no MLIR here. `onnxwright optimize MODEL OUT.onnxtxt` writes the graph as text",
    ),
    **dict.fromkeys(["EmitMLIR", "EmitLLVMIR", "EmitZHighIR", "EmitZLowIR"], _NO_IR),
    "EmitJNI": "there is no Java wrapper. Use --EmitLib, and call its C functions from Java",
    **dict.fromkeys(
        ["nnpa-quant-dynamic", "nnpa-quant-op-types", "nnpa-quantization"],
        "it changes the results. Compile what `onnxwright quantize` writes",
    ),
    **dict.fromkeys(
        ["disable-quantization-zero-point", "onnx-const-prop-round-fp-to-int"],
        "it changes the results from those that ONNX defines. Leave it out",
    ),
    "ops-for-call": "a library calls no kernels of yours. Leave it out",
    **dict.fromkeys(
        ["config-file", "nnpa-load-config-file"], "it may change the results. Give flags instead"
    ),
}

_VALUES = {*_USED_VALUES, *_IDLE_VALUES, *_UNMET_VALUES}
_SWITCHES = {*_USED_SWITCHES, *_IDLE_SWITCHES, *_UNMET_SWITCHES}
_TRUTHS = {"": True, "true": True, "1": True, "false": False, "0": False}


@dataclass
class CommandLine:
    models: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    switches: set[str] = field(default_factory=set)
    """Those that are on."""

    @property
    def warnings(self) -> list[str]:
        wanted = [name for name, text in self.values.items() if text.lower() not in ("", "none")]
        unmet = _UNMET_VALUES | _UNMET_SWITCHES
        return [
            f"{_spelled(name)} is ignored: {unmet[name]}."
            for name in [*wanted, *sorted(self.switches)]
            if name in unmet
        ]


def read_command_line(arguments: Sequence[str]) -> CommandLine:
    """The flags in $ONNX_MLIR_FLAGS come first, and a later flag overrides an earlier one."""
    variable = _parse(arguments).values.get("customEnvFlags", "ONNX_MLIR_FLAGS")
    return _parse([*split_flags(os.environ.get(variable, "")), *arguments])


def split_flags(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise UsageError(f"Cannot read the flags {text!r:.200}: {str(error).lower()}.") from None


def _parse(arguments: Sequence[str]) -> CommandLine:
    line, words = CommandLine(), _with_response_files(arguments)
    for word in words:
        if not word.startswith("-") or word == "-":
            line.models.append(word)
            continue
        name, equals, text = word.removeprefix("-").removeprefix("-").partition("=")
        if name in _VALUES:
            if (value := text if equals else next(words, None)) is None:
                raise UsageError(f"{word} needs a value.")
            line.values[name] = value
        elif name in _SWITCHES:
            if text.lower() not in _TRUTHS:
                raise UsageError(f"{_spelled(name)} is true or false, not {text!r}.")
            if name.startswith("Emit") and name != "EmitZNONE":
                line.switches -= {"EmitLib", "EmitObj"}
            (line.switches.add if _TRUTHS[text.lower()] else line.switches.discard)(name)
        elif name in _REFUSED:
            if _TRUTHS.get(text.lower(), True):
                raise UsageError(f"{_spelled(name)} is not offered: {_REFUSED[name]}.")
        elif word[1] in "Ll":
            line.values[word[1]] = word[2:]
        else:
            near = get_close_matches(name, sorted(_VALUES | _SWITCHES), 1)
            guess = f" Did you mean {_spelled(near[0])}?" if near else ""
            raise UsageError(f"The flag {word.partition('=')[0]} is unknown.{guess}")
    return line


def _with_response_files(arguments: Sequence[str]) -> Iterator[str]:
    for word in arguments:
        if not (word.startswith("@") and os.path.isfile(word[1:])):
            yield word
            continue
        try:
            yield from split_flags(Path(word[1:]).read_text("utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise UsageError(f"Cannot read the flags in {word[1:]} as UTF-8: {error}") from None


def _spelled(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name}"
