"""Whether rivals from different checkouts really met the difference between them."""

from benchlib.results.measured import Measured

_MOST_NAMED = 3


def why_unseen(each: Measured, baseline: Measured) -> str | None:
    """From the copies that their trials read of the files that differ."""
    sides = (each, baseline)
    if not all(side.valid for side in sides):
        return None
    differing = _differing(each, baseline)
    if shared := [name for name in differing if any(_took_another_copy(*pair, name) for pair in (sides, sides[::-1]))]:
        return (
            f"the sides differ in {_listed(shared)}, and both got one copy; let each find its own under `source`, "
            'as with [sh, -c, "cd {source} && exec …"] for a command'
        )
    # A dataset's code runs at its conversion, not in the trials.
    has_other_data = any(each.identity.get(part) != baseline.identity.get(part) for part in ("data", "held_out"))
    if read_other_files(each, baseline) or has_other_data:
        return None
    if unread := [name for name in differing if name in {*each.expected, *baseline.expected}]:
        return (
            f"the sides differ in {_listed(unread)}, which no trial read; "
            "check `source` and `python`, or narrow `source` to the code that is measured"
        )
    return None


def read_other_files(each: Measured, baseline: Measured) -> bool:
    return any(_copies_read(each, name) != _copies_read(baseline, name) for name in _differing(each, baseline))


def _differing(each: Measured, baseline: Measured) -> list[str]:
    return [name for name in sorted({*each.own, *baseline.own}) if each.own.get(name) != baseline.own.get(name)]


def _copies_read(side: Measured, name: str) -> set[str]:
    return {content for record in side.valid for content in record.read.get(name, ())}


def _took_another_copy(side: Measured, rival: Measured, name: str) -> bool:
    """In every trial, so that a backup or an editor that opens the file once does not count."""
    read = [record.read.get(name, []) for record in side.valid]
    if name not in side.own:
        return all(rival.own[name] in contents for contents in read)
    return all(contents and side.own[name] not in contents for contents in read)


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
