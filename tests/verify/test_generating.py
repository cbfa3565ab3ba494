"""A decoder is fed token ids or text, and verified by generating."""

import copy

import numpy as np
import onnx
import pytest
from decoders import decoder, exported, text
from models import run

import onnxwright
from onnxwright import UsageError
from onnxwright._inputs.decoders import Decoder
from onnxwright._inputs.given import stream
from onnxwright._io import read
from onnxwright._pipeline.building import BuildLibrary
from onnxwright._runners.activation_blocks import on_grid


def sets(given, path=None, stacked=True):
    return list(stream(given, read(path or decoder()).model(), stacked=stacked, path=path))


def test_it_is_verified_on_a_padded_prompt_and_steps():
    verification = onnxwright.optimize(decoder()).verification
    sizes = [(*each["input_ids"], each["past_0"][1]) for each in verification.runs]
    assert verification.status == "passed"
    assert sizes[:5] == [(2, 21, 0), (2, 1, 21), (2, 3, 22), (2, 1, 25), (1, 1, 0)]


def test_it_generates_from_the_tokens_that_are_given(monkeypatch):
    seen, step = [], Decoder.step
    monkeypatch.setattr(Decoder, "step", lambda *given: seen.append(given[1]) or step(*given))
    onnxwright.optimize(decoder(), inputs={"input_ids": [[9, 7, 8]], "attention_mask": [[0, 1, 1]]})
    assert seen[0]["input_ids"][:, :4].tolist() == [[7, 8, 7, 8]] * 2
    assert seen[0]["attention_mask"][:, 6:8].tolist() == [[1, 1], [0, 1]]


def test_a_model_of_few_positions_gets_a_shorter_prompt():
    runs = onnxwright.optimize(decoder(positions=12)).verification.runs
    assert [each["past_0"][1] for each in runs[:5]] == [0, 6, 7, 10, 0]


def test_a_model_that_ignores_padding_differs():
    careless = decoder()
    far = next(each for each in careless.graph.initializer if each.name == "far")
    far.CopyFrom(onnx.numpy_helper.from_array(np.float32(0), "far"))
    assert onnxwright.verify(decoder(), careless).status == "failed"


def test_ids_alone_get_a_mask_positions_and_an_empty_cache():
    ids, mask = np.array([[0, 5, 6], [7, 8, 9]]), np.array([[0, 1, 1], [1, 1, 1]])
    (feeds,) = sets({"input_ids": ids, "attention_mask": mask}, stacked=False)
    assert feeds["position_ids"].tolist() == [[0, 0, 1], [0, 1, 2]]
    assert feeds["past_0"].shape == (2, 0, 64)
    assert [each["attention_mask"].tolist() for each in sets(ids)] == [[[1, 1, 1]]] * 2
    assert [each["input_ids"].size for each in sets(np.ones(1100, int))] == [512, 512, 76]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"input_ids": [[1, 90]]}, "no token 90"),
        ({"input_ids": [[1, 2]], "attention_mask": [[1]]}, "a mask of their shape"),
        ({"attention_mask": [[1]]}, "no array for the input 'input_ids'"),
        ({"input_ids": [[1]], "past_0": np.ones((1, 2, 64))}, "no array for .*attention_mask"),
    ],
)
def test_bad_prompts(given, message):
    with pytest.raises(UsageError, match=message):
        sets(given)


def test_text_is_read_alike_however_it_was_saved(tmp_path):
    model = exported(tmp_path / "model")
    (tmp_path / "a.txt").write_bytes(text().encode())
    (tmp_path / "b.TXT").write_text(text() + "\n", "utf-8-sig", newline="\r\n")
    plain, other = (
        [each["input_ids"].tolist() for each in sets(tmp_path / name, model)]
        for name in ("a.txt", "b.TXT")
    )
    assert plain == other and np.shape(plain) == (5, 1, 256)
    assert plain[0][0][:3] == [int(word[1:]) for word in text().split()[:3]]
    (tmp_path / "model" / "config.json").write_text('{"max_position_embeddings": 40}')
    assert {each["input_ids"].size for each in sets(tmp_path / "a.txt", model)} == {40}


