"""Which samples a `filter` asks for."""

import difflib
from collections.abc import Mapping, Sequence

from benchlib.core.contracts import Failure, Unsupported
from benchlib.ml import modalities
from benchlib.ml.contracts.converted import Converted


def chosen_labels(wanted: Sequence[str], names: Mapping[int, str]) -> set[int]:
    """A class goes by its name, then by that in any letter case, then by its number."""
    known = {str(label): label for label in names}
    known |= {name.lower(): label for label, name in names.items()} | {name: label for label, name in names.items()}
    for word in wanted:
        if word not in known and word.lower() not in known:
            close = difflib.get_close_matches(word.lower(), names.values(), n=1)
            some = ", ".join(list(names.values())[:12]) + (", …" if len(names) > 12 else "")
            fix = f"did you mean {close[0]}?" if close else f"choose from {some}"
            raise Failure(f"the dataset has no class `{word}`; {fix}")
    return {known[word if word in known else word.lower()] for word in wanted}


def wanted_ids(data: Converted, wanted: Sequence[str] | None) -> Sequence[int]:
    """A sample with several classes is wanted if any of them is."""
    if not wanted:
        return range(data.samples)
    if not data.is_encoded:
        raise Unsupported("`filter` needs labels that benchlib knows; use `imagefolder`, or items of (bytes, label)")
    labels = data.labels()
    names = {int(label): name for label, name in data.class_names.items()}
    chosen = chosen_labels(wanted, names or {label: str(label) for label in labels if isinstance(label, int)})
    shown = map(modalities.find(data.modality).labels(data).classes, labels)
    ids = [sample_id for sample_id, classes in enumerate(shown) if not chosen.isdisjoint(classes)]
    if not ids:
        raise Failure(f"none of the {len(labels)} samples is of class {', '.join(wanted)}; change `filter` or `limit`")
    return ids
