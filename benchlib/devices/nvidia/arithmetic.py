"""How a GPU may round."""

from benchlib.core.settings import Settings


def set_gpu_arithmetic(settings: Settings) -> None:
    """Left alone, torch rounds the inputs of float32 convolutions to TF32, and those of other products not."""
    if settings["target"] != "cpu":
        import torch

        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = settings["tf32"]
        torch.backends.cudnn.benchmark = settings["cudnn_benchmark"]


def rounding_of(settings: Settings) -> str:
    """The precision whose tolerance applies. TF32 has float16's ten bits."""
    is_tf32 = settings["tf32"] and settings["precision"] == "float32" and settings["target"] != "cpu"
    return "float16" if is_tf32 else str(settings["precision"])
