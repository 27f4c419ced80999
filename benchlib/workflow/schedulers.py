"""What PBS, LSF, Grid Engine and Slurm are told about a job, and what their answers mean."""

import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from benchlib.core.contracts import Refusal

_PATIENCE_SECONDS = 120


@dataclass
class Request:
    name: str
    log: str
    minutes: int
    memory_mb: int
    whole_node: bool
    cores: int | None = None
    nodes: int = 1
    # On each node.
    gpus: int = 0
    gpu_type: str | None = None
    partition: str | None = None
    constraint: str | None = None
    parallel_environment: str = "smp"

    @property
    def clock_time(self) -> str:
        return f"{self.minutes // 60:02}:{self.minutes % 60:02}:00"


def ask(*command: str, given: str = "") -> tuple[bool, str]:
    """Whether it succeeded, and all that it printed."""
    try:
        done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=_PATIENCE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, f"{done.stdout}\n{done.stderr}".strip()


def _option(name: str, value: object, form: str = "{}") -> list[str]:
    return [name, form.format(value)] if value else []


class Scheduler(ABC):
    # A command that only it has, since other schedulers imitate `qsub` and `bsub`.
    sign: ClassVar[str]
    cancel: ClassVar[str]
    # Takes the job's id.
    status: ClassVar[tuple[str, ...]]
    # Patterns for the id in the answer to a submission, and for the statuses of a job that has ended or cannot start.
    # An answer that matches neither may be that of a scheduler which is down, so the job then counts as running.
    job_id: ClassVar[str]
    ended: ClassVar[str]
    stuck: ClassVar[str | None] = None
    # Whether other users cannot see the environment that it takes to a job. If they might, it is given none.
    hides_environment: ClassVar[bool] = False

    @abstractmethod
    def submit(self, request: Request) -> list[str]:
        """The command, which reads the job's script from its input."""


def _refuse_type_of_gpu(request: Request) -> None:
    if request.gpu_type:
        raise Refusal("this scheduler has no types of GPU; write `gpu: any`, and choose the nodes with a `constraint`")


class Pbs(Scheduler):
    """PBS Professional and OpenPBS."""

    sign, cancel, status = "qmgr", "qdel", ("qstat", "-f")
    job_id, ended = r"^(\d+(?:\.\S+)?)$", r"Unknown Job Id|Job has finished|job_state = [FC]"
    stuck = r"comment = (Can Never Run.*(?:\n\t.*)*)"

    def submit(self, request: Request) -> list[str]:
        _refuse_type_of_gpu(request)
        chunk = ["1", request.cores and f"ncpus={request.cores}", f"mem={request.memory_mb}mb"]
        chunk += [request.gpus and f"ngpus={request.gpus}", request.constraint]
        return [
            *("qsub", "-r", "n", "-S", "/bin/sh", "-N", request.name, "-j", "oe", "-o", request.log),
            *("-l", "select=" + ":".join(map(str, filter(None, chunk))), "-l", f"walltime={request.clock_time}"),
            *_option("-l", request.whole_node, "place=exclhost"),
            *_option("-q", request.partition),
        ]


class Lsf(Scheduler):
    sign, cancel, status = "bqueues", "bkill", ("bjobs", "-noheader", "-o", "stat")
    job_id, ended = r"^Job <(\d+)> is submitted", r"^(DONE|EXIT|ZOMBI)\b|Job <\d+> is not found"

    def submit(self, request: Request) -> list[str]:
        memory, model = f"{request.memory_mb}MB", f":gmodel={request.gpu_type}" if request.gpu_type else ""
        # A cluster may reserve memory for each slot, so the job takes only nodes that have it, and reserves none.
        wanted = f"maxmem>={memory}" + (f" && ({request.constraint})" if request.constraint else "")
        return [
            *("bsub", "-rn", "-J", request.name, "-o", request.log, "-W", str(request.minutes), "-M", memory),
            *("-R", f"select[{wanted}] span[hosts=1]", "-env", "none", *["-x"] * request.whole_node),
            *_option("-n", request.cores),
            *_option("-gpu", request.gpus and f"num={request.gpus}/host{model}"),
            *_option("-q", request.partition),
        ]


class GridEngine(Scheduler):
    sign, cancel, status = "qconf", "qdel", ("qstat", "-j")
    job_id, ended, stuck = r"^(\d+)$", r"jobs do not exist", r"^(error reason.*)"

    def submit(self, request: Request) -> list[str]:
        _refuse_type_of_gpu(request)
        slots = request.cores or 1
        return [
            *("qsub", "-terse", "-cwd", "-r", "n", "-S", "/bin/sh", "-N", request.name),
            *("-j", "y", "-o", request.log, "-w", "e"),  # the last refuses a job that no queue can hold
            # That check knows no host's free memory, and would refuse every job that asked for `mem_free`.
            *("-l", f"h_rt={request.clock_time}", "-l", f"mem_total={request.memory_mb}M"),
            *(["-pe", request.parallel_environment, str(slots)] if slots > 1 else []),
            *_option("-l", request.whole_node, "exclusive=true"),
            *_option("-l", request.gpus, "gpu={}"),
            *_option("-l", request.constraint),
            *_option("-q", request.partition),
        ]


class Slurm(Scheduler):
    sign, cancel, status = "scontrol", "scancel", ("squeue", "--noheader", "--states=all", "--format=%T %r", "--jobs")
    job_id, hides_environment = r"^(\d+)(?:;\S+)?$", True
    ended = r"^(COMPLETED|CANCELLED|FAILED|TIMEOUT|DEADLINE|PREEMPTED|OUT_OF_MEMORY|\w+_FAIL)\b|Invalid job id"
    # By default Slurm queues such a job, in case the limit should change one day.
    stuck = r"^PENDING (Partition(?:NodeLimit|TimeLimit|Config)|MaxMemPerLimit|(?:QOS|Assoc)Max\w+Per(?:Job|Node)\w*)"

    def submit(self, request: Request) -> list[str]:
        gres = ":".join(filter(None, ["gpu", request.gpu_type, str(request.gpus)]))
        return [
            *("sbatch", "--parsable", "--export=ALL", "--no-requeue", "--job-name", request.name),
            *("--output", request.log, "--time", str(request.minutes), "--mem", str(request.memory_mb)),
            *("--nodes", str(request.nodes), "--ntasks-per-node", "1", *["--exclusive"] * request.whole_node),
            *_option("--cpus-per-task", request.cores),
            *_option("--gres", request.gpus and gres),
            *_option("--constraint", request.constraint),
            *_option("--partition", request.partition),
        ]


SCHEDULERS: dict[str, Scheduler] = {"pbs": Pbs(), "lsf": Lsf(), "sge": GridEngine(), "slurm": Slurm()}


def installed() -> str:
    if name := next((name for name, scheduler in SCHEDULERS.items() if shutil.which(scheduler.sign)), None):
        return name
    raise Refusal("no scheduler's commands are on PATH; start the run on a login node of PBS, LSF, SGE or Slurm")


def why_stuck(scheduler: Scheduler, status: str) -> str | None:
    if not (found := scheduler.stuck and re.search(scheduler.stuck, status, re.MULTILINE)):
        return None
    reason = found[1].replace("\n\t", "")
    return (
        f"the cluster would keep a job waiting for ever, with the reason {reason}; ask for less with the spec's "
        "`nodes` or the target's `cores`, `memory_gb` and `max_minutes`, or give the target another `partition`"
    )
