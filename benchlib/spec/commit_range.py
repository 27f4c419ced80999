"""A spec as `benchlib history` and `benchlib bisect` run it: its one configuration, along a line of commits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from benchlib.components import registry
from benchlib.core.contracts import Failure, Refusal
from benchlib.core.settings import BISECT, FORK_POINT, HISTORY, REVISION
from benchlib.core.stats import FEWEST_FOR_VERDICT
from benchlib.core.suites import BENCHMARK
from benchlib.spec.goals import stopping_of
from benchlib.spec.load import load_specs, presentable
from benchlib.spec.model import CommitRange, Spec
from benchlib.store.git import Repository, Revision, git
from benchlib.store.secrets import Secrets

DEFAULT_COMMITS = 64
# Where a verdict is open, so many fresh rounds run whatever their time.
_LEAST_FRESH_ROUNDS = 10
_AT_HEAD = [f"matrix.{REVISION}=[HEAD]", f"compare.axis={REVISION}", "compare.baseline=HEAD"]


def history_spec(path: Path, assignments: Sequence[str], commits: str, most: int = DEFAULT_COMMITS) -> Spec:
    if most < 2:
        raise Refusal(f"--commits {most}: a history needs two commits or more")

    def commit_range(repository: Repository) -> CommitRange:
        start, dots, end = commits.partition("..")
        if FORK_POINT in commits:
            start, end = commits, commits.partition(FORK_POINT)[2]
        line = (
            _between(repository, start or "HEAD", end or "HEAD") if dots else repository.line(repository.commit(start))
        )
        if len(line) < 2:
            deeper = "run `git fetch --unshallow`" if repository.is_shallow else "write a range such as v1.0..main"
            raise Failure(f"`{commits}` holds only one commit; {deeper}")
        depth = int(git(repository.root, "rev-list", "--first-parent", "--count", line[0].commit))
        words = [commits, *([] if most == DEFAULT_COMMITS else ["--commits", str(most)])]
        return CommitRange(HISTORY, words, {place: line[place] for place in _sample(len(line), depth, most)})

    return _along(path, assignments, commit_range)


def bisect_spec(path: Path, assignments: Sequence[str], good: str, bad: str) -> Spec:
    return _along(
        path, assignments, lambda found: CommitRange(BISECT, [good, bad], dict(enumerate(_between(found, good, bad))))
    )


def _sample(count: int, depth: int, most: int) -> list[int]:
    """Both ends, and every second, fourth or eighth commit since the root, so that new commits keep the old sample."""
    stride = 1
    while len(places := sorted({0, count - 1, *range(-depth % stride, count, stride)})) > most:
        stride *= 2
    return places


def _between(repository: Repository, old: str, new: str) -> list[Revision]:
    """With both ends."""
    first, last = repository.revision(old), repository.revision(new)
    later = repository.line(last.commit, f"^{first.commit}") + [last] * last.has_changes
    if first.is_working_tree or repository.line("--max-count=1", first.commit, f"^{last.commit}"):
        fix = "name the older commit first" if not later else f"start from their fork point, `{old}{FORK_POINT}{new}`"
        fix += ", or run `git fetch --unshallow`" * repository.is_shallow
        raise Failure(f"`{old}` is not an ancestor of `{new}`; {fix}")
    if not later:
        raise Failure(f"`{old}` and `{new}` are the same commit; name an older one and a newer one")
    # If the first came in by a merge, the line of first parents starts beside it, where its branch left.
    beside = [] if later[0].is_working_tree else repository.line("--max-count=2", later[0].commit)[:-1]
    return [first, *(revision for revision in beside if revision.commit != first.commit), *later]


def _along(path: Path, assignments: Sequence[str], range_in: Callable[[Repository], CommitRange]) -> Spec:
    if path.is_dir():
        raise Refusal(f"{path}: this is a folder; name one spec in it")
    try:
        spec = load_specs([path], [*assignments, *_AT_HEAD])[0]
    except Refusal as refusal:
        lines = (line.replace(f": --set {_AT_HEAD[0]}", ":1") for line in refusal.args)
        raise Refusal(*lines) from None
    first = spec.configurations[0]
    assert first.revision
    if others := sorted(axis for axis in first.labels if len({cell.labels[axis] for cell in spec.configurations}) > 1):
        example = f"--set {others[0]}={first.labels[others[0]]}"
        raise Refusal(
            f"{path}:1: this follows one configuration, and the spec varies {', '.join(others)}; add {example}"
        )
    if registry.kind(spec.kind).is_suite and not first.settings[BENCHMARK]:
        fix = f"add --set {BENCHMARK}=NAME, with its name as `benchlib run` or `benchlib gate` prints it"
        raise Refusal(f"{path}:1: this follows one benchmark of a suite; {fix}")
    if spec.repeats < FEWEST_FOR_VERDICT:
        raise Refusal(f"{path}:1: too few rounds to tell commits apart; add --set repeats={FEWEST_FOR_VERDICT} or more")
    try:
        commit_range = range_in(repository := first.revision.repository)
        if (second := commit_range.revisions.get(1)) and not second.is_working_tree:
            commit_range.starts_aside = repository.line("--max-count=2", second.commit)[0] != commit_range.revisions[0]
    except Failure as failure:
        raise Refusal(f"{path}: {failure}") from None
    assert spec.comparison
    secrets = Secrets.known(*spec.secrets)
    commit_range.revisions = {
        place: presentable(revision, secrets) for place, revision in commit_range.revisions.items()
    }
    commit_range.tolerance = spec.comparison.tolerance
    # Fresh rounds always stop by their results, and `repeats` only says how many come first.
    spec.stopping = stopping_of(replace(spec.comparison, precision=None), spec.repeats, 1)
    spec.stopping = replace(spec.stopping, first_rounds=spec.repeats, least_rounds=_LEAST_FRESH_ROUNDS, fixed_rounds=0)
    return replace(spec, commit_range=commit_range, comparison=None, assignments=spec.assignments[: len(assignments)])
