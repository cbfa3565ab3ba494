"""Dynamic sizes: where an export is verified, and what is said where a trace does not hold."""

import re

import numpy as np
import pytest
import torch
from models import run
from torch import nn
from torch.export import Dim

import onnxwright
from onnxwright._cli import main


def module(forward):
    return type("Net", (nn.Module,), {"forward": forward})().eval()


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.onnx"


def refusal(*args, **kwargs):
    with pytest.raises(onnxwright.OnnxwrightError) as caught:
        onnxwright.export(*args, **kwargs)
    assert not re.search(r"L\[|FrameSummary|\b[su]\d+\b", str(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("dimension", ["n", Dim("n")], ids=["string", "Dim"])
@pytest.mark.parametrize(
    ("forward", "bound"),
    [
        (lambda _, x: x - x.mean(0) if x.shape[0] > 1 else x, 'torch.export.Dim("n", min=2)'),
        (lambda _, x: x * 2 if len(x) > 5 else x, 'torch.export.Dim("n", min=6)'),
        (lambda _, x: x * 2 if x.shape[0] < 300 else x, 'torch.export.Dim("n", max=299)'),
        (lambda _, x: x[:20] / len(x[:20]), 'torch.export.Dim("n", max=19)'),
        (lambda _, x: x if x.shape[0] % 4 else x + 1, '4 * torch.export.Dim("n", min=1)'),
    ],
)
def test_a_branch_is_refused_with_its_line_and_a_bound_that_works(path, forward, bound, dimension):
    net, x = module(forward), torch.randn(8, 3)
    text = refusal(net, x, path, ({0: dimension},))
    assert f"test_sizes.py:{forward.__code__.co_firstlineno} " in text
    assert bound in text
    assert not path.exists()
    result = onnxwright.export(net, x, path, ({0: eval(bound)},))
    assert (result.verification.status, len(result.verification.runs) > 1) == ("passed", True)


def test_the_command_takes_the_bound_that_it_advises(path, capsys):
    code = path.with_name("net.py")
    code.write_text(
        "import torch\nclass Net(torch.nn.Module):\n"
        "    def forward(self, x):\n        return x - x.mean(0) if x.shape[0] > 1 else x\n"
    )
    command = ["export", f"{code}:Net", str(path), "--input-shape"]
    assert main([*command, "x:batch,3"]) != 0
    assert "batch=2.." in "".join(capsys.readouterr())
    assert main([*command, "x:batch=2..,3"]) == 0


def test_a_branch_whose_sides_agree_is_exported(path):
    net = module(lambda _, x: x.mean(0) if x.shape[0] > 1 else x[0])
    result = onnxwright.export(net, torch.randn(2, 3), path, ({0: "n"},))
    assert ({"x": [1, 3]} in result.verification.runs, result.notes) == (True, [])


def test_a_branch_too_far_to_verify_is_noted(path):
    net = module(lambda _, x: x @ x.T if x.shape[0] < 50_000 else x)
    [note] = [
        n for n in onnxwright.export(net, torch.randn(4, 3), path, ({0: "n"},)).notes if "<" in n
    ]
    assert "n < 50000. The other side was not verified" in note


def test_height_and_width_are_verified_unequal(path):
    image, axes = torch.randn(4, 4), ({0: "h", 1: "w"},)
    runs = onnxwright.export(module(lambda _, x: x.sin()), image, path, axes).verification.runs
    assert {"x": [4, 7]} in runs
    square = module(lambda _, x: x.T * 2 if x.shape[0] == x.shape[1] else x.T)
    assert "the side h == w" in refusal(square, image, path, axes)


def test_an_empty_cache_is_verified(path):
    net = module(lambda _, past, x: torch.cat([past, x]).cumsum(0) if past.shape[0] else x)
    example = torch.randn(3), torch.randn(2)
    text = refusal(net, example, path, ({0: "past"}, {0: "new"}))
    assert re.search(r'past = 0, new = 2.*test_sizes\.py:\d+.*Dim\("past", min=1\)', text)
    onnxwright.export(net, example, path, ({0: Dim("past", min=1)}, {0: "new"}))


def test_a_mask_stays_as_long_as_the_cache_and_the_new_part(path):
    def forward(_, past, new, mask):
        keys = torch.cat([past, new])
        if (missing := len(keys) - len(mask)) > 0:
            mask = nn.functional.pad(mask, (0, missing))
        return keys * mask[torch.arange(len(keys))]

    example, axes = [torch.randn(n) for n in (5, 3, 8)], [{0: n} for n in ("past", "new", "total")]
    runs = onnxwright.export(module(forward), example, path, tuple(axes)).verification.runs
    assert all(each["mask"][0] == each["past"][0] + each["new"][0] for each in runs)
    assert {each["past"][0] for each in runs} == {0, 1, 5, 8}


def test_len_keeps_a_batch_dynamic(path):
    net = module(lambda _, x: x.reshape(len(x), -1) / len(x) + len("ab"))
    onnxwright.export(net, torch.randn(2, 3, 4), path, ({0: "batch"},))
    x = torch.randn(7, 3, 4)
    np.testing.assert_allclose(run(path, {"x": x.numpy()})[0], net(x), rtol=1e-6)
    assert "len" not in globals()


def test_keywords_that_forward_does_not_list_can_be_dynamic(path):
    net, x = module(lambda _, x, **more: x.sum() + more["y"]), torch.randn(3)
    onnxwright.export(net, x, path, {"x": None, "y": {-1: "n"}}, kwargs={"y": torch.randn(2)})
    assert onnxwright.signature(path).outputs[0].shape == ["n"]
    assert "forward" not in vars(net)


def packed(_, x):
    return nn.utils.rnn.pack_padded_sequence(x, torch.tensor([4, 2, 1])).data


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda _, x: sum(x[i] for i in range(len(x))), "Leave 'n' out of the dynamic shapes"),
        (lambda _, x: x if x.sum() > 0 else -x, "torch.where or torch.cond"),
        (packed, "the padded batch"),
    ],
)
def test_what_cannot_be_captured_gets_its_line_and_a_way_out(path, forward, message, capsys):
    text = refusal(module(forward), torch.randn(4, 3), path, ({0: "n"},))
    assert re.search(rf"(?s)not-capturable\] test_sizes\.py:\d+ .*{message}", text)
    assert "def forward" not in capsys.readouterr().err
