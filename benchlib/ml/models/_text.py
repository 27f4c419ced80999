"""An encoder, classifier or reranker of transformers, with the steps that its repository's `modules.json` lists."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor, nn

from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.settings import Settings, load_json
from benchlib.ml.models._language import fetched, reserved_positions

_OWN = "name a model of your own, as file.py:name"
_OTHER_HEADS = ("ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice")


def _at(states: Tensor, places: Tensor) -> Tensor:
    return states.gather(1, places[:, None].expand(-1, -1, states.shape[2]))[:, 0]


def _sum(states: Tensor, weights: Tensor) -> Tensor:
    return (states.float() * weights).sum(1)


# In the order in which several are joined, each with its flag in older repositories. The mask is (texts, tokens, 1).
_POOLINGS: dict[str, tuple[str, Callable[[Tensor, Tensor], Tensor]]] = {
    "cls": ("cls_token", lambda states, mask: _at(states, mask.argmax(1))),
    "max": ("max_tokens", lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1)),
    "mean": ("mean_tokens", lambda states, mask: _sum(states, mask) / mask.sum(1)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda states, mask: _sum(states, mask) / mask.sum(1).sqrt()),
    "weightedmean": (
        "weightedmean_tokens",
        lambda states, mask: _sum(states, places := mask.cumsum(1) * mask) / places.sum(1),
    ),
    "lasttoken": ("lasttoken", lambda states, mask: _at(states, (mask.cumsum(1) * mask).argmax(1))),
}


class Encoder(nn.Module):
    """From tokens to one vector for each text."""

    def __init__(self, model: Any, pooling: list[str], steps: list[nn.Module], assumed_pooling: str = "") -> None:
        """`assumed_pooling` is for a warning, where the repository names none."""
        super().__init__()
        self.model, self.pooling, self.steps = model, pooling, nn.Sequential(*steps)
        self.assumed_pooling = assumed_pooling

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Any:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        states = self.model(input_ids=input_ids, attention_mask=attention_mask, **types).last_hidden_state
        mask = attention_mask[:, :, None].float()
        return self.steps(torch.cat([_POOLINGS[mode][1](states, mask).to(states.dtype) for mode in self.pooling], 1))


class _Normalised(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


class _Repository:
    def __init__(self, options: Settings) -> None:
        self.name, self._revision = os.path.expanduser(options["repository"]), options["revision"]

    def file(self, folder: str, name: str) -> Path | None:
        if os.path.isdir(self.name):
            return path if (path := Path(self.name, folder, name)).is_file() else None
        try:
            return Path(hf_hub_download(self.name, name, subfolder=folder or None, revision=self._revision))
        except EntryNotFoundError:
            return None

    def read(self, folder: str, name: str, is_required: bool = False) -> Any:
        file, place = self.file(folder, name), os.path.join(self.name, folder, name)
        if is_required and not file:
            raise Failure(f"there is no {place}, which its modules.json calls for; fetch the whole repository")
        try:
            return load_json(file.read_bytes()) if file else {}
        except ValueError as error:
            raise Failure(f"{place} is not JSON: {error}; correct it") from None


def text_model(options: Settings, with_head: Callable[..., Any]) -> tuple[nn.Module, Any]:
    """With its tokenizer. That has the repository's limit, and its `prompt` and the model's `positions` besides."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    repository = _Repository(options)
    try:
        modules = [(step["type"].rpartition(".")[2], step["path"]) for step in repository.read("", "modules.json")]
    except (KeyError, TypeError, AttributeError):
        raise Failure(f"the modules.json of {repository.name} is no list of types and paths; correct it") from None
    (first, folder), *later = modules or [("Transformer", "")]
    if first != "Transformer":
        raise Unsupported(f"{repository.name} begins with a {first}, and not with a Transformer; {_OWN}")
    config = fetched(transformers.AutoConfig, options, subfolder=folder)
    architecture = (config.architectures or [""])[0]
    if not later and architecture.endswith(_OTHER_HEADS):
        raise Unsupported(f"{repository.name} is a {architecture}, and no encoder, classifier or reranker; {_OWN}")
    if not later and architecture.endswith("ForSequenceClassification"):
        model = body = with_head(transformers.AutoModelForSequenceClassification, subfolder=folder)
    else:
        body = fetched(transformers.AutoModel, options, dtype="float32", subfolder=folder)
        body = body.get_encoder() if hasattr(body, "decoder") else body
        is_causal = architecture.endswith("ForCausalLM") and getattr(config, "is_causal", True)
        usual = "lasttoken" if is_causal else "mean"
        model = _encoder(body, repository, later) if later else Encoder(body, [usual], [], assumed_pooling=usual)
    body.config.use_cache = False
    tokenizer = fetched(transformers.AutoTokenizer, options, subfolder=folder)
    if (positions := getattr(config, "max_position_embeddings", None) or 0) > 0:
        tokenizer.positions = positions - reserved_positions(body)
    if modules:
        _follow_repository(tokenizer, repository, folder, later)
    return model, tokenizer


def _encoder(body: Any, repository: _Repository, modules: list[tuple[str, str]]) -> Encoder:
    (first, folder), *later = modules
    for name in [first] * (first != "Pooling") + [name for name, _ in later if name not in ("Dense", "Normalize")]:
        raise Unsupported(f"{repository.name} has a {name} where benchlib knows Pooling, Dense and Normalize; {_OWN}")
    config = repository.read(folder, "config.json", is_required=True)
    flagged = [mode for mode, (flag, _) in _POOLINGS.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if unknown := [mode for mode in modes if mode not in _POOLINGS]:
        raise Unsupported(f"{repository.name} pools by `{unknown[0]}`, which benchlib does not know; {_OWN}")
    steps = [_dense(repository, path) if name == "Dense" else _Normalised() for name, path in later]
    return Encoder(body, modes, steps)


def _dense(repository: _Repository, folder: str) -> nn.Module:
    config = repository.read(folder, "config.json", is_required=True)
    package, _, name = config.get("activation_function", "torch.nn.Tanh").rpartition(".")
    if config.get("use_residual") or not (package.startswith("torch.nn") and hasattr(nn, name)):
        raise Unsupported(f"the Dense step of {repository.name} is more than a layer and torch's activation; {_OWN}")
    if file := repository.file(folder, "model.safetensors"):
        weights = load_file(file)
    elif file := repository.file(folder, "pytorch_model.bin"):
        weights = torch.load(file, "cpu", weights_only=True)
    else:
        raise Failure(f"{repository.name} has no weights in {folder}; fetch the whole repository")
    layer = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    nn.ModuleDict({"linear": layer}).load_state_dict(weights)
    return nn.Sequential(layer, getattr(nn, name)())


def _follow_repository(tokenizer: Any, repository: _Repository, folder: str, later: list[tuple[str, str]]) -> None:
    reading = repository.read(folder, "sentence_bert_config.json")
    tokenizer.model_max_length = reading.get("max_seq_length") or tokenizer.model_max_length
    tokenizer.lowers_text = bool(reading.get("do_lower_case"))
    general = repository.read("", "config_sentence_transformers.json")
    tokenizer.prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name"), "")
    if tokenizer.prompt and later and not repository.read(later[0][1], "config.json").get("include_prompt", True):
        raise Unsupported(f"{repository.name} leaves its prompt out of its pooling; {_OWN}")
