"""benchlib clean"""

import re
import shutil
from argparse import Namespace
from pathlib import Path

from benchlib.cli.common import count, size, specs_of
from benchlib.core.settings import BISECT, HISTORY
from benchlib.core.text import printable
from benchlib.plan import stages
from benchlib.plan.checkouts import checkout_prefix
from benchlib.plan.model import SpecPlan
from benchlib.plan.planner import make_plan
from benchlib.plan.rounds import keys_of
from benchlib.spec.model import Spec
from benchlib.spec.targets import profile_targets
from benchlib.store.files import DRAFT_NAME, remove_tree
from benchlib.store.manifests import Described, Earlier, Manifest, manifest_if_whole
from benchlib.store.ownership import LIST_NAME, written_by_benchlib
from benchlib.store.paths import Store
from benchlib.store.records import RECORD_NAME, Record, read_record
from benchlib.workflow.lifetime import lock

_CHECKOUT_NAME = re.compile(r"[0-9a-f]{6}-[0-9a-f]{16}(\.(json|log|draft-\d+))?")


def main(arguments: Namespace) -> int:
    store = Store(arguments.directory)
    if store.results.is_dir() and not arguments.dry_run:
        lock(store)
    data, records, specs = _of_specs(arguments, store) if arguments.specs else _everything(store)
    checkouts = _checkouts(store, specs_of(arguments) if arguments.specs else None)
    doomed = list(data)
    outputs = [*(table for spec in specs for table in store.tables(spec)), store.report] if arguments.trials else []
    if arguments.trials:
        doomed += [store.trace(path.stem) for path in records if path.suffix == ".json"]
        doomed += [*records, *outputs, store.snakemake_log]
    doomed = list(filter(written_by_benchlib, doomed))
    if arguments.trials:
        stored = store.manifest, store.figures, store.table_stamp, store.explanations
        state = (file(spec) for spec in specs for file in stored)
        doomed += filter(Path.exists, state)
    what = count(sum(path.is_dir() for path in doomed), "converted dataset")
    what += f", {count(sum(path.is_dir() for path in checkouts), 'checkout')}" if checkouts else ""
    doomed = list(dict.fromkeys([*checkouts, *doomed, *(_leftovers(store, specs) if arguments.trials else [])]))
    theirs = [path for path in outputs if path.exists() and path not in doomed]
    freed = sum(file.lstat().st_size for path in doomed for file in [path, *path.rglob("*")])
    if arguments.trials:
        measured = sum(path.suffix == ".json" for path in records)
        what += f", {count(measured, 'trial record')}, their tables and the report"
    for path in [] if arguments.dry_run else doomed:
        (remove_tree if path in checkouts else shutil.rmtree)(path) if path.is_dir() else path.unlink()
    for folder in {path.parent for path in outputs if path.parent.is_dir() and not arguments.dry_run}:
        if [path.name for path in folder.iterdir()] == [LIST_NAME]:
            (folder / LIST_NAME).unlink()
    kept = "" if arguments.trials else " Measurements are kept; --trials removes them too."
    print(f"{'Would remove' if arguments.dry_run else 'Removed'} {what} ({size(freed)}).{kept}")
    for path in theirs:
        print(printable(f"note: {path} is kept, since benchlib did not write it, or it was edited since"))
    return 0


def _leftovers(store: Store, specs: list[str]) -> list[Path]:
    """The last run's orders and the drafts of a killed one hold settings too."""
    files = [store.record(""), store.trace(""), store.manifest(""), store.report, *map(store.trials_csv, specs)]
    drafts = (path for file in files for path in file.parent.glob(".*.draft") if DRAFT_NAME.fullmatch(path.name))
    return [*drafts, *store.state.glob(store.raced("*").name), *filter(Path.exists, [store.scratch])]


def _checkouts(store: Store, specs: list[Spec] | None) -> list[Path]:
    """Receipts come first, so that a kill cannot leave half a checkout that passes for a whole one."""
    found = [path for path in store.checkouts.glob("*") if _CHECKOUT_NAME.fullmatch(path.name)]
    prefixes = tuple(map(checkout_prefix, specs or []))
    owned = (path for path in found if specs is None or path.name.startswith(prefixes))
    return sorted(owned, key=lambda path: (path.suffix != ".json", not path.is_dir()))


def _record_files(store: Store) -> list[Path]:
    return [path for path in store.trials.glob("*") if RECORD_NAME.fullmatch(path.name)]


def _everything(store: Store) -> tuple[list[Path], list[Path], list[str]]:
    # Tables outlive a deleted results/.state, and a kill can leave figures without their manifest.
    specs = {path.stem for path in store.manifest("any").parent.glob("[!.]*")}
    specs |= {path.parent.name for path in store.results.glob("*/*.csv") if written_by_benchlib(path)}
    return list(store.data.glob("*")), _record_files(store), sorted(specs)


def _of_specs(arguments: Namespace, store: Store) -> tuple[list[Path], list[Path], list[str]]:
    plan = make_plan(specs_of(arguments), store, profile_targets(arguments.profile))
    entries = [entry for spec_plan in plan.by_spec.values() for entry in [*spec_plan.grid, *spec_plan.planned]]
    data = {Path(conversion.writing.data or "") for entry in entries for conversion in entry.identity.conversions}
    keys = {trial.key for entry in entries for trial in entry.trials}
    keys |= {
        name.partition("-")[0] for planned in plan.by_spec.values() for name in _staged_records(planned.spec, store)
    }
    names = (f"{name}-{command}" for name in plan.by_spec for command in (HISTORY, BISECT))
    histories = [last for name in names if (last := manifest_if_whole(store, name)) and last.route]
    keys |= {name.partition("-")[0] for last in histories for name in _records_in(last)}
    files = _record_files(store)
    stored = [record for path in files if path.suffix == ".json" and (record := read_record(store, path.stem))]
    for spec_plan in plan.by_spec.values():
        keys |= _keys_in_any_round(spec_plan, stored)
    records = [path for path in files if path.name.partition("-")[0] in keys]
    return sorted(data), records, [*plan.by_spec, *(last.name for last in histories)]


def _keys_in_any_round(spec_plan: SpecPlan, stored: list[Record]) -> set[str]:
    """An earlier run may have had more rounds."""
    repeats = range(1, max((record.repeat for record in stored), default=0) + 1)
    groups = [*stages.rival_groups(spec_plan.grid), *stages.rival_groups(spec_plan.entries)]
    rounds = (keys_of(group, "", repeats) for group in groups)
    return {key for _, trial_keys in rounds for keys in trial_keys for key in keys}


def _staged_records(spec: Spec, store: Store) -> list[str]:
    """A plan ends at a search's first trial that is due again, and so misses the stages after it."""
    last = manifest_if_whole(store, spec.name)
    if not last or (last.text, last.assignments, last.smoke) != (spec.text, spec.assignments, spec.smoke):
        return []
    return _records_in(last)


def _records_in(last: Manifest) -> list[str]:
    listed: list[Earlier | Described] = [*last.earlier, *last.configurations]
    return [name for configuration in listed for name in configuration.records]
