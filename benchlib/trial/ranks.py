"""Running a trial as one or more ranks, as torchrun would, under a parent that only watches."""

import atexit
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from benchlib.core.contracts import Unsupported
from benchlib.core.devices import first_gpu
from benchlib.core.tasks import Outcome
from benchlib.devices.cpu.usage import adopt_orphans
from benchlib.store.files import read_cache, write_json
from benchlib.trial.attempt import EXITED_EARLY, attempt, ending

_SECONDS_TO_TIDY_UP = 5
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
        """Take this rank's device, and meet the others: over NCCL on GPUs, else over gloo."""
        if target != "cpu":
            self.device = self._claim_gpu(first_gpu(target))
        self._even_alone = even_alone
        if self.size > 1 or even_alone:
            import torch.distributed as dist

            # One machine: nothing needs to listen on an address that others can reach.
            for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(name, "lo")
            os.environ |= dict.fromkeys(_RANK_VARIABLES, str(self.rank))
            os.environ |= dict.fromkeys(_SIZE_VARIABLES, str(self.size))
            # Python objects always travel over gloo.
            backend, meeting = "gloo" if target == "cpu" else "cpu:gloo,cuda:nccl", self.new_folder() / "rendezvous"
            dist.init_process_group(backend, f"file://{meeting}", rank=self.rank, world_size=self.size)

    def _claim_gpu(self, first: int) -> str:
        import torch

        if first + self.size > (found := torch.cuda.device_count()):
            raise Unsupported(f"this needs {self.size} GPUs from cuda:{first} on, and torch sees {found}")
        torch.cuda.set_device(first + self.rank)
        torch.zeros(1, device="cuda").item()  # the first use of a card takes up to seconds, which no clock should see
        return f"cuda:{first + self.rank}"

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


def run_ranks(size: int, work: Callable[[Group], Outcome], meanwhile: Callable[[], None]) -> Outcome:
    """Rank 0's outcome, or that of the first to fail. The caller must have no other thread, not even of torch's."""
    folder = Path(tempfile.mkdtemp())
    running = {}
    for rank in range(size):
        if not (pid := os.fork()):
            _be_rank(Group(rank, size, folder), work)
        running[pid] = rank
    meanwhile()
    outcomes = {}
    while running:
        pid, status = os.wait()
        rank, code = running.pop(pid), os.waitstatus_to_exitcode(status)
        written = read_cache(folder / f"{rank}.json")
        outcomes[rank] = Outcome(**written) if written else Outcome("error", ending(code) if code else EXITED_EARLY)
        if outcomes[rank].status != "ok":
            # Its peers fail too once it has gone, and one may end first; the first outcome written is the cause.
            first = min(folder.glob("[0-9]*.json"), key=lambda file: file.stat().st_mtime_ns, default=None)
            cause = Outcome(**read_cache(first)) if written and first else outcomes[rank]
            return cause if cause.status != "ok" else outcomes[rank]
    return outcomes[0]


def _be_rank(group: Group, work: Callable[[Group], Outcome]) -> NoReturn:
    code = 1
    try:
        adopt_orphans()  # so that their CPU time still counts
        write_json(group.folder / f"{group.rank}.json", asdict(attempt(lambda: work(group))))
        # Libraries free their shared memory at exit. One that hangs there must not hold the trial open.
        signal.alarm(_SECONDS_TO_TIDY_UP)
        atexit._run_exitfuncs()
        code = 0
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else int(bool(request.code))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
