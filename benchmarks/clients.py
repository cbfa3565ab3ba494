"""Compare the greedy text of an exported folder in its clients with transformers'.

    npm install --prefix CLIENTS @huggingface/transformers
    python -m venv CLIENTS/optimum && CLIENTS/optimum/bin/pip install optimum-onnx onnxruntime
    onnxwright export hf:NAME FOLDER
    python benchmarks/clients.py NAME FOLDER CLIENTS

NAME is a decoder, or an encoder-decoder of text. Optimum needs an older transformers of its own.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

PROMPTS = ["translate English to German: The house is wonderful.", "The capital of France is"]
TOKENS = 24

TRANSFORMERS_JS = """
import * as hf from "@huggingface/transformers";
const { folder, kind, prompts, tokens } = JSON.parse(process.argv[1]);
hf.env.allowRemoteModels = false;
const tokenizer = await hf.AutoTokenizer.from_pretrained(folder);
const model = await hf[`AutoModelFor${kind}`].from_pretrained(folder, { dtype: "fp32" });
const texts = [];
for (const prompt of prompts) {
  const greedy = { max_new_tokens: tokens, do_sample: false };
  const ids = await model.generate({ ...tokenizer(prompt), ...greedy });
  texts.push(ids.tolist()[0].map(Number));
}
console.log(JSON.stringify(texts));
"""

PYTHON = """
import importlib, json, sys, transformers
job = json.loads(sys.argv[1])
loader = getattr(importlib.import_module(job["package"]), job["prefix"] + job["kind"])
model = loader.from_pretrained(job["folder"], **job["options"])
tokenizer = transformers.AutoTokenizer.from_pretrained(job["folder"])
inputs = (tokenizer(each, return_tensors="pt") for each in job["prompts"])
made = (model.generate(**each, max_new_tokens=job["tokens"], do_sample=False) for each in inputs)
print(json.dumps([each[0].tolist() for each in made]))
"""


def generated(command, job, where=None):
    done = subprocess.run([*command, json.dumps(job)], cwd=where, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    parser.add_argument("clients", type=Path)
    arguments = parser.parse_args()
    folder, clients = arguments.folder.resolve(), arguments.clients.resolve()
    kind = "CausalLM" if (folder / "onnx/model.onnx").exists() else "Seq2SeqLM"
    job = {"folder": str(folder), "kind": kind, "prompts": PROMPTS, "tokens": TOKENS}
    eager = {"package": "transformers", "prefix": "AutoModelFor", "options": {"dtype": "float32"}}
    wanted = generated([sys.executable, "-c", PYTHON], job | eager | {"folder": arguments.name})
    optimum = {"package": "optimum.onnxruntime", "prefix": "ORTModelFor", "options": {}}
    runs = {
        "transformers.js": (["node", "--input-type=module", "-e", TRANSFORMERS_JS], job),
        "optimum": ([clients / "optimum/bin/python", "-c", PYTHON], job | optimum),
    }
    differing = 0
    for client, (command, own) in runs.items():
        found = generated(command, own, clients)
        differing += found != wanted
        verdict = "the same" if found == wanted else f"{found} for {wanted}"
        print(f"{client}: {sum(map(len, found))} tokens, {verdict}")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
