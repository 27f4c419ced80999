"""The group that a trial's ranks form, however they were started."""

import os
from pathlib import Path
from typing import Any

from benchlib import devices
from benchlib.core.contracts import Unsupported
from benchlib.core.devices import first_gpu

_RANK_VARIABLES, _SIZE_VARIABLES = ("RANK", "LOCAL_RANK"), ("WORLD_SIZE", "LOCAL_WORLD_SIZE")


class Group:
    """A rank's view of them all. With one rank it needs no torch."""

    def __init__(self, rank: int, size: int, folder: Path) -> None:
        self.rank, self.size = rank, size
        # Shared by the ranks.
        self.folder = folder
        self.device = "cpu"
        self._folders, self._even_alone = 0, False

    def new_folder(self) -> Path:
        """An empty folder, the same on every rank that has asked as often."""
        self._folders += 1
        (folder := self.folder / f"shared-{self._folders}").mkdir(exist_ok=True)
        return folder

    def join(self, target: str, even_alone: bool = False) -> None:
        """Take this rank's device, and meet the others."""
        device = devices.of(target)
        device.load()
        if target != "cpu":
            self.device = self._claim_gpu(device.name, first_gpu(target))
        self._even_alone = even_alone
        if self.size > 1 or even_alone:
            import torch.distributed as dist

            # One machine: nothing needs to listen on an address that others can reach.
            for each in devices.known().values():
                os.environ.setdefault(f"{each.collectives.upper()}_SOCKET_IFNAME", "lo")
            os.environ |= dict.fromkeys(_RANK_VARIABLES, str(self.rank))
            os.environ |= dict.fromkeys(_SIZE_VARIABLES, str(self.size))
            # Python objects always travel over gloo.
            backend = "gloo" if target == "cpu" else f"cpu:gloo,{device.name}:{device.collectives}"
            meeting = self.new_folder() / "rendezvous"
            dist.init_process_group(backend, f"file://{meeting}", rank=self.rank, world_size=self.size)

    def _claim_gpu(self, name: str, first: int) -> str:
        import torch

        if first + self.size > (found := getattr(torch, name).device_count()):
            raise Unsupported(f"this needs {self.size} GPUs from {name}:{first} on, and torch sees {found}")
        getattr(torch, name).set_device(first + self.rank)
        torch.zeros(1, device=name).item()  # the first use of a card takes up to seconds, which no clock should see
        return f"{name}:{first + self.rank}"

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, once all have come this far."""
        values = [value] * self.size
        if self.size > 1:
            import torch.distributed as dist

            dist.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        self.gather(None)

    def leave(self) -> None:
        """Carry on alone. Libraries find their peers through torch and the environment."""
        if self.size > 1:
            import torch.distributed as dist

            self.wait()
            dist.destroy_process_group()
            for name in (*_RANK_VARIABLES, *_SIZE_VARIABLES):
                del os.environ[name]
            self.size = 1
            if self.rank == 0:
                self.join("cpu", self._even_alone)
