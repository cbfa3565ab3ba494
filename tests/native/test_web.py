"""A WebAssembly module and its JavaScript, in Node and in a browser."""

import json
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from browser import chromium
from models import graph
from PIL import Image

import onnxwright

pytestmark = pytest.mark.skipif(not find_spec("ziglang"), reason="ziglang is not installed")
PAGE = Path(__file__).parents[2] / "examples" / "web" / "index.html"
LOOKUP = graph(
    "(int64[N] ids, float[3] shift) => (y) { rows = Gather(table, ids) y = Add(rows, shift) }",
    table=np.arange(12, dtype=np.float32).reshape(4, 3),
)
CLIENT = """
import { load } from "./my model's %231.mjs";
const model = await load(), shift = new Float32Array([0, 0, 0.5]);
const attempt = (feeds) => {
  try {
    const { y } = model.run(feeds);
    return [y.shape, [...y.data]];
  } catch (error) {
    return error.message;
  }
};
for (let i = 0; i < 20000; i++) attempt({ ids: BigInt64Array.of(4n), shift });
console.log(JSON.stringify([
  { ids: BigInt64Array.of(3n, 0n), shift },
  { ids: { data: new BigInt64Array(0), shape: [0] }, shift },
  { ids: BigInt64Array.of(4n), shift },
  { ids: [1], shift },
  { ids: BigInt64Array.of(1n), shift: new Float32Array(4) },
  { shift },
  { idz: 1 },
].map(attempt)));
"""


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_node_gets_results_and_messages_and_the_model_survives_them(tmp_path):
    result = onnxwright.compile(LOOKUP, module := tmp_path / "my model's #1.wasm")
    assert (result.platform, result.verification.status) == ("wasm32", "passed")
    assert onnxwright.signature(module) == result.signature
    assert result.bytes_after < 60_000
    assert '"ids": Tensor<BigInt64Array>' in module.with_suffix(".d.mts").read_text()
    (tmp_path / "client.mjs").write_text(CLIENT)
    right, empty, *messages = json.loads(subprocess.check_output(["node", tmp_path / "client.mjs"]))
    assert (right, empty) == ([[2, 3], [9, 10, 11.5, 0, 1, 2.5]], [[0, 3], []])
    causes = ["Gather", "takes a BigInt64Array", "has 4 elements", "is missing", 'no input "idz"']
    assert [cause in message for cause, message in zip(causes, messages)] == [True] * 5, messages


def test_a_script_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "app.mjs").write_text("mine")
    with pytest.raises(onnxwright.UsageError, match="another file has that name"):
        onnxwright.compile(LOOKUP, tmp_path / "app.wasm")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_example_page_classifies_a_picture(tmp_path):
    colours = graph(
        "(float[N, 3, H, W] pixel_values) => (logits)"
        " { mean = GlobalAveragePool(pixel_values) logits = Flatten(mean) }"
    )
    onnxwright.compile(colours, tmp_path / "model.wasm", verify=False)
    labels = {"id2label": dict(enumerate(["red", "<b>green</b>", "blue"]))}
    (tmp_path / "config.json").write_text(json.dumps(labels))
    shutil.copy(PAGE, tmp_path)
    Image.new("RGB", (300, 200), (10, 200, 90)).save(picture := tmp_path / "lawn.png")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        chromium(tmp_path / "profile") as tab,
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as web,
    ):
        threading.Thread(target=web.serve_forever, daemon=True).start()
        try:
            tab.open(f"http://127.0.0.1:{web.server_port}/index.html")
            tab.wait_for("!document.querySelector('input').disabled")
            chooser = tab.call("Runtime.evaluate", expression="document.querySelector('input')")
            handle = chooser["result"]["objectId"]
            tab.call("DOM.setFileInputFiles", files=[str(picture)], objectId=handle)
            tab.wait_for("document.querySelector('li') != null")
            ranked = tab.value("[...document.querySelectorAll('li')].map(li => li.textContent)")
        finally:
            web.shutdown()
        assert [line.split(":")[0] for line in ranked] == ["<b>green</b>", "blue", "red"]
        assert not tab.complaints
