"""RNN, GRU and LSTM in compiled libraries."""

import numpy as np
import pytest
from packed_cases import Cases

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WIDTH, HIDDEN = 3, 5
INPUTS = f"float[T, B, {WIDTH}] x, int32[B] lengths, " + ", ".join(
    f"float[{count}, B, {HIDDEN}] {state}{count}" for count in (1, 2) for state in "hc"
)


def weights(op, dtype=np.float32):
    random, rows = np.random.default_rng(0), GATES[op] * HIDDEN
    shapes = {"w": (rows, WIDTH), "r": (rows, HIDDEN), "b": (2 * rows,), "p": (3 * HIDDEN,)}
    return {
        f"{name}{count}": random.uniform(-0.6, 0.6, (count, *shape)).astype(dtype)
        for name, shape in shapes.items()
        for count in (1, 2)
    }


def layer(op, direction="forward", inputs="w r", attributes=""):
    count = 1 + (direction == "bidirectional")
    given = [{"-": "", "lengths": name}.get(name, f"{name}{count}") for name in inputs.split()]
    outputs = "y, y_h, y_c" if op == "LSTM" else "y, y_h"
    settings = f'hidden_size={HIDDEN}, direction="{direction}"{attributes and ", " + attributes}'
    return f"{outputs} = {op}<{settings}>(x, {', '.join(given)})"


@pytest.mark.parametrize("op", GATES)
def test_directions_lengths_and_options(op, tmp_path):
    full = "w r b lengths h c p" if op == "LSTM" else "w r b lengths h"
    cases = [
        layer(op, direction, inputs)
        for direction in ("forward", "reverse", "bidirectional")
        for inputs in ("w r", "w r b - h", full)
    ]
    options = {"GRU": ["linear_before_reset=1"], "LSTM": ["input_forget=1"]}.get(op, [])
    for option in ["clip=0.4", *options, *(f"clip=0.4, {option}" for option in options)]:
        cases += [layer(op, "bidirectional", full, option), layer(op, attributes=option)]
    layers = Cases(tmp_path, INPUTS, cases, **weights(op))
    for steps, lengths in [(4, [4, 4]), (1, [1]), (5, [2, 5, 0, 1]), (5, [3, 2]), (2, [0, 0])]:
        layers.agree(T=steps, B=len(lengths), lengths=lengths)
    for lengths in ([1, 4], [-1, 2]):
        layers.refuse("a sequence has length", T=3, B=2, lengths=lengths)
    assert layers.run(T=3, B=0)[0].shape == (3, 1, 0, HIDDEN)
    assert layers.run(T=0, B=2, lengths=[0, 0])[0].shape == (0, 1, 2, HIDDEN)


def test_activations_take_their_parameters_in_turn(tmp_path):
    names = "Relu Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"
    cases = [
        layer("GRU", attributes=f'activations=["sigmoid", "{name}"]{parameters}')
        for name in names.split()
        for parameters in ("", ", activation_alpha=[0.3], activation_beta=[0.7]")
    ]
    mixed = 'activations=["HardSigmoid", "Tanh", "Sigmoid", "ScaledTanh"]'
    parameters = "activation_alpha=[0.3, 0.8], activation_beta=[0.4, 1.5]"
    cases.append(layer("GRU", "bidirectional", "w r b", f"{mixed}, {parameters}"))
    Cases(tmp_path, INPUTS, cases, **weights("GRU")).agree(T=3, B=2)


def test_weights_at_run_time_and_outputs_left_out(tmp_path):
    inputs = "float[B, T, I] x, float[1, 20, I] w, float[1, 20, 5] r, float[1, 40] b"
    lstm = 'LSTM<hidden_size=5, activations=["Sigmoid", "Softsign", "Relu"]>(t, w, r, b)'
    turned = "t = Transpose<perm=[1, 0, 2]>(x);"
    layers = Cases(tmp_path, inputs, [f"{turned} y = {lstm}", f"{turned} e, f, y = {lstm}"])
    layers.agree(T=3, B=2, I=4)
    layers.agree(T=1, B=19, I=1)


def test_float16(tmp_path):
    inputs = f"float16[T, B, {WIDTH}] x"
    cases = [layer("LSTM", "bidirectional", "w r b")]
    Cases(tmp_path, inputs, cases, **weights("LSTM", np.float16)).agree(T=4, B=2)
