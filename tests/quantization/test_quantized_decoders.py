"""Decoders: the form that a library multiplies in integers, and how their loss is reported."""

import json

import numpy as np
import onnx
import pytest
from decoders import decoder, exported, text
from models import operators, run
from test_blocked import pytestmark  # noqa: F401

import onnxwright
from onnxwright._cli import main


@pytest.fixture(scope="module", autouse=True)
def quick_timing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("onnxwright._quantization.speed._SECONDS", 0)
        yield


IDS = np.random.default_rng(0).integers(90, size=(9, 100))


def chances(model, ids):
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "past_0": np.zeros((1, 0, 64), "f")}
    exponentials = np.exp(run(model, feeds | {"position_ids": np.arange(ids.size)[None]})[0])
    return exponentials / exponentials.sum(-1, keepdims=True)


@pytest.fixture(scope="module")
def result():
    return onnxwright.quantize(decoder(), weights="int4", calibration={"input_ids": IDS})


def test_products_may_round_their_activations_and_scales_fit_float16(result):
    graph = result.model.graph
    products = [node for node in graph.node if node.op_type == "MatMulNBits"]
    settings = [{each.name: each.i for each in node.attribute} for node in products]
    assert [(each["accuracy_level"], each["block_size"]) for each in settings] == [(4, 32)] * 4
    assert operators(result.model).count("GatherBlockQuantized") == 2
    assert [each.dims[0] for each in graph.initializer if each.dims].count(90) == 2  # With scales.
    tensors = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    for scales in (tensors[node.input[2]] for node in products):
        assert scales.dtype == np.float32 and (scales.astype(np.float16) == scales).all()


def test_the_predictions_are_compared_on_the_held_back_sample(result):
    wanted, got = (chances(model, IDS[1:2]) for model in (decoder(), result.model))
    divergence = (wanted * np.log(wanted / got)).sum(-1).mean()
    assert result.kl_divergence == pytest.approx(divergence, rel=0.1)
    agreement = (wanted.argmax(-1) == got.argmax(-1)).mean()
    assert result.top1_agreement == pytest.approx(agreement, abs=0.05)


def test_the_last_logits_alone_calibrate_and_measure_like_all(result):
    last = onnxwright.quantize(decoder(last=True), weights="int4", calibration={"input_ids": IDS})
    assert last.kl_divergence == pytest.approx(result.kl_divergence, rel=1e-3)
    assert chances(last.model, IDS[:1]).shape == (1, 1, 90)


def test_the_cache_has_no_budget(result):
    logits, cache = result.verification.outputs
    assert logits.error < cache.error
    limit = (logits.error + cache.error) / 2
    again = onnxwright.quantize(
        decoder(), weights="int4", calibration={"input_ids": IDS}, max_error=limit
    )
    assert (again.verification.status, again.model) == ("passed", result.model)
    assert again.verification.max_error == logits.error


@pytest.mark.parametrize("options", [["--weights", "int4"], []])
def test_the_command_takes_text_and_reports_the_divergence(tmp_path, capsys, options):
    (tmp_path / "text.txt").write_text(text())
    files = exported(tmp_path / "model"), tmp_path / "q.onnx"
    more = "--calibration", tmp_path / "text.txt", "--report", tmp_path / "report.md"
    assert main(["quantize", *map(str, files + more), "--json", *options]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert 0 < figures["kl_divergence"] < 0.01 and figures["top1_agreement"] > 0.8
    assert "KL divergence" in (tmp_path / "report.md").read_text()
