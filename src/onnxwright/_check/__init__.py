"""Find a model's faults, and mend those that have one meaning."""

from onnxwright._check.codes import ADVICE
from onnxwright._check.examination import Examination, Mending, mend

__all__ = ["ADVICE", "Examination", "Mending", "mend"]
