"""PyTorch through its compiler."""

from benchlib.ml.frameworks.pytorch import PyTorch


class PyTorchCompiled(PyTorch):
    summary = "PyTorch with the model and its loss under torch.compile, which needs a C++ compiler."
    system_packages = ("g++",)
    compiles = True
    front_end = "torch.nn under torch.compile, with an eager optimizer"


COMPONENT = PyTorchCompiled()
