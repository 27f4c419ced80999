"""A model from the Hugging Face hub, from a folder, or from a config."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Model, Purpose
from benchlib.ml.models._config import overruled, written_config

_ONLY_IN_STEPS = "time its training step with `kind: step` and a `sequence_length`, or its answers with `kind: serve`"


class HuggingFace(Model):
    summary = "A language model, question-answering model or image classifier, through transformers."
    libraries = ("transformers",)
    outputs = ("classes", "spans")
    options: ClassVar = {
        "repository": Option(TEXT, "Its name on the hub, or a folder."),
        "revision": Option(TEXT, "A branch, tag or commit on the hub.", "main"),
        "config": Option(
            {"type": ["object", "string"]},
            "For a language model with random weights: a config.json, its values, or changes to the repository's.",
        ),
    }

    def review(self, options: Settings, folder: Path, /) -> Iterator[tuple[str, str]]:
        repository, config = options["repository"], options["config"]
        yield from (("config", complaint) for complaint in overruled(config))
        if config is None and not repository:
            yield "repository", "`model.repository` is missing; add it"
        elif repository and isinstance(config, str):
            yield "config", "`repository` and a file as `config` each describe the model; keep one"
        elif not repository:
            try:
                written_config(config, folder)
            except Failure as failure:
                yield "config", str(failure)

    def is_pretrained(self, options: Settings) -> bool:
        return options.get("config") is None

    def build(self, options: Settings, purpose: Purpose) -> Any:
        """For questions: the model and its tokenizer."""
        import transformers

        from benchlib.ml.models._language import fetched, is_language_model
        from benchlib.ml.models._pretrained import ImageLogits

        def with_head(loader: Any, **more: Any) -> Any:
            model, loading = fetched(loader, options, dtype="float32", output_loading_info=True, **more)
            body = f"{model.base_model_prefix}."
            model.has_random_head = any(not key.startswith(body) for key in loading["missing_keys"])
            return model

        if not self.is_pretrained(options):
            raise Unsupported(f"`model.config` makes a language model; {_ONLY_IN_STEPS}")
        if purpose.output == "spans":
            return with_head(transformers.AutoModelForQuestionAnswering), fetched(transformers.AutoTokenizer, options)
        if is_language_model(fetched(transformers.AutoConfig, options)):
            raise Unsupported(f"{options['repository']} is a language model, and takes no images; {_ONLY_IN_STEPS}")
        model = with_head(transformers.AutoModelForImageClassification)
        if purpose.classes and (model.has_random_head or not model.config.num_labels):
            model = with_head(transformers.AutoModelForImageClassification, num_labels=purpose.classes)
        return ImageLogits(model, fetched(transformers.AutoImageProcessor, options))


COMPONENT = HuggingFace()
