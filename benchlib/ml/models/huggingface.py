"""A model from the Hugging Face hub, from a folder, or from a config."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings, load_json, revived
from benchlib.ml.contracts.loading import Model, Purpose
from benchlib.store.inputs import locate

# benchlib decides these, whatever the config says.
_OVERRULED = {
    **dict.fromkeys(("attn_implementation", "_attn_implementation"), "write `attention` beside `model`"),
    **dict.fromkeys(("dtype", "torch_dtype"), "write `precision` beside `model`"),
    "gradient_checkpointing": "write `activation_checkpointing` beside `model`",
}
_ONLY_IN_STEPS = "time its training step with `kind: step` and a `sequence_length`, or its answers with `kind: serve`"


def _overruled(config: Any) -> Iterator[str]:
    """Complaints about a mapping in the spec. A published file holds such values as a matter of course."""
    values = {} if config is None or isinstance(config, str) else plain_values(config)
    for name in filter(values.__contains__, _OVERRULED):
        yield f"`{name}` has no effect in `model.config`; {_OVERRULED[name]}"
    if values.get("use_cache"):
        yield "`use_cache` has no effect in `model.config`, since a step fills no cache; remove it"


def plain_values(config: Any) -> Any:
    return json.loads(json.dumps(revived(config)))


def written_config(config: Any, folder: Path) -> dict[str, Any]:
    """From a mapping, or from the name of a JSON file."""
    values = _read(locate(config, folder)) if isinstance(config, str) else plain_values(config)
    if not (isinstance(values, dict) and isinstance(values.get("model_type"), str)):
        where = config if isinstance(config, str) else "`model.config`"
        raise Failure(f"{where} has no `model_type`; add one, such as gpt2 or llama")
    return values


def _read(file: Path) -> Any:
    try:
        return load_json(file.read_bytes())
    except OSError:
        raise Failure(f"there is no file {file}; name a config.json relative to the spec file") from None
    except ValueError as error:
        raise Failure(f"{file} is not JSON: {error}; correct it") from None


class HuggingFace(Model):
    summary = "A language model, encoder, reranker, question-answering model or classifier, through transformers."
    libraries = ("transformers",)
    outputs = ("classes", "spans", "text")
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
        yield from (("config", complaint) for complaint in _overruled(config))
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
        """For questions and for text: the model and its tokenizer."""
        import transformers

        from benchlib.ml.models._language import ImageLogits, fetched, is_language_model

        def with_head(loader: Any, **more: Any) -> Any:
            model, loading = fetched(loader, options, dtype="float32", output_loading_info=True, **more)
            body = f"{model.base_model_prefix}."
            model.has_random_head = any(not key.startswith(body) for key in loading["missing_keys"])
            return model

        if not self.is_pretrained(options):
            raise Unsupported(f"`model.config` makes a language model; {_ONLY_IN_STEPS}")
        if purpose.output == "text":
            from benchlib.ml.models._text import text_model

            return text_model(options, with_head)
        if purpose.output == "spans":
            return with_head(transformers.AutoModelForQuestionAnswering), fetched(transformers.AutoTokenizer, options)
        if is_language_model(fetched(transformers.AutoConfig, options)):
            raise Unsupported(f"{options['repository']} is a language model, and takes no images; {_ONLY_IN_STEPS}")
        model = with_head(transformers.AutoModelForImageClassification)
        if purpose.classes and (model.has_random_head or not model.config.num_labels):
            model = with_head(transformers.AutoModelForImageClassification, num_labels=purpose.classes)
        return ImageLogits(model, fetched(transformers.AutoImageProcessor, options))


COMPONENT = HuggingFace()
