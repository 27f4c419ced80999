"""What a spec can measure. In each folder, `__init__.py` defines COMPONENT, a Kind, and `traits.py` defines TRAITS."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

from benchlib.components import registry
from benchlib.core.settings import CHECKOUT_SETTINGS

if TYPE_CHECKING:
    from benchlib.core.traits import Traits


def traits_of(kind: str) -> "Traits":
    """They are found by name, because a trial's key covers every module that an import statement reaches."""
    return cast("Traits", import_module(f"{__name__}.{kind.replace('-', '_')}.traits").TRAITS)


def setting_behind(kind: str, axis: str) -> str:
    """The setting that an axis belongs to, as its option or as an invented setting that it receives."""
    setting = axis.partition(".")[0]
    is_declared = setting in registry.kind(kind).options or setting in CHECKOUT_SETTINGS
    return setting if is_declared else traits_of(kind).invented_for or setting
