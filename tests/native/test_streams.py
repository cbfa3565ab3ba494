"""A stream owns a decoder's cache."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from compiled_models import compiled
from models import graph, run
from onnx import helper

import onnxwright

CACHES = [f"past_key_values.0.{kind}" for kind in ("key", "value")]
IDS = np.random.default_rng(0).integers(0, 30, (2, 300))


def decoder(present="present_key = Identity(keys)"):
    """Two heads share their keys. The mask is for padding only."""
    random = np.random.default_rng(0)
    model = graph(
        f"""(int64[B, S] input_ids, int64[B, T] attention_mask,
            float[B, 1, P, 8] past_key, float[B, 1, P, 8] past_value)
            => (logits, present_key, present_value) {{
            e = Gather(table, input_ids) h = Unsqueeze(e, one)
            q = MatMul(h, to_q) k = MatMul(h, to_k)
            keys = Concat<axis=2>(past_key, k) present_value = Concat<axis=2>(past_value, h)
            {present}
            seen = Cast<to=9>(attention_mask) flat = Where(seen, nothing, lowest)
            bias = Unsqueeze(flat, middle) turned = Transpose<perm=[0, 1, 3, 2]>(keys)
            scores = MatMul(q, turned) masked = Add(scores, bias) weights = Softmax(masked)
            mixed = MatMul(weights, present_value) both = ReduceSum<keepdims=0>(mixed, one)
            out = Transpose(table) logits = MatMul(both, out) }}""",
        one=[1],
        middle=[1, 2],
        nothing=0.0,
        lowest=float(np.finfo(np.float32).min),
        **{
            name: random.normal(0, 0.5, shape).astype(np.float32)
            for name, shape in {"table": (30, 8), "to_q": (2, 8, 8), "to_k": (8, 8)}.items()
        },
    )
    names = {f"past_{kind}": f"past_key_values.0.{kind}" for kind in ("key", "value")}
    names |= {f"present_{kind}": f"present.0.{kind}" for kind in ("key", "value")}
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [names.get(name, name) for name in side] for side in (node.input, node.output)
        )
    for value, rank in zip(model.graph.output, (3, 4, 4)):
        value.type.CopyFrom(helper.make_tensor_type_proto(1, [None] * rank))
    return model


def expected(ids, mask=None):
    """The last token's logits, from all tokens at once."""
    feeds = dict.fromkeys(CACHES, np.zeros((len(ids), 1, 0, 8), np.float32))
    feeds |= {"input_ids": ids, "attention_mask": np.ones_like(ids) if mask is None else mask}
    return run(decoder(), feeds)[0][:, -1]


def require_right(outputs, ids, mask=None):
    (logits,) = outputs
    np.testing.assert_allclose(logits[:, -1], expected(ids, mask), 0, 1e-5)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    onnxwright.compile(decoder(), folder / "decoder.so", emit_c=folder / "c", verify=False)
    return folder / "decoder.so"


@pytest.fixture
def session(library):
    return onnxwright.ExecutionSession(library)


def test_a_token_is_appended_in_place(library):
    assert (library.parent / "c" / "graph.c").read_text().count("ow_append(run") == 2


def test_a_padded_batch_grows_past_its_first_room(session):
    stream, mask = session.stream(), np.ones_like(IDS)
    mask[1, :20] = 0
    stream.run({"input_ids": IDS[:, :40], "attention_mask": mask[:, :40]})
    for end in (41, 42, 255, 256, 257, 300):
        outputs = stream.run({"input_ids": IDS[:, stream.length : end]})
        require_right(outputs, IDS[:, :end], mask[:, :end])
    assert isinstance(stream, onnxwright.Stream)


def test_streams_and_plain_calls_do_not_disturb_each_other(session):
    first, second = session.stream(), session.stream()
    first.run({"input_ids": IDS[:1, :9]})
    second.run({"input_ids": IDS[1:, :5]})
    empty = np.zeros((2, 1, 0, 8), np.float32)
    _, *caches = session.run([IDS[:, :3], np.ones((2, 3), np.int64), empty, empty])
    require_right(session.run([IDS[:, 3:4], np.ones((2, 4), np.int64), *caches])[:1], IDS[:, :4])
    require_right(first.run({"input_ids": IDS[:1, 9:10]}), IDS[:1, :10])
    require_right(second.run({"input_ids": IDS[1:, 5:6]}), IDS[1:, :6])


def test_rewinding_forgets_the_later_tokens(session):
    stream = session.stream()
    stream.run({"input_ids": IDS[:1, :9]})
    stream.rewind(4)
    require_right(stream.run({"input_ids": IDS[:1, 20:21]}), IDS[:1, [0, 1, 2, 3, 20]])
    with pytest.raises(onnxwright.UsageError, match="holds 5 tokens, so not 6"):
        stream.rewind(6)
    stream.reset()
    require_right(stream.run({"input_ids": IDS[:, :2]}), IDS[:, :2])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"input_ids": IDS[:1, :4]}, "would hold 7 tokens, and its limit is 6"),
        ({"input_ids": IDS[:, :1]}, "holds a batch of 1, but got one of 2"),
        ({"input_ids": np.array([[30]])}, "Gather"),
        ({"input_ids": IDS[:1, :1], "attention_mask": IDS[:1, :1]}, "covers 1 tokens"),
        ({"ids": IDS[:1, :1]}, "takes the inputs"),
    ],
)
def test_a_refused_call_changes_nothing(session, feeds, message):
    stream = session.stream(max_length=6)
    stream.run({"input_ids": IDS[:1, :3]})
    with pytest.raises(onnxwright.UsageError, match=message):
        stream.run(feeds)
    require_right(stream.run({"input_ids": IDS[:1, 3:6]}), IDS[:1, :6])


def test_a_model_that_changes_its_cache_is_copied_and_cannot_rewind(tmp_path):
    model = decoder("present_key = Neg(keys)")
    stream = compiled(model, tmp_path).stream()
    feeds = dict.fromkeys(CACHES, np.zeros((2, 1, 0, 8), np.float32))
    for begin, end in ((0, 4), (4, 5), (5, 6)):
        feeds |= {"input_ids": IDS[:, begin:end], "attention_mask": np.ones((2, end), np.int64)}
        wanted, *caches = run(model, feeds)
        feeds |= dict(zip(CACHES, caches))
        np.testing.assert_allclose(stream.run({"input_ids": IDS[:, begin:end]})[0], wanted, 0, 1e-5)
    with pytest.raises(onnxwright.UsageError, match="can only be reset"):
        stream.rewind(2)


def test_a_model_without_a_cache_has_no_stream(tmp_path):
    session = compiled(graph("(float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path)
    with pytest.raises(onnxwright.UsageError, match="has no cache"):
        session.stream()


def test_a_c_client_streams(library):
    source, client = Path(__file__).with_name("clients") / "stream.c", library.with_name("client")
    build = ["gcc", "-fsanitize=address", "-I", library.with_name("c"), source, library]
    subprocess.run([*build, "-o", client], check=True)
    logits = np.array(subprocess.check_output(client, text=True).split(), np.float32)
    np.testing.assert_allclose(logits, expected(np.array([[1, 2, 3, 4]]))[0], 0, 1e-5)
