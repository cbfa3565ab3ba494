"""Run two models on onnxruntime and compare them."""

from onnxwright._verify.deployment import confirmed_on
from onnxwright._verify.feeds import GivenInputs
from onnxwright._verify.verifier import Verifier

__all__ = ["GivenInputs", "Verifier", "confirmed_on"]
