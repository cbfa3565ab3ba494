"""`export hf:`, on folders of tiny random models."""

import json
import sys

import numpy as np
import onnx
import pytest
import torch
import transformers
from models import operators, session
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import BPE

import onnxwright
from onnxwright._cli import main
from onnxwright._pipeline import pretrained

SMALL = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1}
TEXT = SMALL | {"vocab_size": 256, "num_attention_heads": 4}


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return f"hf:{folder}"


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    """Grouped heads, a window and tied weights, stored in bfloat16."""
    torch.manual_seed(0)
    config = transformers.MistralConfig(
        **TEXT, num_key_value_heads=2, sliding_window=6, tie_word_embeddings=True
    )
    model = transformers.MistralForCausalLM(config).eval()
    for weight in model.parameters():
        weight.data = (weight.data * 5).bfloat16()
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    by_byte = Tokenizer(BPE({letter: at for at, letter in enumerate(letters)}, []))
    by_byte.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=by_byte)
    return saved(tmp_path_factory.mktemp("decoder"), model, tokenizer), model.float()


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    model = transformers.BertForMaskedLM(transformers.BertConfig(**TEXT))
    return saved(tmp_path_factory.mktemp("encoder"), model)


def assert_generates(path, model, last=False):
    runner, ids = session(path), torch.randint(256, (2, 20))
    mask = torch.ones_like(ids)
    mask[1, :3] = 0
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    wanted = model(input_ids=ids, attention_mask=mask, position_ids=positions).logits.detach()
    names = ["input_ids", "attention_mask", "position_ids"]
    names += ["past_key_values.0.key", "past_key_values.0.value"]
    assert [each.name for each in runner.get_inputs()] == names
    past = [np.zeros((2, 2, 0, 8), np.float32)] * 2
    for start, end in [(0, 5), (5, 6), (6, 19), (19, 20)]:
        given = [x.numpy() for x in (ids[:, start:end], mask[:, :end], positions[:, start:end])]
        outputs = ["logits", "present.0.key", "present.0.value"]
        logits, *past = runner.run(outputs, dict(zip(names, given + past)))
        np.testing.assert_allclose(logits, wanted[:, end - 1 if last else start : end], atol=1e-4)


def test_the_command_writes_a_decoder_beside_its_tokenizer(decoder, tmp_path, capsys):
    (source, model), report = decoder, tmp_path / "report.md"
    options = ["--logits", "last", "--json", "--report", str(report)]
    assert main(["export", source, str(tmp_path / "out"), *options]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["task"], result["verification"]["status"]) == ("text-generation", "passed")
    files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert {path.relative_to(tmp_path / "out").as_posix() for path in files} == {*result["files"]}
    assert {"onnx/model.onnx", "config.json", "tokenizer.json"} <= {*result["files"]}
    assert "present.0.key" in report.read_text("utf-8")
    assert_generates(path := tmp_path / "out/onnx/model.onnx", model, last=True)
    graph = onnx.load(path).graph
    assert sum(256 in weight.dims for weight in graph.initializer) == 1
    [append] = [node for node in graph.node if "present.0.key" in node.output]
    assert (append.op_type, append.input[0]) == ("Concat", "past_key_values.0.key")


@pytest.mark.parametrize(
    ("options", "fused"),
    [
        ({"opset": 23}, {"Attention", "RotaryEmbedding"}),
        ({"target": "onnxruntime-1.32"}, {"GroupQueryAttention"}),
    ],
)
def test_attention_is_fused_where_it_stays_the_same(decoder, tmp_path, options, fused):
    source, model = decoder
    result = onnxwright.export(source, None, tmp_path, verify=False, **options)
    found = operators(onnx.load(tmp_path / "onnx/model.onnx"))
    assert {op for op in found if "Attention" in op or "Rotary" in op} == fused
    assert result.files[0] == "onnx/model.onnx"
    assert_generates(tmp_path / "onnx/model.onnx", model)


