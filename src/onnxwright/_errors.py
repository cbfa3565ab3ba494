"""The exceptions that the public functions raise."""


class OnnxwrightError(Exception):
    """The base of every error that onnxwright raises on purpose."""


class UsageError(OnnxwrightError):
    """An argument or a file cannot be used. The command line exits with status 2."""


class ModelError(OnnxwrightError):
    """The model has errors, differs, or cannot be converted. The command line exits with 1."""
