"""benchlib explain, and the same after any run that asks for it or whose gate has tripped."""

import sys
from argparse import Namespace
from contextlib import ExitStack

from benchlib.core.text import printable
from benchlib.plan.model import Plan
from benchlib.store.manifests import read_manifest
from benchlib.store.paths import Store
from benchlib.store.typed import write_order
from benchlib.workflow.jobs import Forked


def explain(arguments: Namespace, plan: Plan, store: Store) -> None:
    """The caller holds the lock. Whatever happens here, the verdict and the exit status stand."""
    is_asked, seconds = arguments.explain, arguments.explain_seconds
    specs = [part.spec for name, part in plan.by_spec.items() if is_asked or read_manifest(store, name).gate]
    if not specs or (seconds == 0 and not is_asked):
        return
    from benchlib.workflow import explaining

    orders = [order for spec in specs if (order := explaining.explain_order(spec, plan.agenda, store, is_asked))]
    if not orders:
        return
    seconds = seconds or explaining.USUAL_SECONDS
    limit = None if is_asked else max(explaining.GATE_SECONDS, seconds)
    write_order(store.order("explain", "all"), explaining.ExplainJob(orders, seconds, limit))
    if not arguments.quiet and any(case.tasks for order in orders for case in order.cases):
        why = f"The gate has tripped. Profiling for up to {limit:g} s, to say why." if limit else "Profiling."
        print(why, file=sys.stderr, flush=True)
    with (log := store.job_log("explain", "all")).open("w", buffering=1) as stream, ExitStack() as running:
        job = Forked("explain", store, stream)
        running.callback(job.wait)
        running.callback(job.terminate)
        job.wait()
    if job.returncode:
        print(printable(f"Profiling failed; its log is {log}"), file=sys.stderr)
