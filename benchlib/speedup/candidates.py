"""The changes that the split of a step suggests. None touches the batch size, the data or the model's function."""

from collections.abc import Iterator, Mapping

from benchlib.core.scripts import Changes, LoaderFacts, Survey

# They change the numbers, so they are offered apart and never joined with the others.
PRECISIONS = ("tf32", "bfloat16")
LOADER_CHANGES = ("workers", "prefetch", "persistent_workers")
# A part with less of a step has no gain to give that could be confirmed.
_WORTH_SHARE, _LARGE_SHARE = 0.04, 0.3
_MOST_WORKERS = 8
# Only an epoch that a trace can outlast shows whether persistent workers train alike.
_LONGEST_TRACED_EPOCH_STEPS, _LONGEST_TRACED_EPOCH_SECONDS = 200, 10
_PAGE_FAULT_SECONDS = 1e-6


def candidates(survey: Survey, metrics: Mapping[str, float], cores: int, may_compile: bool) -> Iterator[Changes]:
    def share(part: str) -> float:
        """If the script ended before its split, any part may be large."""
        return metrics.get(f"{part}_share", _WORTH_SHARE)

    step, is_on_cpu = metrics["seconds_per_step"], survey.device == "cpu"
    if survey.loaders:
        loader = survey.loaders[0]
        for changes in _for_loader(loader, share("data"), share("worker_restart"), cores):
            yield changes
            workers = changes.get("workers", loader.workers)
            if workers and not loader.is_persistent and "prefetch" not in changes and traced_epoch(survey, step):
                yield changes | {"persistent_workers": 0}
            if is_on_cpu and 0 < changes.get("workers", 0) <= cores and survey.threads > max(cores - workers, 1):
                yield changes | {"threads": max(cores - workers, 1)}
        if share("worker_restart") >= _WORTH_SHARE and not loader.is_persistent and traced_epoch(survey, step):
            yield {"persistent_workers": 0}
    if is_on_cpu:
        counts = {cores, max(min(survey.threads, cores) // 2, 1), max(min(survey.threads, cores) // 4, 1)}
        yield from ({"threads": count} for count in sorted(counts - {survey.threads}))
    if share("optimizer") >= _WORTH_SHARE:
        yield from ({name: 0} for name in sorted({each.lacks[0] for each in survey.optimizers if each.lacks}))
    wanted = {
        "channels_last": any(model.has_plain_filters for model in survey.models),
        "allocator": metrics.get("page_faults_per_step", 0) * _PAGE_FAULT_SECONDS >= _WORTH_SHARE * step,
        "collector": metrics.get("collector_share", 0) >= _WORTH_SHARE,
        "compile": may_compile and not survey.is_compiled,
        "pin_memory": not is_on_cpu and not all(loader.is_pinned for loader in survey.loaders),
        **dict.fromkeys(("cudnn_benchmark", *PRECISIONS), not is_on_cpu),
    }
    yield from ({name: 0} for name, is_wanted in wanted.items() if is_wanted)


def _for_loader(loader: LoaderFacts, waiting: float, restarting: float, cores: int) -> Iterator[Changes]:
    # Never one worker: it takes two to show whether they repeat each other.
    usual = min(max(cores, 2), _MOST_WORKERS)
    counts = {usual} if waiting >= _WORTH_SHARE or loader.workers > usual else set()
    if waiting >= _LARGE_SHARE:  # a loader that waits for storage gains from more workers than cores
        counts.add(2 * max(usual, loader.workers))
    if loader.workers and waiting + restarting >= _WORTH_SHARE:
        counts.add(0)
    yield from ({"workers": count} for count in sorted(counts - {loader.workers}))
    if loader.workers and waiting >= _WORTH_SHARE:
        yield {"prefetch": 2 * loader.prefetch}


def traced_epoch(survey: Survey, step_seconds: float) -> int:
    """The steps of an epoch if a trace can outlast one, and else 0."""
    steps = max((loader.epoch_steps for loader in survey.loaders), default=0)
    return steps if steps <= min(_LONGEST_TRACED_EPOCH_STEPS, _LONGEST_TRACED_EPOCH_SECONDS / step_seconds) else 0


def family(changes: Changes) -> str:
    """Changes of one family are alternatives."""
    return "loader" if changes.keys() & LOADER_CHANGES else next(iter(changes))
