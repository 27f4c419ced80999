"""The config of a transformers model, as a spec gives it. Planning reads it too."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Failure
from benchlib.core.settings import load_json, revived
from benchlib.store.inputs import locate

# benchlib decides these, whatever the config says.
_OVERRULED = {
    **dict.fromkeys(("attn_implementation", "_attn_implementation"), "write `attention` beside `model`"),
    **dict.fromkeys(("dtype", "torch_dtype"), "write `precision` beside `model`"),
    "gradient_checkpointing": "write `activation_checkpointing` beside `model`",
}


def overruled(config: Any) -> Iterator[str]:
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
