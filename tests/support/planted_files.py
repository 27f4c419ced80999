"""Loaders, transforms and decoders of named files, with a choice of faults."""

import io
import random

import numpy as np
import torch
from PIL import Image

from benchlib import Batch

FAULTS = {
    "none": lambda inputs: inputs,
    "flips_mask": lambda inputs: inputs | {"mask": inputs["mask"].flip(-1)},
    "flips_some_masks": lambda inputs: inputs | {"mask": torch.cat([inputs["mask"][:1].flip(-1), inputs["mask"][1:]])},
    "swaps_masks": lambda inputs: inputs | {"mask": inputs["mask"].roll(1, 0)},
    "drops_mask": lambda inputs: {"image": inputs["image"]},
    "widens_mask": lambda inputs: inputs | {"mask": inputs["mask"].long()},
    "halves_rate": lambda sounds: sounds[:, ::2],
    "halves_rate_and_pads": lambda sounds: torch.cat([sounds[:, ::2], torch.zeros_like(sounds[:, 1::2])], 1),
    "plays_2_percent_slow": lambda sounds: sounds[:, (torch.arange(sounds.shape[1]) * 0.98).long()],
    "repeats_frames": lambda clips: clips[:, ::2].repeat_interleave(2, 1),
    "reverses_frames": lambda clips: clips.flip(1),
    "swaps_clips": lambda clips: clips.roll(1, 0),
    "changes_sum": lambda inputs: inputs | {"sum": inputs["sum"] + 1},
}


def loader(dataset, batch_size, fault):
    for ids, inputs, targets in torch.utils.data.DataLoader(dataset, batch_size, shuffle=True):
        yield Batch(ids, FAULTS[fault](inputs), targets)


def flips_apart(image, mask):
    flipped = (each.transpose(Image.FLIP_LEFT_RIGHT) if random.random() < 0.5 else each for each in (image, mask))
    return tuple(each.resize((24, 24), Image.NEAREST) for each in flipped)


def flips_together(image, mask):
    both = [each.resize((24, 24), Image.NEAREST) for each in (image, mask)]
    return tuple(each.transpose(Image.FLIP_LEFT_RIGHT) for each in both) if random.random() < 0.5 else tuple(both)


def flips_only_image(image, mask):
    return image.transpose(Image.FLIP_LEFT_RIGHT).resize((24, 24)), mask.resize((24, 24), Image.NEAREST)


def augments_together():
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    return v2.Compose(
        [
            v2.RandomResizedCrop(24),
            v2.RandomHorizontalFlip(),
            v2.RandomRotation(30, fill={"others": 0, tv_tensors.Mask: 255}),
            v2.ColorJitter(0.4, 0.4, 0.4),
            v2.RandomSolarize(128),
            v2.GaussianBlur(3),
            v2.ToImage(),
            v2.RandomErasing(),
        ]
    )


def points(files):
    values = np.load(io.BytesIO(files["points"]))
    return {"points": values, "sum": values.sum()}


def noisy_points(files):
    return points(files) | {"noise": np.random.rand(2)}


def ragged_points(files):
    values = points(files)["points"]
    return values[: 1 + int(values[0, 0])]
