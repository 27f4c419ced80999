"""A pretrained model from the Hugging Face hub, or from a folder."""

import os
from typing import Any, ClassVar

from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.loading import Model, Purpose
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings


class HuggingFace(Model):
    summary = "A pretrained question-answering model or image classifier, through transformers."
    libraries = ("transformers",)
    answers_questions = True
    options: ClassVar = {
        "repository": Option(TEXT, "Its name on the hub, or a folder.", required=True),
        "revision": Option(TEXT, "A branch, tag or commit on the hub.", "main"),
    }

    def is_pretrained(self, options: Settings) -> bool:
        return True

    def build(self, options: Settings, purpose: Purpose) -> Any:
        """For questions: the model and its tokenizer."""
        import transformers

        from benchlib.models._pretrained import ImageLogits

        def fetched(loader: Any, **more: Any) -> Any:
            name = os.path.expanduser(options["repository"])
            try:
                return loader.from_pretrained(name, revision=options["revision"], trust_remote_code=False, **more)
            except (OSError, ValueError) as error:
                raise Failure(f"cannot load {name}: {str(error).splitlines()[0]}; check `model.repository`") from None

        if purpose.boxes:
            raise Unsupported("this dataset needs a box detector; use `model: torchvision`")
        if purpose.questions:
            model = fetched(transformers.AutoModelForQuestionAnswering, dtype="float32")
            return model, fetched(transformers.AutoTokenizer)
        model = fetched(transformers.AutoModelForImageClassification, dtype="float32")
        processor = fetched(transformers.AutoImageProcessor)
        return ImageLogits(model, processor.image_mean, processor.image_std)


COMPONENT = HuggingFace()
