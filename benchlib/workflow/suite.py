"""What the Snakefile knows: the rules ask a Suite for their inputs, and hold no logic themselves."""

import os
import shlex
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from snakemake_interface_executor_plugins.settings import DeploymentMethod

from benchlib.core.contracts import Refusal
from benchlib.store.files import complaint
from benchlib.store.paths import Store
from benchlib.store.secrets import shown_error
from benchlib.store.typed import read_typed
from benchlib.workflow import cluster, lifetime
from benchlib.workflow.graph import NAMES, Graph, Resources, RoundJob


class Suite:
    store = Store()
    # `exec` makes the job Snakemake's own child, so that it notices when Snakemake is killed.
    job = f"exec {shlex.quote(sys.executable)} -P -m benchlib.workflow.jobs"

    def __init__(self, workflow: Any, config: dict[str, Any], checkpoints: Any) -> None:
        self._checkpoints = checkpoints
        self.cores = workflow.resource_settings.cores or os.cpu_count()
        self._uses_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        try:
            executor = cluster.remote_executor(workflow)
            self._graph = self._open(workflow, config)
        except (Refusal, OSError) as refusal:
            print(
                complaint(refusal) if isinstance(refusal, OSError) else shown_error(refusal),
                file=sys.stderr,
                flush=True,
            )
            os._exit(2)  # Snakemake would wrap any exception in a traceback
        lifetime.become_starter()
        if executor and not workflow.output_settings.dryrun:
            cluster.attend(executor, self.store)
        self._rounds = dict(self._graph.rounds)
        self.round_resources = self._resources(lambda wildcards: self._round(wildcards).asks)
        self.conversion_resources = self._resources(lambda _: self._graph.conversions_ask)
        self.specs = list(self._graph.tables)
        self.report_digest = self._graph.report

    def _open(self, workflow: Any, config: dict[str, Any]) -> Graph:
        if workflow.is_main_process and lifetime.STAGED not in os.environ:
            from benchlib.workflow.direct import plan_directly  # the planner is slow to import

            return plan_directly(workflow, config, self.store)
        if workflow.is_main_process:
            lifetime.end_with_starter(signal.SIGKILL)
            lifetime.await_release()
        elif lifetime.is_superseded(self.store):
            raise Refusal("a later run has taken over this folder, so this job does nothing")
        # A cluster node parses the Snakefile again, and must see the plan that its job came from.
        return read_typed(self.store.graph, Graph)

    @staticmethod
    def _resources(asked_by: Callable[[Any], Resources]) -> dict[str, Callable[[Any], Any]]:
        def amount(name: str, wildcards: Any) -> int | str | None:
            return asked_by(wildcards).get(name)

        return {name: partial(amount, name) for name in NAMES}

    @staticmethod
    def finish() -> None:
        """The scheduler's timer for its limit on submissions would keep Snakemake a second after its last job."""
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()

    def environment(self, wildcards: Any) -> str | None:
        """Under `--sdm conda`, jobs stay in the conda environment that benchlib is installed in."""
        return sys.prefix if self._uses_conda and Path(sys.prefix, "conda-meta").is_dir() else None

    def _round(self, wildcards: Any) -> RoundJob:
        if wildcards.round not in self._rounds:  # a later stage has planned it
            for graph in Path().glob(str(self.store.stage_graph("*"))):
                self._rounds |= read_typed(graph, Graph).rounds
        return self._rounds[wildcards.round]

    def _stage(self, number: int) -> Graph:
        """Until its checkpoint has run, this raises, and Snakemake asks again afterwards."""
        return read_typed(Path(self._checkpoints.advance.get(stage=number).output[0]), Graph) if number else self._graph

    def before_stage(self, wildcards: Any) -> list[Path]:
        graph = self._stage(int(wildcards.stage) - 1)
        done = [self.store.done("convert", name) for name in graph.conversions]
        return done + [self.store.done("round", name) for name in graph.rounds]

    def conversions(self, wildcards: Any) -> list[Path]:
        return [self.store.done("convert", name) for name in self._round(wildcards).after]

    def round_priority(self, wildcards: Any) -> int:
        return len(self._graph.rounds) - self._round(wildcards).place

    @property
    def conversion_priority(self) -> int:
        return len(self._graph.rounds) + 1

    def rounds(self, wildcards: Any) -> list[Path]:
        stage = 0
        while (table := self._stage(stage).tables[wildcards.spec]).is_waiting:
            stage += 1
        return [self.store.done("round", name) for name in table.after]

    def table_digest(self, wildcards: Any) -> str:
        return self._graph.tables[wildcards.spec].digest
