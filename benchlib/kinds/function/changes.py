"""Whether a call changed its inputs, or only let them fill their own caches, as a graph does when it is read."""

from collections import defaultdict
from typing import Any

from benchlib.kinds.function.reading import Reading

_BUILT_IN = (bool, int, float, str, list, tuple, dict, set)


class Content(Reading):
    """It leaves out what a `defaultdict` adds by itself, and the private attributes that were blank `before`."""

    def __init__(self, value: Any, before: "Content | None" = None) -> None:
        self._before, self._filled = before, set[tuple[type, str]]()
        super().__init__(value)

    def _compound(self, value: Any) -> Any:
        if isinstance(value, defaultdict) and (blank := value.default_factory) in _BUILT_IN:
            value = {key: item for key, item in value.items() if type(item) is not blank or item}
        return super()._compound(value)

    def _counts(self, value: Any, name: str, attribute: Any) -> bool:
        if not name.startswith("_"):
            return True
        if attribute is None or (isinstance(attribute, _BUILT_IN) and not attribute):
            return False
        self._filled.add((type(value), name))
        return not self._before or (type(value), name) in self._before._filled
