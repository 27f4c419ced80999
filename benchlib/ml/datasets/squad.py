"""SQuAD 1.1 (Rajpurkar et al., 2016), or any file in its format."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from benchlib.core.contracts import Invalid
from benchlib.core.settings import Settings, load_json
from benchlib.ml.contracts.loading import Items
from benchlib.ml.datasets._published import Published, first_with, published_options
from benchlib.store.inputs import locate

_SITE = "https://rajpurkar.github.io/SQuAD-explorer/dataset"
_SHA256 = {
    "train": "3527663986b8295af4f7fcdff1ba1ff3f72d07d61a20f487cb238a6ef92fd955",
    "dev": "95aa6a52d5d6a735563366753ca50492a658031da74f301ac5238b03966972c9",
}

Question = dict[str, Any]


class Squad(Published):
    summary = "SQuAD 1.1's questions, each answered by a span of its paragraph."
    options: ClassVar = published_options("squad", *_SHA256)
    expected = "{split}-v1.1.json"
    modality = "questions"

    def archives(self, options: Settings) -> dict[str, str]:
        return {f"{_SITE}/{self.expected.format(**options)}": _SHA256[options["split"]]}

    def find(self, root: Path, options: Settings) -> Sequence[Path]:
        return [root] if root.is_file() else first_with([root], [self.expected.format(**options)])

    def splits(self, options: Settings, folder: Path) -> tuple[Settings, Settings] | None:
        return None if locate(options["path"], folder).is_file() else super().splits(options, folder)

    def generated(self, options: Settings) -> Items:
        facts = (f"In the {options['split']} hall, the key to room {room} hangs by the " for room in range(128))
        asked = {"question": "Where is the key?", "answers": ["window"]}
        return [asked | {"id": fact, "context": f"{fact}window.", "start": len(fact)} for fact in facts]

    def open(self, options: Settings, folder: Path) -> Items:
        (file,) = self.parts(options, folder)
        try:
            return list(_questions(load_json(file.read_bytes()), file))
        except json.JSONDecodeError as error:
            raise Invalid(f"{file}:{error.lineno}: not JSON: {error.msg}; mend it, or fetch it again") from None
        except KeyError as error:
            raise Invalid(f"{file} lacks {error}, so it is not SQuAD; name a file like dev-v1.1.json") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise Invalid(f"{file} is not in SQuAD's format: {error}; name a file like dev-v1.1.json") from None


def _questions(content: Any, file: Path) -> Iterator[Question]:
    for paragraph in (paragraph for article in content["data"] for paragraph in article["paragraphs"]):
        for entry in paragraph["qas"]:
            if not entry["answers"]:
                raise Invalid(f"{file}: question {entry['id']} has no answer, as in SQuAD 2.0; use version 1.1")
            try:
                answers = [str(answer["text"]) for answer in entry["answers"]]
                context, start = paragraph["context"], int(entry["answers"][0]["answer_start"])
                is_there, question = context.startswith(answers[0], start), entry["question"].strip()
            except (AttributeError, OverflowError, TypeError, ValueError):
                raise Invalid(f"{file}: question {entry['id']} lacks a text or a whole answer_start; add it") from None
            if start < 0 or not is_there:
                raise Invalid(f"{file}: the answer to {entry['id']} is not at its answer_start; correct that")
            yield {"id": str(entry["id"]), "question": question, "context": context, "answers": answers, "start": start}


COMPONENT = Squad()
