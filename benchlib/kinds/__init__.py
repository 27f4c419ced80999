"""What a spec can measure. In each folder, `__init__.py` defines COMPONENT, a Kind, and `traits.py` defines TRAITS."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from benchlib.core.traits import Traits


def traits_of(kind: str) -> "Traits":
    """They are found by name, because a trial's key covers every module that an import statement reaches."""
    return cast("Traits", import_module(f"{__name__}.{kind.replace('-', '_')}.traits").TRAITS)
