"""Planning from Snakemake's own arguments, when it was started without `benchlib run`."""

import glob
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Refusal
from benchlib.plan.planner import make_plan
from benchlib.spec.load import load_specs
from benchlib.spec.targets import TARGETS_FILE, load_targets
from benchlib.store.ownership import protect_outputs
from benchlib.store.paths import Store
from benchlib.workflow import lifetime
from benchlib.workflow.graph import Graph
from benchlib.workflow.packages import build_environments
from benchlib.workflow.staging import job_graph, write_orders


def plan_directly(workflow: Any, config: dict[str, Any], store: Store) -> Graph:
    paths = _spec_paths(config.get("specs", "specs"), Path(workflow.basedir))
    specs = load_specs(paths, _listed(config.get("set", [])), str(config.get("smoke")).lower() in ("true", "1"))
    files = [file for file in map(Path, workflow.config_settings.configfiles) if file.name == TARGETS_FILE]
    targets = load_targets(files[-1]) if files else None
    protect_outputs(store, [spec.name for spec in specs])
    if workflow.output_settings.dryrun:
        return job_graph(make_plan(specs, store, targets), store)
    lifetime.lock(store)
    lifetime.begin_run(store, (secret for spec in specs for secret in spec.secrets))
    build_environments(specs)
    return write_orders(make_plan(specs, store, targets), store)


def _listed(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else [str(value)]


def _spec_paths(patterns: Any, beside_snakefile: Path) -> list[Path]:
    """Files, folders or globs, in the working folder or else beside the Snakefile."""
    paths = []
    for pattern in _listed(patterns):
        for root in (Path(), beside_snakefile):
            matches = [pattern] if (root / pattern).exists() else sorted(glob.glob(pattern, root_dir=root))
            if matches:
                break
        else:
            raise Refusal(f"{pattern}: there is no such spec; name one with --config specs=FILE")
        paths += [root / match for match in matches]
    return paths
