"""Finding the steps of a script that knows nothing of benchlib.

A step ends when the optimizer that came first has updated its weights. Without an optimizer, it ends at the first
backward pass that finds the weights changed.
"""

import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.core.scripts import Site
from benchlib.kinds.script.loaders import Loaders
from benchlib.kinds.script.subject import ONE_PROCESS, calling_site, stack, wrap

EVALUATION, CHECKPOINT = "evaluation", "checkpoint"
# After so many updates by others, the first optimizer was that of an earlier phase.
_MOST_WITHOUT_LEAD = 50
# Without an optimizer, so many steps show how many backward passes one has. Looking at weights would slow the others.
_STEPS_TO_LEARN = 2


class Stop(BaseException):
    """Ends the script, past its `except Exception`."""


class Steps:
    """It calls `on_step` at the end of each, with what interrupted it or with ""."""

    def __init__(self, torch: Any, on_step: Callable[[str], None]) -> None:
        self._torch, self._on_step = torch, on_step
        self.count = self.passes = 0
        self.loaders = Loaders(torch, lambda: self.passes, lambda: self._interruptions.add(EVALUATION))
        # All by their ids, in the order in which they first took part.
        self.optimizers: dict[int, Any] = {}
        self.models: dict[int, Any] = {}
        self.weights: dict[int, Any] = {}
        self.sites: dict[int, Site] = {}
        # The functions that are running during a backward pass, which make up the training loop.
        self.loop: set[CodeType] = set()
        self.losses: list[Any] = []
        self.on_model: list[Callable[[Any, Any], None]] = []
        self.on_losses: Callable[[list[Any]], None] = lambda _: None
        self.on_weight: Callable[[Any], None] = lambda _: None
        self.keeps_watching_models = False
        self.refusal: Exception | None = None
        self._interruptions, self._last_interruptions, self._routine = set[str](), set[str](), set[str]()
        self._owner = os.getpid(), threading.get_ident()
        self._lead, self._without_lead, self._updating, self._is_in_backward = 0, 0, 0, False
        self._sums: list[float] = []
        self._period = self._last_end = 0
        self._install()

    def _install(self) -> None:
        torch, eager = self._torch, self._torch.compiler.disable
        hooks = importlib.import_module("torch.optim.optimizer")
        hooks.register_optimizer_step_pre_hook(eager(self._before_update))
        hooks.register_optimizer_step_post_hook(eager(self._after_update))
        wrap(torch.optim.Optimizer, "__init__", self._make)
        for name in ("backward", "grad"):
            wrap(torch.autograd, name, eager(self._backward))
        wrap(torch, "save", self._save)
        wrap(torch.nn.Module, "train", self._set_mode)
        wrap(torch.multiprocessing, "spawn", self._refuse_ranks)
        wrap(torch.multiprocessing, "start_processes", self._refuse_ranks)
        if torch.distributed.is_available():
            wrap(torch.distributed, "init_process_group", self._join_ranks)
        self._plain_methods = {name: getattr(torch.nn.Module, name) for name in ("__init__", "__call__")}
        wrap(torch.nn.Module, "__init__", self._make)
        wrap(torch.nn.Module, "__call__", self._forward)
        self._watching_methods = {name: getattr(torch.nn.Module, name) for name in self._plain_methods}

    @property
    def _is_own(self) -> bool:
        return (os.getpid(), threading.get_ident()) == self._owner

    def checksums(self) -> list[float]:
        return [float(weight.detach().abs().sum(dtype=self._torch.float64)) for weight in self.weights.values()]

    def _end_step(self) -> None:
        # What happens in step after step is a part of the step.
        self._routine |= self._interruptions & self._last_interruptions if self.count > 1 else set()
        interruption = max(self._interruptions - self._routine, default="")
        self._last_interruptions, self._interruptions = self._interruptions, set()
        self.loaders.end_step(is_plain=bool(self.count) and not interruption)
        self.count += 1
        if self.count == _STEPS_TO_LEARN:
            self.loaders.let_run_ahead()
            self._watch_models(self.keeps_watching_models)
        self._on_step(interruption)

    def _watch_models(self, is_on: bool) -> None:
        for name, method in (self._watching_methods if is_on else self._plain_methods).items():
            setattr(self._torch.nn.Module, name, method)

    def _make(self, make: Any, made: Any, /, *arguments: Any, **keywords: Any) -> None:
        if not self._torch.compiler.is_compiling():
            self.sites[id(made)] = calling_site(made)
        make(made, *arguments, **keywords)

    def _forward(self, call: Any, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Sees only the outermost modules, so that neither their layers nor the compiler meet a wrapper."""
        if self._torch.compiler.is_compiling() or not self._is_own:
            return call(module, *arguments, **keywords)
        is_trained = any(weight.requires_grad for weight in module.parameters())
        if not is_trained or self._torch.is_inference_mode_enabled():
            return call(module, *arguments, **keywords)
        self._watch_models(False)
        try:
            self.sites.setdefault(id(module), calling_site())
            for listener in self.on_model:
                listener(module, (arguments, keywords))
            outputs = call(module, *arguments, **keywords)
        finally:
            self._watch_models(True)
        if self._torch.is_grad_enabled():
            self.models[id(module)] = module
            self._add_weights(module.parameters())
        return outputs

    def _add_weights(self, weights: Iterable[Any]) -> None:
        for weight in weights:
            if weight.requires_grad and id(weight) not in self.weights and not self._torch.nn.parameter.is_lazy(weight):
                self.weights[id(weight)] = weight
                self.on_weight(weight)

    def _before_update(self, optimizer: Any, *_: object) -> None:
        if self._is_own:
            self._updating += 1
            if id(optimizer) not in self.optimizers:
                self.optimizers[id(optimizer)] = optimizer
                self._add_weights(weight for group in optimizer.param_groups for weight in group["params"])

    def _after_update(self, optimizer: Any, *_: object) -> None:
        if not self._is_own:
            return
        self._updating -= 1
        if self._updating:  # one optimizer may wrap another
            return
        self._without_lead += 1
        if self._lead in (0, id(optimizer)) or self._without_lead > _MOST_WITHOUT_LEAD:
            self._lead, self._without_lead = id(optimizer), 0
            self._end_step()

    def _backward(self, backward: Any, *arguments: Any, **keywords: Any) -> Any:
        given = arguments[0] if arguments else keywords.get("tensors", keywords.get("outputs"))
        losses: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        # The compiler and torch.func differentiate stand-ins, and checkpointing nests one pass in another.
        is_real = all(type(loss) is self._torch.Tensor for loss in losses)
        if not (is_real and self._is_own) or self._is_in_backward or self._torch._C._are_functorch_transforms_active():
            return backward(*arguments, **keywords)
        if not self.optimizers:
            self._look_for_update(losses)
        if self.count < _STEPS_TO_LEARN:
            self.loop |= {frame.f_code for frame in stack(sys._getframe())}
        self.passes, self.losses = self.passes + 1, [loss.detach() for loss in losses if loss.numel() == 1]
        self.on_losses(self.losses)
        self._is_in_backward = True
        try:
            return backward(*arguments, **keywords)
        finally:
            self._is_in_backward = False

    def _look_for_update(self, losses: list[Any]) -> None:
        if self.count < _STEPS_TO_LEARN:
            if not self.weights:
                self._add_weights(_leaves(losses))
            before, self._sums = self._sums, self.checksums()
            if not before or repr(before) == repr(self._sums[: len(before)]):  # a NaN is no change
                return
            self._period = self.passes - self._last_end
        elif self.passes - self._last_end < self._period:
            return
        self._last_end = self.passes
        self._end_step()

    def _save(self, save: Any, *arguments: Any, **keywords: Any) -> Any:
        self._interruptions.add(CHECKPOINT)
        return save(*arguments, **keywords)

    def _set_mode(self, set_mode: Any, module: Any, mode: bool = True) -> Any:
        if not mode and id(module) in self.models:
            self._interruptions.add(EVALUATION)
        return set_mode(module, mode)

    def _join_ranks(self, join: Any, *arguments: Any, **keywords: Any) -> Any:
        size = keywords.get("world_size", arguments[3] if len(arguments) > 3 else -1)
        if (size if size > 0 else int(os.environ.get("WORLD_SIZE", "1"))) > 1:
            self._refuse_ranks()
        return join(*arguments, **keywords)

    def _refuse_ranks(self, *_: object, **__: object) -> None:
        self.refusal = Unsupported(f"the script starts ranks of its own, and {ONE_PROCESS}; give it one device")
        raise Stop


def _leaves(losses: list[Any]) -> list[Any]:
    """The tensors that get gradients."""
    pending, seen, leaves = [loss.grad_fn for loss in losses], set(), []
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            leaves += [node.variable] if hasattr(node, "variable") else []
            pending += [earlier for earlier, _ in node.next_functions]
    return leaves