@pytest.mark.parametrize(
    ("content", "tokenizer", "message"),
    [
        (text().encode("utf-16"), "{}", "not text in UTF-8"),
        (b"w1 w2", "{}", "has 5 characters"),
        (text().encode(), "{}", "Cannot read the tokenizer"),
        (text().encode(), None, "needs a tokenizer.json in"),
    ],
    ids=["encoding", "short", "broken", "missing"],
)
def test_bad_text(tmp_path, content, tokenizer, message):
    model = exported(tmp_path)
    (tmp_path / "a.txt").write_bytes(content)
    (tmp_path / "tokenizer.json").unlink()
    if tokenizer:
        (tmp_path / "tokenizer.json").write_text(tokenizer)
    with pytest.raises(UsageError, match=message):
        sets(tmp_path / "a.txt", model)


@pytest.mark.parametrize("blocks", [[32], [32, 128]])
def test_values_on_the_grid_lose_nothing_in_8_bits(blocks):
    values = np.random.default_rng(0).standard_normal((3, 160), "f")
    values[0, :32] = 0
    moved = on_grid(values, blocks)
    assert np.corrcoef(values.ravel(), moved.ravel())[0, 1] > 0.99
    for block in blocks:
        for part in np.split(moved, range(block, 160, block), 1):
            codes = part * 127 / np.maximum(np.abs(part).max(1, keepdims=True), 1e-30)
            np.testing.assert_allclose(codes, np.rint(codes), atol=1e-4)


@pytest.fixture(scope="module")
def quantized():
    return onnxwright.quantize(decoder(), weights="int4", verify=False).model


def test_a_library_that_rounds_its_activations_keeps_its_tolerance(tmp_path, quantized):
    verification = onnxwright.compile(quantized, tmp_path / "model.so").verification
    logits = verification.outputs[0]
    assert verification.status == "passed"
    assert verification.max_error < 1e-4 < logits.tolerance == 1e-3 < logits.error


def test_a_fault_that_a_cut_would_undo_fails(tmp_path, monkeypatch, quantized):
    """As of a fused kernel: the Softmax is a little off unless a value beside it is looked at."""
    build = BuildLibrary._build

    def fusing(self, document, *rest):
        proto = copy.copy(document.proto)
        shown = {each.name for each in (*proto.graph.input, *proto.graph.output)}
        for at, node in enumerate(proto.graph.node):
            if node.op_type == "Softmax" and shown.isdisjoint(["biased", "p"]):
                node.output[0] = "exact"
                gain = onnx.helper.make_node("Constant", [], ["gain"], value_float=1.002)
                proto.graph.node.insert(
                    at + 1, onnx.helper.make_node("Mul", ["exact", "gain"], ["p"])
                )
                proto.graph.node.insert(0, gain)
                break
        return build(self, document.revised(proto), *rest)

    monkeypatch.setattr(BuildLibrary, "_build", fusing)
    with pytest.raises(onnxwright.VerificationError, match="hardly show it, but 'a' differs"):
        onnxwright.compile(quantized, tmp_path / "model.so")


def test_a_spoiled_weight_fails_although_that_rounding_is_larger(tmp_path, monkeypatch, quantized):
    spoiled = onnx.ModelProto.FromString(quantized.SerializeToString())
    scales = next(each for each in spoiled.graph.initializer if each.name == "wo_scales")
    array = onnx.numpy_helper.to_array(scales).copy()
    array[5, 1] *= 1.02
    scales.CopyFrom(onnx.numpy_helper.from_array(array, scales.name))
    (feeds,) = sets(np.arange(21))
    assert np.abs(run(spoiled, feeds)[0] - run(quantized, feeds)[0]).max() < 3e-3
    write = BuildLibrary.write
    monkeypatch.setattr(BuildLibrary, "write", lambda self, _, to: write(self, read(spoiled), to))
    with pytest.raises(onnxwright.VerificationError) as error:
        onnxwright.compile(quantized, tmp_path / "model.so")
    found = error.value.result.verification.first_divergence
    assert found.operator == "com.microsoft::MatMulNBits" and "5]" in found.detail
