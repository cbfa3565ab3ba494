"""Chat with a compiled language model: `python chat.py FOLDER LIBRARY`.

FOLDER is what `onnxwright export hf:NAME FOLDER` wrote. Ctrl-D ends the chat.
"""

import sys

import numpy as np
from transformers import AutoTokenizer, TextStreamer

from onnxwright import ExecutionSession

TEMPERATURE, CANDIDATES, MOST_TOKENS = 0.3, 40, 400
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
stream, random = ExecutionSession(sys.argv[2]).stream(), np.random.default_rng()
messages, cached = [], []


def sample(logits):
    best = np.argpartition(logits, -CANDIDATES)[-CANDIDATES:]
    weights = np.exp((logits[best] - logits.max()).astype(float) / TEMPERATURE)
    return int(random.choice(best, p=weights / weights.sum()))


print("> ", end="", flush=True)
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    # The cache still serves as far as the template leaves the earlier turns alone.
    same = [old == new for old, new in zip(cached, tokens[:-1])]
    stream.rewind([*same, False].index(False))
    printer, start = TextStreamer(tokenizer), len(tokens)
    while len(tokens) - start < MOST_TOKENS:
        logits = stream.run({"input_ids": np.array([tokens[stream.length :]])})[0]
        if (token := sample(logits[0, -1])) == tokenizer.eos_token_id:
            break
        tokens.append(token)
        printer.put(np.array([token]))
    printer.end()
    messages.append({"role": "assistant", "content": tokenizer.decode(tokens[start:])})
    cached = tokens[: stream.length]
    print("> ", end="", flush=True)
