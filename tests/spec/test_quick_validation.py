"""The shortcut past jsonschema accepts nothing that jsonschema refuses."""

import subprocess
import sys

from jsonschema import Draft202012Validator

from benchlib.components import registry
from benchlib.spec import schema
from benchlib.spec.values import _is_plainly_valid

SCALARS = [None, True, False, -1, 0, 1, 0.5, 1.0, 101, 2**50, "", "x", "94%", "slower", "float32"]
MAPPINGS = [{}, {"axis": "x"}, {"axis": "x", "other": 1}, {"axis": "x", "tolerance": 1}, {"a": {"better": "x"}}]
VALUES = [*SCALARS, *MAPPINGS, [], *([value] for value in SCALARS), [[0]], [[1]]]


def test_it_accepts_only_valid_values():
    options = [option for name in registry.builtin("kinds") for option in registry.kind(name).options.values()]
    rules = [*(option.schema for option in options), schema.COMPARE, schema.TUNE, schema.WATCHED]
    accepted = [(value, rule) for rule in rules for value in VALUES if _is_plainly_valid(value, rule)]
    assert len(accepted) > len(rules)
    assert [(value, rule) for value, rule in accepted if not Draft202012Validator(rule).is_valid(value)] == []


def test_a_race_starts_without_the_slow_imports():
    script = """
import pathlib, sys
import benchlib.api
from benchlib.spec.load import load_text
from benchlib.spec.race import command_race
from benchlib.spec.writing import unsaved_text
load_text(unsaved_text(command_race(["ls -l", "ls -a"])), pathlib.Path("race.yaml"))
print(*{"jsonschema", "numpy", "scipy", "pandas", "benchlib.kinds.train"} & sys.modules.keys())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
