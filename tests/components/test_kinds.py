"""A kind is one folder: nothing outside it knows its name."""

import ast
import os
import re
import shutil
from pathlib import Path

import jinja2
import pytest
from project import CHECKOUT, Project

import benchlib
from benchlib.components import registry
from benchlib.plan import dependencies
from benchlib.plan.dependencies import own_files

PACKAGE = Path(benchlib.__file__).parent
KINDS = set(registry.builtin("kinds"))


class Module:
    """Most kinds share their name with a setting, so a name counts where it meets something that holds a kind."""

    def __init__(self, source, names):
        self.nodes, self.names, self.assigned = list(ast.walk(ast.parse(source))), names, {}
        for node in self.nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
                for target in getattr(node, "targets", None) or [node.target]:
                    pairs = [(target, node.value)]
                    if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                        pairs = zip(target.elts, node.value.elts, strict=False)
                    for name, value in pairs:
                        self.assigned.setdefault(ast.unparse(name), []).append(value)

    def meanings(self, node):
        return [node, *self.assigned.get(ast.unparse(node), [])]

    def holds_kind(self, node):
        return any(re.search(r"kind(_name)?('\]|'\))?$", ast.unparse(each)) for each in self.meanings(node))

    def has_name(self, node):
        parts = (part for each in self.meanings(node) for part in ast.walk(each))
        return any(isinstance(part, ast.Constant) and part.value in self.names for part in parts)

    def meet(self, *sides):
        return any(self.holds_kind(one) and self.has_name(other) for one in sides for other in sides if one != other)

    def is_branch(self, node):
        match node:
            case ast.Compare():
                return self.meet(node.left, *node.comparators)
            case ast.Match():
                return self.meet(node.subject, *(case.pattern for case in node.cases))
            case ast.Subscript():
                return self.meet(node.value, node.slice)
            case ast.Call(func=ast.Attribute(attr="get" | "startswith" | "endswith"), args=[first, *_]):
                return self.meet(node.func.value, first)
            case ast.Dict(keys=[_, _, *_]):  # a table by kind, which another module may look into
                return all(getattr(key, "value", None) in self.names for key in node.keys)
            case ast.Import() | ast.ImportFrom():
                modules = (f"{getattr(node, 'module', '')}.{each.name}." for each in node.names)
                return any(f"benchlib.kinds.{name}." in module for module in modules for name in self.names)
        return False


def branches(source, names=KINDS):
    module = Module(source, names)
    return sorted({node.lineno for node in module.nodes if module.is_branch(node)})


def template_branches(source):
    constants = jinja2.Environment().parse(source).find_all(jinja2.nodes.Const)
    return [each.lineno for each in constants if each.value in KINDS]


def test_no_code_outside_a_kind_s_folder_branches_on_its_name():
    found = []
    # A migration knows the kinds of an earlier release, which a new kind cannot change.
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "store/migrations.py"}:
        others = {name for name in KINDS if not path.is_relative_to(PACKAGE / "kinds" / name)}
        found += [f"{path.relative_to(PACKAGE)}:{line}" for line in branches(path.read_text(), others)]
    for path in PACKAGE.rglob("*.html"):
        found += [f"{path.relative_to(PACKAGE)}:{line}" for line in template_branches(path.read_text())]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        'task.kind != "command"',
        '"step" == record["kind"]',
        'kind in ("step", "kernel")',
        'TIMED = {"step"}\nspec.kind not in TIMED',
        'name, other = order.get("kind"), 1\nname == "train"',
        'COLUMNS = {"loader": 1}\nCOLUMNS.get(manifest.kind)',
        '{"train": 1}[self._kind_name]',
        'COLUMNS = {"loader": 1, "step": 2}',
        'match spec.kind:\n case "train" | "inference": pass',
        'task.kind.startswith("kernel")',
        "from benchlib.kinds.train import Train",
    ],
)
def test_each_form_of_branch_is_found(source):
    assert branches(source)


