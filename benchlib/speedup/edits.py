"""The edits that make a change in the script itself, each at its line."""

import linecache
import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from benchlib.core.scripts import COLLECTOR_THRESHOLD, TRIM_BYTES, Changes, Site, Survey

_LOADER_KEYWORDS = {
    "workers": "num_workers",
    "prefetch": "prefetch_factor",
    "persistent_workers": "persistent_workers",
    "pin_memory": "pin_memory",
}
_MODEL_CALLS = {"channels_last": ".to(memory_format=torch.channels_last)", "compile": ".compile()"}
_STATEMENTS = {
    "cudnn_benchmark": "torch.backends.cudnn.benchmark = True",
    "tf32": 'torch.set_float32_matmul_precision("high")',
}
_TRAINERS = "transformers"


class Edit(NamedTuple):
    # None for an edit to the command.
    site: Site | None
    action: str


def edits_of(changes: Changes, survey: Survey) -> list[Edit]:
    edits = (edit for name, number in changes.items() for edit in _edits(name, number, survey))
    # What was unpickled, or made in a library's thread, has no line of its own.
    placed = (
        edit._replace(site=Site(survey.script, 1)) if edit.site and not edit.site.file else edit for edit in edits
    )
    return list(dict.fromkeys(placed))


def _edits(name: str, number: int, survey: Survey) -> Iterator[Edit]:
    if name in _LOADER_KEYWORDS:
        setting = f"{_LOADER_KEYWORDS[name]}={number if name in ('workers', 'prefetch') else True}"
        setting += ", and neither persistent_workers nor prefetch_factor," * (name == "workers" and not number)
        yield from (_argument(each.site, "DataLoader", setting, f"dataloader_{setting}") for each in survey.loaders)
    elif name in ("fused", "foreach"):
        for optimizer in (each for each in survey.optimizers if name in each.lacks):
            setting = f"{name}=True" + ", and no foreach," * (
                name == "fused" and "foreach" in source_of(optimizer.site)
            )
            is_named = (optimizer.name, name) == ("AdamW", "fused")
            yield _argument(optimizer.site, optimizer.name, setting, 'optim="adamw_torch_fused"' * is_named)
    elif name in _MODEL_CALLS:
        models = (model for model in survey.models if name == "compile" or model.has_plain_filters)
        yield from (Edit(each.site, f"call {_MODEL_CALLS[name]} on the {each.name} made here") for each in models)
    elif name == "bfloat16":
        action = f'under torch.autocast("{survey.device}", torch.bfloat16)'
        yield from (Edit(each.site, f"call the {each.name} made here {action}") for each in survey.models)
    elif name in _STATEMENTS:
        yield Edit(survey.models[0].site, f"add `{_STATEMENTS[name]}` before the training, and after any other setting")
    elif name == "threads" and survey.threads_site:
        yield Edit(survey.threads_site, f"make this torch.set_num_threads({number})")
    elif name == "threads":
        yield Edit(_import_of_torch(survey), f"add `torch.set_num_threads({number})` after the imports")
    elif name == "collector":
        yield Edit(
            _import_of_torch(survey), f"add `import gc; gc.set_threshold({COLLECTOR_THRESHOLD})` after the imports"
        )
    else:
        variables = f"MALLOC_TRIM_THRESHOLD_={TRIM_BYTES} MALLOC_MMAP_MAX_=0"
        yield Edit(None, f"put `{variables}` before it; the process then keeps the memory that it frees")


def _argument(site: Site, made: str, setting: str, for_trainer: str) -> Edit:
    if site.through == _TRAINERS and for_trainer:
        return Edit(_find(site, r"TrainingArguments\("), f"pass {for_trainer} to TrainingArguments")
    if site.through:
        return Edit(site, f"have {site.through} pass {setting} to the {made} that it makes here")
    return Edit(site, f"pass {setting} to this {made}")


def _import_of_torch(survey: Survey) -> Site:
    return _find(Site(survey.script, 1), r"^\s*(import|from) torch\b")


def _find(near: Site, pattern: str) -> Site:
    """The first such line in its file, or else the site itself."""
    for number, line in zip(count(1), linecache.getlines(near.file)):
        if re.search(pattern, line):
            return Site(near.file, number)
    return near


def source_of(site: Site) -> str:
    return linecache.getline(site.file, site.line).strip()
