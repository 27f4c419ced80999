"""What a configuration's first trial makes off the clock, and leaves to its later ones in `task.kept`."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchlib.core.tasks import Task


class Kept:
    def __init__(self, task: Task) -> None:
        self._is_lasting = bool(task.kept)
        self._root = self._folder = Path(task.kept or tempfile.mkdtemp())
        if not task.is_vetted:  # a trial that failed may have left half a file
            shutil.rmtree(self._root, ignore_errors=True)
        self._root.mkdir(exist_ok=True)

    def follow(self, model: Any) -> None:
        """From now on, all belongs to these weights. A user's model may have others in each trial, despite its seed."""
        if not (self._is_lasting and isinstance(model, torch.nn.Module)):
            return
        weights = hashlib.sha256()
        try:
            for tensor in (*model.parameters(), *model.buffers()):
                weights.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        except (RuntimeError, TypeError, ValueError):  # weights that are lazy, sparse or packed count as new ones
            weights.update(os.urandom(16))
        self._folder = self._root / weights.hexdigest()
        for other in set(self._root.glob("*/")) - {self._folder}:
            shutil.rmtree(other)

    def folder(self, name: str) -> Path:
        (folder := self._folder / name).mkdir(parents=True, exist_ok=True)
        return folder

    def value(self, name: str, make: Callable[[], Any]) -> Any:
        if (file := self._folder / name).exists():
            return torch.load(file, weights_only=False)
        value = make()
        if self._is_lasting:
            file.parent.mkdir(exist_ok=True)
            torch.save(value, file)
        return value
