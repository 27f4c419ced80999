"""Hugging Face classifiers, held to transformers' own processors."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from benchlib.core.contracts import Unsupported
from benchlib.ml import catalog
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.learning.classification import _normalised

SIDE = 16
SQUARE = {"height": SIDE, "width": SIDE}


def built(folder, architecture, processor=None, **more):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    saved = architecture(transformers.ViTConfig(image_size=SIDE, patch_size=8, **sizes, **more))
    saved.save_pretrained(folder)
    (processor or transformers.ViTImageProcessor(size=SQUARE)).save_pretrained(folder)
    return saved, catalog.model("huggingface").build({"repository": str(folder), "revision": "main"}, Purpose(7, SIDE))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {}),
        ("ViT", {"do_normalize": False}),
        ("ViT", {"do_rescale": False}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
        ("ViT", {"rescale_factor": 1 / 100, "image_mean": [0.1, 0.5, 0.9], "image_std": [0.2, 0.3, 0.7]}),
        ("ViT", {"image_mean": 0.3, "image_std": 0.4}),
        ("MobileViT", {"crop_size": SQUARE}),
        ("MobileViT", {"crop_size": SQUARE, "do_flip_channel_order": False}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "image_std": [0.2, 0.3, 0.7]}),
    ],
)
def test_the_model_gets_what_its_processor_would_give(tmp_path, name, options):
    processor = getattr(transformers, f"{name}ImageProcessor")(size=SQUARE, **options)
    _, model = built(tmp_path, transformers.ViTForImageClassification, processor)
    given = {}
    model.model.register_forward_pre_hook(lambda _, arguments, named: given.update(named), with_kwargs=True)
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    model(_normalised(torch.from_numpy(pixels).permute(2, 0, 1)[None]))
    expected = processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"].float()
    assert (given["pixel_values"] - expected).abs().max() < 1e-5 * expected.abs().max()


def test_a_processor_that_does_more_than_scale_is_refused(tmp_path):
    processor = transformers.ImageGPTImageProcessor(clusters=[[0, 0, 0], [1, 1, 1]], size=SQUARE)
    with pytest.raises(Unsupported, match="does more than scale"):
        built(tmp_path, transformers.ViTForImageClassification, processor)


@pytest.mark.parametrize(("architecture", "labels"), [("ViTModel", 2), ("ViTForImageClassification", 0)])
def test_a_model_without_a_head_gets_one_for_the_datas_classes(tmp_path, architecture, labels):
    saved, model = built(tmp_path, getattr(transformers, architecture), num_labels=labels)
    assert model(torch.zeros(1, 3, SIDE, SIDE)).shape == (1, 7) and model.model.has_random_head
    assert model.model.vit.embeddings.cls_token.equal(saved.base_model.embeddings.cls_token)


def test_a_trained_head_stays(tmp_path):
    saved, model = built(tmp_path, transformers.ViTForImageClassification, num_labels=12)
    assert model.model.classifier.weight.equal(saved.classifier.weight) and not model.model.has_random_head
