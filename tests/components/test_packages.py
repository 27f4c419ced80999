"""A user's file that is part of a package."""

import pytest

PARSE = """
    import colorsys
    from ..words import split

    def count():
        from . import late
        assert split("a b") == ["a", "b"] and late.READY and colorsys.rgb_to_hsv
"""


def write_package(project, folder):
    project.write(f"{folder}/words.py", "split = str.split")
    project.write(f"{folder}/text/parse.py", PARSE)
    project.write(f"{folder}/text/late.py", "READY = True")
    project.write(f"{folder}/text/colorsys.py", "raise RuntimeError('it hid the library')")
    project.write("spec.yaml", f"kind: function\nfunction: {folder}/text/parse.py:count\nmin_seconds: 0\nrepeats: 1")


def test_relative_imports_work_and_an_edit_to_the_package_measures_again(project):
    write_package(project, "src/pkg")
    project.write("src/pkg/__init__.py", "from pkg import version")
    project.write("src/pkg/version.py", "")
    project.write("src/pkg/text/__init__.py", "")
    project.run_warm()
    assert project.plan()["to_run"] == 0
    for name in ("words", "version", "text/__init__", "text/late"):
        file = project.folder / f"src/pkg/{name}.py"
        file.write_text((before := file.read_text()) + "\n# edited")
        assert project.plan()["to_run"] == 1, name
        file.write_text(before)


@pytest.mark.parametrize("folder", ["json", "my-tools.v2"])
def test_a_package_needs_no_init_file_and_no_name_of_its_own(project, folder):
    write_package(project, f"lib/{folder}")
    project.run_warm()
    assert [row["status"] for row in project.table("trials")] == ["ok"]


@pytest.mark.slow
def test_a_loader_in_a_package_reaches_workers_that_are_spawned(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/sizes.py", "COUNT = 8")
    code = """
        from torch.utils.data import DataLoader
        from .sizes import COUNT

        class Numbers(list): ...

        def make():
            return DataLoader(Numbers(range(COUNT)), batch_size=4, num_workers=1, multiprocessing_context="spawn")
    """
    project.write("pkg/data.py", code)
    project.write("spec.yaml", "kind: loader\nloader: pkg/data.py:make\nrepeats: 1\nepochs: 1")
    project.run_warm("spec.yaml", "--smoke")


def test_a_kernel_s_problem_may_lie_in_a_package(project):
    project.write("pkg/sizes.py", "WIDTH = 8")
    code = """
        import torch
        from .sizes import WIDTH

        Model = torch.nn.Tanh
        def get_init_inputs(): return []
        def get_inputs(): return [torch.randn(WIDTH)]
    """
    project.write("pkg/problem.py", code)
    project.write("spec.yaml", "kind: kernel\nkernel: {name: module, path: pkg/problem.py}\nrepeats: 1\nmin_seconds: 0")
    project.run_warm()
    project.write("pkg/sizes.py", "WIDTH = 9")
    assert project.plan()["to_run"] == 1
