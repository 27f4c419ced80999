"""kind: function. The time of one call of any Python callable."""

from pathlib import Path
from typing import ClassVar

from benchlib.components.plugins import add_component
from benchlib.core.contracts import Metric, Needs, WorkerKind
from benchlib.core.options import FLAG, NOT_NEGATIVE, TEXT, WORKER_OPTIONS, Option
from benchlib.core.settings import Settings, options_of
from benchlib.measure.options import SHARED, offer_turns


class FunctionKind(WorkerKind):
    summary = "The time of one call of a Python function, whose result must equal its rivals'."
    headline = Metric("seconds_per_call", "lower")
    energy: ClassVar = {"joules_per_call": "seconds_per_call"}
    hints: ClassVar = {
        **dict.fromkeys(("args", "arguments", "kwargs", "setup"), "make_inputs"),
        **dict.fromkeys(("fn", "func", "callable"), "function"),
        "tolerance": "result_tolerance",
    }
    options: ClassVar = {
        "function": Option(TEXT, "What is called, as file.py:name.", required=True, family="functions"),
        "variant": Option(TEXT, "Where `function` names a dict of functions, the key of the one to call."),
        "make_inputs": Option(
            TEXT, "Gives the arguments, as file.py:name. It receives the settings that you invent.", family="functions"
        ),
        "equal_results": Option(FLAG, "Whether it must return what its baseline returns.", True),
        "result_tolerance": Option(
            NOT_NEGATIVE, "By what share floats in results may differ. Default: by their type.", only_reported=True
        ),
        "min_seconds": SHARED["min_seconds"],
        "memory_limit_gb": SHARED["memory_limit_gb"],
        "turns": SHARED["turns"],
        **WORKER_OPTIONS,
    }

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs = Needs()
        add_component(needs, "functions", settings["function"], options_of(settings, "function"))
        add_component(needs, "functions", settings["make_inputs"], input_options(settings))
        offer_turns(needs, settings)
        return needs


def input_options(settings: Settings) -> Settings:
    """What `make_inputs` receives: the settings that the spec invents, and its own options."""
    invented = {key: value for key, value in settings.items() if key.partition(".")[0] not in FunctionKind.options}
    return invented | options_of(settings, "make_inputs")


COMPONENT = FunctionKind()