def test_a_template_s_branch_is_found_and_a_setting_is_none():
    assert template_branches('\n{{ "x" if spec.manifest.kind in ("step", "other") }}') == [2]
    assert not branches('settings["mode"] == "train" and axis in ("loader", "dataset") and settings["step"]')
    assert not branches('OPTIONS = {"loader": 1, "workers": 2}\nlayer.kind == "max"')


def test_traits_are_no_part_of_a_trial_s_key():
    modules = [registry.module_of("kinds", name) for name in KINDS]
    files = own_files(["benchlib.run.round", *modules, *filter(None, (registry.kind(name).trial for name in KINDS))])
    assert "benchlib/kinds/train/trial.py" in files
    assert not [name for name in files if name.endswith("/traits.py")]


SORTING = {
    "__init__.py": """
        from benchlib.core.contracts import Metric, Needs, WorkerKind
        from benchlib.core.options import WORKER_OPTIONS, Option, choice, whole

        class Sorting(WorkerKind):
            summary = "Counts the comparisons that sorting takes."
            headline = Metric("comparisons", "lower")
            energy = {"joules": None}
            options = {
                "items": Option(whole(2), "How many to sort.", 10),
                "method": Option(choice("bubble", "merge"), "How to sort them.", "merge"),
                **WORKER_OPTIONS,
            }

            def needs(self, settings, folder):
                return Needs(may_fork=False)

        COMPONENT = Sorting()
    """,
    "trial.py": """
        from benchlib.core.tasks import Outcome

        def measure(task):
            items = task.settings["items"]
            comparisons = items * (items if task.settings["method"] == "bubble" else 2)
            return Outcome(metrics={"comparisons": comparisons, "spare_bytes": 1000 * items})
    """,
    "traits.py": """
        from benchlib.core.traits import Column, Traits

        SPARE = [Column("spare_bytes", "spare kB", 1000)]
        TRAITS = Traits(
            unit="looks", quantity="effort", work=["items"], methods=["method"],
            terminal_columns=SPARE, columns=SPARE, sweep_axes=["items"], swept=SPARE,
        )
    """,
}


def test_a_kind_added_as_one_folder_runs_to_tables_and_a_report(project, tmp_path):
    copy = Project(tmp_path / "copy")
    for part in ("benchlib", "rules", "profiles"):
        shutil.copytree(CHECKOUT / part, copy.folder / part)
    shutil.copy(CHECKOUT / "Snakefile", copy.folder)
    for name, source in SORTING.items():
        copy.write(f"benchlib/kinds/sorting/{name}", source)
    env = os.environ | {"PYTHONPATH": str(copy.folder), "COLUMNS": "200"}
    matrix = "kind: sorting\nrepeats: 3\nmatrix: {method: [bubble, merge], items: [10, 20]}\n"
    project.write("spec.yaml", matrix + "compare: {axis: method}")
    printed = project.run(env=env)
    ratios = [float(row["ratio"]) for row in project.table("summary") if row["metric"] == "comparisons"]
    assert sorted(ratios) == pytest.approx([0.1, 0.2, 1, 1])
    advice = " in effort, 5.0× lower"
    assert all(each in printed for each in (advice, "looks", "spare kB"))
    page = project.report.read_text()
    assert all(each in page for each in (advice, ">spare kB</th>", "Typical spare kB by items"))

    project.write("tuned.yaml", matrix + "tune: {axes: [items]}")
    assert "`items` changes how much work is timed" in project.call("check", "tuned.yaml", env=env, status=2)
    copy.edit("benchlib/kinds/sorting/traits.py", "looks", "glances")
    assert project.plan(env=env)["to_run"] == 0
    copy.edit("benchlib/kinds/sorting/trial.py", "1000 * items", "2000 * items")
    assert project.plan(env=env)["cached"] == 0


def test_the_quick_look_finds_all_of_benchlibs_own_imports():
    def own(source):
        return {module for _, module, _ in dependencies._imports(source) if module.startswith("benchlib")}

    for file in PACKAGE.rglob("*.py"):
        assert own(dependencies._own_import_lines(file.read_bytes())) == own(file.read_bytes()), file
