"""A pretrained model from the Hugging Face hub, or from a folder."""

import os
from typing import Any, ClassVar

from benchlib.core.contracts import Failure
from benchlib.core.loading import Model, Purpose
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings


class HuggingFace(Model):
    summary = "A pretrained question-answering model or image classifier, through transformers."
    libraries = ("transformers",)
    outputs = ("classes", "spans")
    options: ClassVar = {
        "repository": Option(TEXT, "Its name on the hub, or a folder.", required=True),
        "revision": Option(TEXT, "A branch, tag or commit on the hub.", "main"),
    }

    def is_pretrained(self, options: Settings) -> bool:
        return True

    def build(self, options: Settings, purpose: Purpose) -> Any:
        """For questions: the model and its tokenizer."""
        import transformers

        from benchlib.components.models._pretrained import ImageLogits

        def fetched(loader: Any, **more: Any) -> Any:
            name = os.path.expanduser(options["repository"])
            try:
                return loader.from_pretrained(name, revision=options["revision"], trust_remote_code=False, **more)
            except (OSError, ValueError) as error:
                raise Failure(f"cannot load {name}: {str(error).splitlines()[0]}; check `model.repository`") from None

        def with_head(loader: Any, **more: Any) -> Any:
            model, loading = fetched(loader, dtype="float32", output_loading_info=True, **more)
            body = f"{model.base_model_prefix}."
            model.has_random_head = any(not key.startswith(body) for key in loading["missing_keys"])
            return model

        if purpose.output == "spans":
            return with_head(transformers.AutoModelForQuestionAnswering), fetched(transformers.AutoTokenizer)
        model = with_head(transformers.AutoModelForImageClassification)
        if purpose.classes and (model.has_random_head or not model.config.num_labels):
            model = with_head(transformers.AutoModelForImageClassification, num_labels=purpose.classes)
        return ImageLogits(model, fetched(transformers.AutoImageProcessor))


COMPONENT = HuggingFace()
