"""A tiny decoder with a cache, a tied table and a tokenizer."""

import numpy as np
import onnx
from models import graph
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = [f"w{n}" for n in range(90)]
_TEXT = """(int64[b, n] input_ids, int64[b, total] attention_mask, int64[b, n] position_ids,
        float[b, past, 64] past_0) => (float[b, ?, 90] logits, float[b, ?, 64] present_0) {{
    word = Gather(table, input_ids)  place = Gather(places, position_ids)  h = Add(word, place)
    [key] k = MatMul(h, wk)  present_0 = Concat<axis = 1>(past_0, k)
    [query] q = MatMul(h, wq)  keys = Transpose<perm = [0, 2, 1]>(present_0)  s = MatMul(q, keys)
    seen = Cast<to = 1>(attention_mask)  wide = Unsqueeze(seen, one)  bias = Mul(wide, far)
    biased = Add(s, bias)  p = Softmax(biased)  a = MatMul(p, present_0)
    [out] o = MatMul(a, wo)  t = Tanh(o)  r = Add(h, t)  z = {}
    head = Transpose(table)  [head] logits = MatMul(z, head) }}"""


def decoder(last=False, positions=600):
    random = np.random.default_rng(0)
    shapes = {"table": 90, "places": positions, "wk": 64, "wq": 64, "wo": 64}
    weights = {k: random.standard_normal((rows, 64), "f") / 6 for k, rows in shapes.items()}
    ends = {"start": [-1], "end": [2**62]} if last else {}
    text = _TEXT.format("Slice(r, start, end, one)" if last else "Identity(r)")
    return graph(text, opset=21, ir_version=10, one=[1], far=20.0, **weights, **ends)


def exported(folder, **options):
    """The model's path, in the layout of `export hf:`."""
    (folder / "onnx").mkdir(parents=True)
    onnx.save(decoder(**options), folder / "onnx" / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder / "onnx" / "model.onnx"


def text(words=1500):
    chosen = np.random.default_rng(0).choice(WORDS, (words // 50, 50))
    return " \n ".join(" ".join(line) for line in chosen)
