"""benchlib plan"""

import json
from argparse import Namespace
from collections import Counter
from typing import Any

from benchlib.cli.common import count, duration, size, specs_of
from benchlib.components.packages import requirements
from benchlib.core.settings import caption
from benchlib.core.text import printable
from benchlib.ml.conversion.existing import INDEX
from benchlib.plan.model import Entry, Plan
from benchlib.plan.packages import unbuilt
from benchlib.plan.planner import disk_bytes, make_plan
from benchlib.spec.targets import profile_targets
from benchlib.store.paths import Store
from benchlib.store.secrets import Secrets

_MOST_LINES = 40


def main(arguments: Namespace) -> int:
    plan = make_plan(specs_of(arguments), Store(arguments.directory), profile_targets(arguments.profile))
    unwritten = {job.writing.data: job.writing for job in plan.conversions if not job.stored}
    conversions = [
        {"dataset": task.settings["dataset"], "format": task.format, "disk_bytes": disk_bytes(task)}
        for task in unwritten.values()
    ]
    if arguments.json:
        print(json.dumps(_as_json(plan, conversions), indent=2))
        return 0
    for name, spec_plan in plan.by_spec.items():
        entries = spec_plan.planned
        print(f"{printable(name)}:")
        for entry in sorted(entries, key=lambda entry: not entry.pending)[:_MOST_LINES]:
            print(f"  {printable(_line(entry))}")
        if len(entries) > _MOST_LINES:
            print(f"  … and {len(entries) - _MOST_LINES:,} more; --json lists all")
    for (spec, cell), *_ in unbuilt(plan.agenda.specs).values():
        print(printable(Secrets.known(*spec.secrets).masked(f"install {', '.join(requirements(cell.settings))}")))
    for checkout in plan.checkouts[:_MOST_LINES]:
        print(printable(f"check out{' and build' * bool(checkout.build)} {checkout.revision.title}"))
    for job in conversions:
        disk = f"about {size(job['disk_bytes'])}" if job["disk_bytes"] else "size unknown until it is opened"
        name = printable(job["dataset"])
        print(f"index {name} where it lies" if job["format"] == INDEX else f"convert {name} to {job['format']}: {disk}")
    for task in (job.writing for job in plan.conversions if job.writing.remote and job.writing.format != INDEX):
        print(printable(f"upload {task.settings['dataset']} as {task.format} to {task.remote}, unless it is there"))
    print(totals(plan))
    return 0


def totals(plan: Plan) -> str:
    to_run = len(plan.to_run)
    if commit_range := next((spec_plan.spec.commit_range for spec_plan in plan.by_spec.values()), None):
        first = f"{count(len(plan.checkouts), 'checkout')} to prepare" if plan.checkouts else f"{to_run:,} to run"
        later = " Their results decide on more." * any(spec_plan.is_waiting for spec_plan in plan.by_spec.values())
        return f"{count(len(commit_range.revisions), 'commit')}: {count(plan.cached, 'trial')} cached, {first}.{later}"
    is_open = any(spec_plan.spec.stopping and spec_plan.is_waiting for spec_plan in plan.by_spec.values())
    sequel = " More rounds follow while a verdict is open." * is_open
    if plan.checkouts and not plan.trials:
        first = f"{count(len(plan.checkouts), 'checkout')} to prepare"
        later = f"then up to {count(plan.later_trials, 'trial')}"
        return f"{count(plan.configurations, 'configuration')}: {first}, {later}.{sequel}"
    time = "no earlier trial to time by" if plan.seconds is None else f"about {duration(plan.seconds)}"
    work = f"{to_run:,} to run ({time})" if to_run else "nothing to run"
    extent = f"{count(plan.configurations, 'configuration')}, {count(plan.trials, 'trial')}"
    later = f" Their results decide on up to {plan.later_trials:,} more." if plan.later_trials else ""
    return f"{extent}: {plan.cached:,} cached, {work}.{later}{sequel}"


def _reasons(entry: Entry) -> dict[str | None, int]:
    return dict(Counter(trial.reason for trial in entry.pending))


def _line(entry: Entry) -> str:
    parts = [f"{times} to run ({reason})" for reason, times in _reasons(entry).items()]
    if cached := len(entry.trials) - len(entry.pending):
        parts.insert(0, f"{cached} cached")
    if unsupported := entry.identity.task.unsupported:
        parts.append(f"unsupported: {unsupported}")
    return f"{caption(entry.configuration.labels) or 'one configuration'}: {', '.join(parts)}"


def _as_json(plan: Plan, conversions: list[dict[str, Any]]) -> dict[str, Any]:
    sizes = [job["disk_bytes"] for job in conversions]
    return {
        "configurations": plan.configurations,
        "trials": plan.trials,
        "to_run": len(plan.to_run),
        "cached": plan.cached,
        "later_trials": plan.later_trials,
        "checkouts": len(plan.checkouts),
        "seconds": plan.seconds,
        "disk_bytes": None if None in sizes else sum(sizes),
        "conversions": conversions,
        "specs": {
            name: [
                {
                    "settings": entry.configuration.labels,
                    "to_run": len(entry.pending),
                    "reasons": _reasons(entry),
                    "unsupported": entry.identity.task.unsupported,
                }
                for entry in spec_plan.planned
            ]
            for name, spec_plan in plan.by_spec.items()
        },
    }
