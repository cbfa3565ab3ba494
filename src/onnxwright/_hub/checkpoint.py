"""Load a model and its preprocessors, by the hub's name or from a folder."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from logging import ERROR
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import logging as hub_logging
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    RepositoryNotFoundError,
)
from transformers.utils import logging
from transformers.utils.hub import cached_file

from onnxwright._errors import ModelError, OnnxwrightError, UsageError
from onnxwright._hub.tasks import loader_for, task_of

_TOKENIZER = "tokenizer.json"
_VOCABULARIES = (_TOKENIZER, "tokenizer_config.json", "vocab.json", "vocab.txt")
_PREPROCESSORS = ("preprocessor_config.json", "processor_config.json")
_SETTINGS = (
    "config.json",
    "generation_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)


class Checkpoint:
    def __init__(self, name: str, task: str | None, trust_remote_code: bool) -> None:
        self._name = name = os.path.expanduser(name)
        self._trust = trust_remote_code
        if os.path.exists(name) and not Path(name, "config.json").is_file():
            raise UsageError(f"{name} is not a folder with a config.json.")
        with self._explaining():
            self._folder = Path(cached_file(name, "config.json") or name).parent
            config = self._load(transformers.AutoConfig)
            self.task = task or task_of(config)
            self.model = self._load_model(loader_for(self.task, config))
            has_tokenizer = self._has(_VOCABULARIES)
            self.tokenizer = self._load(transformers.AutoTokenizer) if has_tokenizer else None
            self._has_preprocessor = self._has(_PREPROCESSORS)

    def preprocessor(self, loader: str) -> Any:
        with self._explaining():
            return self._load(getattr(transformers, loader)) if self._has_preprocessor else None

    def require_trained(self, results: Mapping[str, torch.Tensor]) -> None:
        if self._missing and any(each.isnan().any() for each in results.values()):
            raise ModelError(
                f"The checkpoint lacks weights that {self.task} needs, such as"
                f" {', '.join(self._missing[:3])}. Choose the task that it was trained for."
            )

    def _load(self, loader: Any, **options: Any) -> Any:
        return loader.from_pretrained(self._name, trust_remote_code=self._trust, **options)

    def _load_model(self, loader: Any) -> Any:
        model, report = self._load(loader, dtype=torch.float32, output_loading_info=True)
        model.eval().requires_grad_(False)
        weights = dict(model.named_parameters())
        self._missing = sorted(weights.keys() & set(report["missing_keys"]))
        for name in self._missing:  # transformers has drawn them. NaN shows what depends on them.
            weights[name].fill_(torch.nan)
        return model

    def _has(self, files: tuple[str, ...]) -> bool:
        """Whether any of them exists. Those that do are fetched."""
        options = {"_raise_exceptions_for_missing_entries": False}
        found = [cached_file(self._name, file, **options) for file in files]
        return any(found)

    def side_files(self) -> dict[str, bytes]:
        """As their author wrote them: other clients do not read all that transformers saves."""
        names = {*_SETTINGS, *_VOCABULARIES, *_PREPROCESSORS}
        names |= set(getattr(self.tokenizer, "vocab_files_names", {}).values())
        paths = (self._folder / name for name in sorted(names))
        files = {path.name: path.read_bytes() for path in paths if path.is_file()}
        # Other clients do not know the sizes that transformers takes by default.
        sizes = {k: v for k, v in self.model.config.to_diff_dict().items() if type(v) is int}
        files["config.json"] = json.dumps(
            sizes | json.loads(files["config.json"]), indent=2
        ).encode()
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend and _TOKENIZER not in files:  # transformers.js reads no other form.
            files[_TOKENIZER] = backend.to_str().encode()
        return files

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OnnxwrightError:
            raise
        except Exception as error:  # Files from anywhere fail in many ways.
            raise UsageError(f"Cannot load {self._name}: {_reason(error)}") from error


def _reason(error: BaseException) -> str:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    if any(isinstance(each, GatedRepoError) for each in causes):
        return "it is gated. Accept its terms on the hub, and log in with `hf auth login`."
    if any(isinstance(each, RepositoryNotFoundError | HFValidationError) for each in causes):
        return "there is no such folder, and the hub has no such model or keeps it private."
    for each in causes:
        if isinstance(each, HfHubHTTPError):
            return f"the hub answers {each.response.status_code} for {each.response.url}."
    text = " ".join(str(error).split())
    if "trust_remote_code" in text:
        return "it comes with code of its own. If you trust that, pass --trust-remote-code."
    return text[:400]


@contextmanager
def quietly() -> Iterator[None]:
    """The libraries' advice is for those who call them, and their bars would garble ours."""
    with ExitStack() as restore:
        for library in (logging, hub_logging):
            restore.callback(library.set_verbosity, library.get_verbosity())
            library.set_verbosity(ERROR)
        if logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            restore.callback(logging.enable_progress_bar)
        yield
