"""Whether a baseline has commits that its rival lacks. Their effect would be put down to the rival."""

from benchlib.core.settings import FORK_POINT, REVISION, WORKING_TREE
from benchlib.plan.model import Entry
from benchlib.store.git import git


def moved_baseline(entry: Entry, entries: list[Entry]) -> list[str]:
    """A warning, or none. A rival that is an old commit of the baseline's own line is meant to lack them."""
    comparison, own = entry.spec.comparison, entry.configuration
    if not (comparison and comparison.axis == REVISION and own.revision):
        return []
    rivals = (other.configuration for other in entries if other.configuration.group == own.group)
    baseline = next((rival for rival in rivals if rival.labels.get(REVISION) == comparison.baseline), None)
    if not (baseline and baseline.revision) or baseline.revision.is_working_tree:
        return []
    repository, name, tip = own.revision.repository, baseline.settings[REVISION], baseline.revision
    if not (fork := repository.fork_point(tip.commit, own.revision.commit)):
        unknown = f"this clone is too shallow to tell whether {name} has moved on; run `git fetch --unshallow`"
        return [unknown] if repository.is_shallow else []
    if (fork == own.revision.commit and not own.revision.is_working_tree) or repository.revision(fork).tree == tip.tree:
        return []
    count = int(git(repository.root, "rev-list", "--count", f"{fork}..{tip.commit}"))
    branch = "HEAD" if own.settings[REVISION] == WORKING_TREE else own.settings[REVISION]
    fix = name.partition(FORK_POINT)[0] + FORK_POINT + branch.rpartition(FORK_POINT)[2]
    return [
        f"{name} has moved on by {count} commit{'s' * (count > 1)} that this revision lacks, so the ratio holds "
        f"that change too; to judge this revision alone, write `{fix}` in place of `{name}`"
    ]
