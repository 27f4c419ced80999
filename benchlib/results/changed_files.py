"""Whether rivals from different checkouts really met the difference between them."""

from benchlib.core.settings import BUILD, REVISION, UNSHARED
from benchlib.core.tasks import UNCHECKED
from benchlib.results.measured import Measured

_MOST_NAMED = 3
_MADE_DIFFERENTLY = "which each would make differently, if only by a timestamp"
_NOT_CHECKED = "which benchlib could not tell from a cache within its tries and the `timeout`"


def why_unseen(rival: Measured, baseline: Measured) -> str | None:
    """From the copies that their trials read of the files that differ."""
    pair = (rival, baseline)
    if not all(measured.valid for measured in pair):
        return None
    if _are_revisions(rival, baseline):
        return _why_revisions_unseen(rival, baseline)
    if shared := _shared(rival, baseline):
        return (
            f"the sides differ in {_listed(shared)}, and both got one copy; let each find its own under `source`, "
            'as with cwd: "{source}" for a command'
        )
    ours, theirs = (
        {name: made for record in measured.valid for name, made in record.derived.items()} for measured in pair
    )
    derived, why = _suspected_caches(ours.keys() & theirs.keys(), ours, theirs)
    if derived and _differing(rival, baseline):
        return (
            f"the sides share {_listed(derived)}, {why}; give each a cache of its own, "
            'as with cwd: "{source}" for a command, and list data under `inputs`'
        )
    if not _met_a_difference(rival, baseline) and (unread := _unread(rival, baseline)):
        return (
            f"the sides differ in {_listed(unread)}, which no trial read; "
            "check `source`, `python` and `packages`, or narrow `source` to the code that is measured"
        )
    return None


def why_dropped(rival: Measured, baseline: Measured) -> str | None:
    """A change that can no longer run a case would otherwise pass on the other cases."""
    sources = {measured.identity.get("settings", {}).get("source") for measured in (rival, baseline)}
    is_change = _are_revisions(rival, baseline) or len(sources) > 1
    if is_change and baseline.valid and {record.status for record in rival.records} == {"unsupported"}:
        cause = rival.records[0].reason
        return f"{rival.name} is unsupported, though its baseline runs ({cause}); mend that, or `exclude` the case"
    return None


def _why_revisions_unseen(rival: Measured, baseline: Measured) -> str | None:
    if shared := _shared(rival, baseline):
        return (
            f"the revisions differ in {_listed(shared)}, and read the working tree's copy; "
            "write paths relative to the spec, and set `source` to the folder that your code is imported from"
        )
    if cause := _why_caches_hide(rival, baseline):
        return cause
    unread = _unread(rival, baseline)
    if installed := [name for name in unread if name.endswith(".py")]:
        return (
            f"the revisions differ in {_listed(installed)}, and both import one installed copy; "
            "set `source` to the folder that holds the package, or let `build` install it within the checkout"
        )
    if unread:
        return (
            f"the revisions differ in {_listed(unread)}, which nothing compiled; "
            'add a `build`, or `build: ["true"]` if the benchmark does not use that code'
        )
    return None


def _why_caches_hide(rival: Measured, baseline: Measured) -> str | None:
    """Only the first round looks for derived files."""
    made = [
        next((record.derived for record in measured.valid if record.repeat == 1), None)
        for measured in (rival, baseline)
    ]
    ours, theirs = made
    if ours is None or theirs is None:
        return None
    names, why = _suspected_caches({*ours, *theirs}, ours, theirs)
    fix = f"for a cache write `{UNSHARED}: [{', '.join(names)}]`, and list data under `inputs`"
    if why == _NOT_CHECKED or len(names) > _MOST_NAMED:
        fix = f"list each cache or its folder under `{UNSHARED}`, and the data under `inputs`, where a glob will do"
    return f"the revisions got your own {_listed(names)}, {why}; {fix}" if names else None


def _suspected_caches(names: set[str], ours: dict[str, str], theirs: dict[str, str]) -> tuple[list[str], str]:
    """The shared files that may hide a change, and why."""
    unchecked = {name for name in names if UNCHECKED in (ours.get(name), theirs.get(name))}
    differing = [name for name in sorted(names - unchecked) if ours.get(name) != theirs.get(name)]
    return (differing, _MADE_DIFFERENTLY) if differing else (sorted(unchecked), _NOT_CHECKED)


def _shared(rival: Measured, baseline: Measured) -> list[str]:
    pairs = ((rival, baseline), (baseline, rival))
    return [name for name in _differing(rival, baseline) if any(_took_another_copy(*pair, name) for pair in pairs)]


def _unread(rival: Measured, baseline: Measured) -> list[str]:
    expected = (name for name in _differing(rival, baseline) if name in {*rival.expected, *baseline.expected})
    return [name for name in expected if _copies_read(rival, name) == _copies_read(baseline, name)]


def _met_a_difference(rival: Measured, baseline: Measured) -> bool:
    # A dataset's code runs at its conversion, not in the trials.
    has_other_data = any(rival.identity.get(part) != baseline.identity.get(part) for part in ("data", "held_out"))
    return has_other_data or read_other_files(rival, baseline)


def revision_notes(rival: Measured, baseline: Measured) -> list[str]:
    """These fail no gate, since most changes to a repository have nothing to do with one benchmark."""
    if not (rival.commit and baseline.commit and rival.valid and baseline.valid):
        return []
    if not _are_revisions(rival, baseline):
        return ["both revisions have the same content"]
    return list(filter(None, [unread_difference(rival, baseline)]))


def unread_difference(rival: Measured, baseline: Measured) -> str | None:
    differing = _differing(rival, baseline) if rival.valid and baseline.valid else []
    if not differing or BUILD in rival.identity or _met_a_difference(rival, baseline):
        return None
    return f"the revisions differ in {_listed(differing)}, which no trial read"


def _are_revisions(rival: Measured, baseline: Measured) -> bool:
    return rival.identity.get(REVISION) != baseline.identity.get(REVISION)


def read_other_files(rival: Measured, baseline: Measured) -> bool:
    return any(_copies_read(rival, name) != _copies_read(baseline, name) for name in _differing(rival, baseline))


def _differing(rival: Measured, baseline: Measured) -> list[str]:
    return [name for name in sorted({*rival.own, *baseline.own}) if rival.own.get(name) != baseline.own.get(name)]


def _copies_read(measured: Measured, name: str) -> set[str]:
    """Beside its own copy, another counts only if every trial read it. In turns, a rival's reads are seen too."""
    read = [set(record.read.get(name, ())) for record in measured.valid]
    found = set[str]().union(*read)
    return {measured.own[name], *found.intersection(*read)} if measured.own.get(name) in found else found


def _took_another_copy(measured: Measured, rival: Measured, name: str) -> bool:
    """In every trial, so that a backup or an editor that opens the file once does not count."""
    read = [record.read.get(name, []) for record in measured.valid]
    if name not in measured.own:
        return all(rival.own[name] in contents for contents in read)
    return all(contents and measured.own[name] not in contents for contents in read)


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
