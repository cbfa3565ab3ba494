"""Damage that knows nothing of the format."""

import re


def garbled(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at, other = random.randrange(len(data) + 1), random.randrange(len(data) + 1)
        length = random.choice([1, 2, 8, 40])
        match random.randrange(8):
            case 0:
                del data[at : at + length]
            case 1:
                data[at:at] = data[other : other + length]
            case 2:
                data[at:at] = random.choice([b"\xff" * 9 + b"\x01", b"\x80\x80\x80\x80\x08"])
            case 3:
                del data[max(at, other) :]
            case 4:
                data[at : at + 1] = random.randbytes(1)
            case _:
                data[at : at + 1] = [byte ^ 1 << random.randrange(8) for byte in data[at : at + 1]]
    return bytes(data)


def reworded(text, words, random):
    """The text with a token or two dropped, repeated, or swapped for another or one of `words`."""
    tokens = re.findall(r'"[^"\n]*"|-?[\w.]+|\s+|.', text)
    solid = [index for index, token in enumerate(tokens) if token.strip()]
    for at in random.choices(solid, k=random.choice([1, 1, 2])):
        alike = [each for each in tokens if each[:1].isdigit() == tokens[at][:1].isdigit()]
        run = "".join(tokens[at : at + random.randint(1, 4)])
        repeated = run * random.choice([2, 70, 100_000 // (len(run) + 1)])
        tokens[at] = random.choice(
            ["", repeated, *random.choices(words, k=2), random.choice(alike)]
        )
    return "".join(tokens)
