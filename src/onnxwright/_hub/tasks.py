"""What a model is for, by the hub's names, and the class of transformers that loads it so."""

from __future__ import annotations

from typing import Any

from onnxwright._errors import UsageError

GENERATION, FEATURES = "text-generation", "feature-extraction"
TASKS = {
    GENERATION: ["AutoModelForCausalLM"],
    "automatic-speech-recognition": ["AutoModelForSpeechSeq2Seq", "AutoModelForCTC"],
    "text2text-generation": ["AutoModelForSeq2SeqLM"],
    "image-to-text": ["AutoModelForImageTextToText"],
    "fill-mask": ["AutoModelForMaskedLM"],
    "text-classification": ["AutoModelForSequenceClassification"],
    "token-classification": ["AutoModelForTokenClassification"],
    "question-answering": ["AutoModelForQuestionAnswering"],
    "image-classification": ["AutoModelForImageClassification"],
    "object-detection": ["AutoModelForObjectDetection"],
    "semantic-segmentation": ["AutoModelForSemanticSegmentation"],
    "depth-estimation": ["AutoModelForDepthEstimation"],
    "audio-classification": ["AutoModelForAudioClassification"],
    FEATURES: ["AutoModel", "AutoModelForTextEncoding"],
}


def task_of(config: Any) -> str:
    """The task whose class the weights were saved from."""
    saved = config.architectures or []
    for task, loaders in TASKS.items():
        if any(_class_name(loader, config) in saved for loader in loaders):
            return task
    raise UsageError(
        f"The config does not tell a task that can be exported (architectures: {saved})."
        f" Choose one with --task: {', '.join(tasks_for(config)) or 'none fits this model'}."
    )


def tasks_for(config: Any) -> list[str]:
    return [task for task, names in TASKS.items() if any(_class_name(n, config) for n in names)]


def loader_for(task: str, config: Any) -> Any:
    import transformers

    fitting = [name for name in TASKS[task] if _class_name(name, config)]
    saved = [name for name in fitting if _class_name(name, config) in (config.architectures or ())]
    if fitting:
        return getattr(transformers, (saved or fitting)[0])
    raise UsageError(
        f"transformers has no {config.model_type} model for {task}."
        f" It has: {', '.join(tasks_for(config)) or 'none that can be exported'}."
    )


def _class_name(loader: str, config: Any) -> str | None:
    import transformers

    known = getattr(transformers, loader)._model_mapping
    if type(config) in known:
        found = known[type(config)]
        return str((found[0] if isinstance(found, tuple) else found).__name__)
    remote = (getattr(config, "auto_map", None) or {}).get(loader)
    return remote and str(remote).rpartition(".")[2]
