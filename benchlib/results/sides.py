"""Whether rivals from different checkouts really met the difference between them."""

from benchlib.results.measured import Measured

_MOST_NAMED = 3


def why_unseen(each: Measured, baseline: Measured) -> str | None:
    """From the copies that their trials read of the files that differ."""
    sides = (each, baseline)
    if not all(side.valid for side in sides):
        return None
    differing = [name for name in sorted({*each.own, *baseline.own}) if each.own.get(name) != baseline.own.get(name)]
    in_both = (name for name in differing if name in each.own and name in baseline.own)
    if shared := [name for name in in_both if any(_took_another_copy(side, name) for side in sides)]:
        return (
            f"the sides differ in {_listed(shared)}, and both got one copy; "
            f'give each its own, as with "{{source}}/{shared[0]}" in a command'
        )
    read = {name: [_copies_read(side, name) for side in sides] for name in differing}
    # A dataset's code runs at its conversion, not in the trials.
    has_other_data = any(each.identity.get(part) != baseline.identity.get(part) for part in ("data", "held_out"))
    if any(ours != theirs for ours, theirs in read.values()) or has_other_data:
        return None
    if unread := [name for name in differing if name in {*each.own_code, *baseline.own_code} and not any(read[name])]:
        return (
            f"the sides differ in {_listed(unread)}, which no trial read; "
            "check `source` and `python`, or narrow `source` to the code that is measured"
        )
    return None


def _copies_read(side: Measured, name: str) -> set[str]:
    return {content for record in side.valid for content in record.read.get(name, ())}


def _took_another_copy(side: Measured, name: str) -> bool:
    """In every trial, so that a backup or an editor that opens the file once does not count."""
    read = [record.read.get(name) for record in side.valid]
    return all(contents and side.own[name] not in contents for contents in read)


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