def test_an_encoder_loses_only_the_output_that_has_no_weights(encoder, tmp_path):
    result = onnxwright.export(encoder, None, tmp_path, task="feature-extraction", strict=True)
    assert list(result.output_errors) == ["last_hidden_state"]


def test_a_head_without_weights_is_refused(encoder, tmp_path):
    with pytest.raises(onnxwright.ModelError, match=r"lacks weights .*pooler"):
        onnxwright.export(encoder, None, tmp_path / "out", task="text-classification")
    assert list(tmp_path.iterdir()) == []


def test_an_image_model_keeps_its_size_open(tmp_path):
    config = transformers.ResNetConfig(hidden_sizes=[4], depths=[1], embedding_size=4)
    source = saved(tmp_path, transformers.ResNetForImageClassification(config))
    assert onnxwright.export(source, None, tmp_path, verify=False).task == "image-classification"
    [pixels] = session(tmp_path / "onnx/model.onnx").get_inputs()
    assert pixels.shape == ["batch_size", 3, "height", "width"]


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    config = transformers.T5Config(
        vocab_size=50, d_model=16, d_kv=8, d_ff=8, num_layers=1, num_heads=2
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    return saved(tmp_path_factory.mktemp("translator"), model), model


def test_an_encoder_decoder_generates_from_two_graphs(translator, tmp_path):
    (source, model), folder = translator, tmp_path / "onnx"
    onnxwright.export(source, None, tmp_path, strict=True)
    text, target = torch.randint(50, (2, 2, 4))
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])
    wanted = model(input_ids=text, attention_mask=mask, decoder_input_ids=target).logits.detach()
    given = {"input_ids": text.numpy(), "attention_mask": mask.numpy()}
    [states] = session(folder / "encoder_model.onnx").run(None, given)
    runner = session(folder / "decoder_model_merged.onnx")
    names, past = [x.name for x in runner.get_inputs()], [np.zeros((2, 2, 0, 8), np.float32)] * 4
    for at in range(4):
        feeds = [target[:, at : at + 1].numpy(), states, mask.numpy(), *past]
        logits, *past = runner.run(None, dict(zip(names, feeds, strict=True)))
        np.testing.assert_allclose(logits[:, 0], wanted[:, at], atol=1e-4)


def test_no_graph_is_replaced_unless_all_are(translator, tmp_path, monkeypatch):
    (earlier := tmp_path / "onnx/encoder_model.onnx").parent.mkdir()
    earlier.write_text("earlier")
    attempts = [pretrained._first_that_works]

    def only_once(*arguments):
        if not attempts:
            raise onnxwright.VerificationError("It differs.")
        return attempts.pop()(*arguments)

    monkeypatch.setattr(pretrained, "_first_that_works", only_once)
    with pytest.raises(onnxwright.VerificationError):
        onnxwright.export(translator[0], None, tmp_path, verify=False)
    assert (sorted(tmp_path.rglob("*")), earlier.read_text()) == (
        [earlier.parent, earlier],
        "earlier",
    )


def test_code_runs_only_if_it_is_trusted(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text("raise SystemExit('it ran')")
    with pytest.raises(onnxwright.UsageError, match="--trust-remote-code"):
        onnxwright.export(f"hf:{tmp_path}", None, tmp_path / "out")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("hf:", {}, "Name a model"),
        ("hf:./no/such/folder", {}, "no such folder"),
        (None, {"task": "fill_mask"}, "Did you mean 'fill-mask'"),
        (None, {"task": "object-detection"}, "no bert model for object-detection"),
        (None, {"logits": "first"}, "all or last"),
        (None, {"logits": "last"}, "a model that generates"),
        (None, {"input_names": ["x"]}, "leave out input_names"),
        (torch.nn.ReLU(), {"logits": "last"}, "no hf: model"),
    ],
)
def test_bad_usage_names_its_cause(encoder, tmp_path, source, options, message):
    with pytest.raises(onnxwright.UsageError, match=message):
        onnxwright.export(source or encoder, None, tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == []


def test_without_transformers_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(onnxwright.UsageError, match="pip install torch transformers"):
        onnxwright.export("hf:some/name", None, tmp_path)
