"""Short names for the values of an axis."""

from collections import defaultdict
from collections.abc import Sequence

from benchlib.core.settings import Settings, caption, label, revived, within


def axis_labels(axis: str, axes: Sequence[str], configurations: list[Settings], carried: set[str]) -> list[str]:
    """One label per configuration. A component shows its options only where they tell it from a namesake.

    `carried` are the settings that the axis's values set, which an alias can put outside the axis's own name.
    """
    other_axes = [other for other in axes if other != axis and within(other, axis)]
    keys = {key for settings in configurations for key in settings if within(key, axis)}
    options = sorted((keys | carried) - {axis, *other_axes})
    options = _without_needless_mappings(axis, options, configurations)
    seen = defaultdict(set)
    for settings in configurations:
        for key in options:
            seen[label(settings.get(axis)), key].add(label(settings.get(key)))

    def one(settings: Settings) -> str:
        name = label(settings.get(axis))
        telling = [key for key in options if len(seen[name, key]) > 1]
        details = caption({key.removeprefix(f"{axis}."): label(settings.get(key)) for key in telling})
        if name and details:
            return f"{name} ({details})"
        return name or details or ("(unset)" if settings.get(axis) is None else "(empty)")

    return [one(settings) for settings in configurations]


def _without_needless_mappings(axis: str, options: list[str], configurations: list[Settings]) -> list[str]:
    """They make long labels, so they are shown only if the other options tell fewer values apart."""

    def told_apart(keys: list[str]) -> int:
        return len({tuple(label(cell.get(key)) for key in [axis, *keys]) for cell in configurations})

    plain = [key for key in options if not any(isinstance(revived(cell.get(key)), dict) for cell in configurations)]
    return plain if plain == options or told_apart(plain) == told_apart(options) else options
