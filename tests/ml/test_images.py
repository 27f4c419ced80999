"""Images that are not plain RGB photographs: deep grey, CMYK, masks, and files that are left out."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
import torch
from below_workflow import loader_task, measured, warnings_of
from libraries import chosen
from PIL import Image

from benchlib.core.contracts import Invalid, Unsupported
from benchlib.ml.contracts.converted import Converted, Sample
from benchlib.ml.formats.files import file_name
from benchlib.ml.loading import feeds
from benchlib.ml.modalities import images
from benchlib.ml.modalities.images import pipeline
from benchlib.testing import samples

FOLDER = "dataset: {name: imagefolder, path: photos}\n"


def encoded(image, file_format, **options):
    image.save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()


def flat(value, dtype, file_format="TIFF"):
    return encoded(Image.fromarray(np.full((4, 4), value, dtype)), file_format)


def pgm(value, white):
    return b"P5 4 4 %d\n" % white + np.full(16, value, ">u2").tobytes()


def deep_folder(project, *files):
    for number, content in enumerate(files):
        project.write(f"photos/{number}/{number}.{'pgm' if content[:2] == b'P5' else 'tif'}", content)
    return loader_task(project, FOLDER)


@pytest.mark.parametrize(
    ("make", "assumed"),
    [
        (lambda share: flat(share * 65535, "u2", "PNG"), None),
        (lambda share: flat(share * 65535, ">u2"), None),
        (lambda share: pgm(share * 65535, 65535), None),
        (lambda share: pgm(share * 4095, 4095), None),
        (lambda share: flat(share * 65535, "i4"), 65535),
        (lambda share: flat(share * 255, "i4"), 255),
        (lambda share: flat(share, "f4"), 1),
        (lambda share: flat(share * 255, "f4"), 255),
        (lambda share: flat(share * 65535, "f4"), 65535),
    ],
)
def test_deep_grey_images_keep_their_shades_and_an_assumed_range_is_said(project, make, assumed):
    task = deep_folder(project, make(0), make(0.2), make(0.8))
    data = Converted.of(task)
    prepare = feeds.make_transform(task, data)
    batches = [prepare(Sample(each, data.probe(each), label)) for each, label in enumerate(data.labels())]
    assert {each.targets: np.unique(each.inputs).tolist() for each in batches} == {0: [0], 1: [51], 2: [204]}
    assert f"are read as 0 to {assumed};" in warnings_of(task) if assumed else not data.warnings


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ((-1000, 900), "i4", "0/0.tif has values from -1000"),
        ((0.5, np.nan), "f4", "1/1.tif has values from nan"),
        ((300, 1 << 20), "i4", "1/1.tif has values from 1.04858e"),
        ((200, 50_000), "i4", "0/0.tif has values from 200 to 200, but 1/1.tif has values from 50000"),
        ((2, 3.5), "f4", "values from 2 to 3.5, which fill no usual range"),
    ],
)
def test_a_range_that_is_anyones_guess_is_refused(project, values, dtype, message):
    with pytest.raises(Invalid, match=message):
        deep_folder(project, *(flat(value, dtype) for value in values))


def test_sixteen_bits_that_are_hardly_used_are_pointed_out(project):
    assert "reach only 1000 of 65535" in warnings_of(deep_folder(project, flat(9, "u2"), flat(1000, "u2")))


def test_the_deep_images_of_ones_own_dataset_are_reviewed_too(project):
    project.write("scans.py", "from PIL import Image\nscans = [(Image.new('F', (4, 4), n / 5), 0) for n in range(5)]")
    task = loader_task(project, "dataset: scans.py:scans")
    assert "4 with values from 0.2 to 0.8 are read as 0 to 1" in warnings_of(task)
    assert [int(own_items(task)[n].inputs[0].max()) for n in range(5)] == [0, 51, 102, 153, 204]


def test_files_that_are_left_out_are_counted_and_named(project):
    project.image("photos/cat/1.jpg", 1)
    for name in (".DS_Store", "dog/IMG_1.HEIC", "dog/IMG_2.heic", "LICENCE", *(f"cat/{n}.txt" for n in range(9))):
        project.write(f"photos/{name}", b"something")
    (project.folder / "photos/cat/gone.jpg").symlink_to("nowhere.jpg")
    (project.folder / "photos/circle").symlink_to("circle")
    warnings = warnings_of(loader_task(project, FOLDER))
    assert (
        "left out 14 that cannot be read as images: 2 .heic (dog/IMG_1.HEIC, dog/IMG_2.heic), "
        "9 .txt (cat/0.txt, cat/1.txt, cat/2.txt, …), 2 dangling links (cat/gone.jpg, circle), "
        "1 without a suffix (LICENCE);"
    ) in warnings
    assert warnings in project.quick("check", "spec.yaml")
    project.edit("spec.yaml", "photos", "photos/dog")
    assert "holds no images, only 2 .heic (IMG_1.HEIC" in project.quick("check", "spec.yaml", status=2)


@pytest.mark.parametrize("dataset", ["imagenet, path: net, split: val", "imagefolder, path: net/val"])
def test_a_flat_imagenet_val_is_told_how_to_get_its_classes(project, dataset):
    project.image("net/val/ILSVRC2012_val_00000001.JPEG", 1)
    advice = "move each into the folder of its class, such as val/n01440764/"
    assert advice in warnings_of(loader_task(project, f"dataset: {{name: {dataset}}}"))
    assert advice in project.quick("check", "spec.yaml")
    project.write("rated.yaml", f"kind: inference\nmodel: convnet\nquality: 0.5\ndataset: {{name: {dataset}}}")
    assert advice in project.quick("check", "rated.yaml", status=2)
    (sorted_folder := project.folder / "net/val/n01").mkdir()
    (project.folder / "net/val/ILSVRC2012_val_00000001.JPEG").rename(sorted_folder / "ILSVRC2012_val_00000001.JPEG")
    assert "warning" not in project.call("check", "spec.yaml")  # one process remembers a dataset's doubts
    project.write("spec.yaml", "kind: loader\ndataset: {name: imagenet, path: net/val, split: val}")
    assert "name the folder that holds train/ and val/" in project.quick("check", "spec.yaml", status=2)


SEGMENTED = """
    import numpy as np, torch
    from PIL import Image
    from torchvision.transforms import v2

    # Twelve tiles, each with a class of its own that its shade in the photograph gives away.
    CLASSES = np.arange(12, dtype=np.uint8).reshape(3, 4).repeat(40, 0).repeat(40, 1) * 20
    PHOTO, MASK = Image.fromarray(CLASSES).convert("RGB"), Image.fromarray(CLASSES)
    PALETTE = MASK.copy()
    PALETTE.putpalette(bytes(reversed(range(256))) * 3)
    SECONDS = {
        "grey": MASK,
        "palette": PALETTE,
        "deep": Image.fromarray(CLASSES.astype(">u2")),
        "integers": MASK.convert("I"),
        "colours": PHOTO.copy(),
        "halved": MASK.resize((80, 60), Image.Resampling.NEAREST),
        "array": CLASSES,
        "tensor": torch.tensor(CLASSES).long()[None],
    }

    def pairs(second):
        return [(PHOTO, SECONDS[second])]

    named = [{"annotation": MASK, "id": 7, "image": MASK.copy()}]
    binary = [(PHOTO, Image.fromarray(CLASSES > 100))]
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8))
    twins = [(noise, noise.copy())]
    composed = v2.Compose([v2.RandomResizedCrop(64), v2.RandomHorizontalFlip()])

    def both(image, mask):
        return image.rotate(180), mask.rotate(180)

    def one(image, angle=20):
        return image.rotate(angle)
"""


def own_items(task):
    return feeds.make_transform(task, Converted.of(task)).in_place(feeds.in_place(task))


def segmented(project, dataset, transform="train"):
    project.write("segmented.py", SEGMENTED)
    random.seed(0)
    return loader_task(project, f"dataset: {dataset}\ntransform: {transform}\nimage_size: 64")


def assert_mask_follows(image, mask):
    assert set(np.unique(mask)) <= set(range(0, 240, 20))
    # They differ only where the image is blended, along the tiles' edges.
    assert (abs(np.asarray(image[0], int) - np.asarray(mask, int)) >= 20).mean() < 0.04
    assert (np.asarray(image[0]) == np.asarray(mask)).mean() > 0.8


@pytest.mark.parametrize(
    ("second", "shape", "dtype"),
    [
        ("grey", (1, 64, 64), torch.uint8),
        ("palette", (1, 64, 64), torch.uint8),
        ("deep", (1, 64, 64), torch.uint16),
        ("integers", (1, 64, 64), torch.int32),
        ("colours", (3, 64, 64), torch.uint8),
        ("halved", (1, 64, 64), torch.uint8),
        ("array", (64, 64), torch.uint8),
        ("tensor", (1, 64, 64), torch.int64),
    ],
)
def test_a_mask_keeps_its_values_and_follows_its_image(project, second, shape, dtype):
    task = segmented(project, f"{{name: segmented.py:pairs, second: {second}}}", "{crop: random, flip: true}")
    pictures, masks = torch.utils.data.default_collate(own_items(task).__getitems__([0] * 20)).inputs
    assert (masks.shape[1:], masks.dtype, len(pictures.unique(dim=0))) == (shape, dtype, 20)
    for picture, mask in zip(pictures.numpy(), masks.numpy(), strict=True):
        assert_mask_follows(picture, mask)
    assert ("has few colours" in warnings_of(task)) == (second == "colours")


def test_masks_are_told_from_pictures_and_are_not_normalised(project):
    item = own_items(segmented(project, "segmented.py:named"))[0].inputs
    assert (item["image"].dtype, item["annotation"].dtype, item["id"]) == (np.float32, np.uint8, 7)
    assert_mask_follows(pipeline.denormalised(item["image"]).round(), item["annotation"])
    first, second = own_items(segmented(project, "segmented.py:twins"))[0].inputs
    assert first.shape == (3, 64, 64) and (first == second).all()
    _, binary = own_items(segmented(project, "segmented.py:binary", "standard"))[0].inputs
    assert torch.as_tensor(binary).view(torch.uint8).unique().tolist() == [0, 1]


def test_ones_own_transform_gets_image_and_mask_together_or_is_refused(project):
    dataset = "{name: segmented.py:pairs, second: palette}"
    for transform in ("composed", "both"):
        items = own_items(segmented(project, dataset, f"segmented.py:{transform}"))
        for image, mask in (items[0].inputs for _ in range(10)):
            assert_mask_follows(image, np.asarray(mask))
    assert mask[0, 0, 0] == 220
    with pytest.raises(Unsupported, match=r"the mask in item\[1\] cannot follow it"):
        own_items(segmented(project, dataset, "segmented.py:one"))


def sixteen_bit_rgb_png(photo):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + (row.astype("u2") * 257).astype(">u2").tobytes() for row in np.asarray(photo))
    header = struct.pack(">IIBBBBB", *photo.size, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]))


def odd_images():
    """Of all that ImageNet holds: CMYK, YCCK, four channels with no marker, and PNG. And of much that it does not."""
    *_, photo = samples.crops(3)
    ramp, grey = Image.linear_gradient("L").resize(photo.size), np.asarray(photo.convert("L"))
    clear = Image.merge("RGBA", [*photo.split(), ramp])
    cmyk = encoded(Image.merge("CMYK", [*photo.convert("CMYK").split()[:3], ramp]), "JPEG")
    marker = cmyk.index(b"Adobe")
    return [
        cmyk,
        cmyk[: marker + 11] + b"\2" + cmyk[marker + 12 :],
        cmyk[: marker - 4] + cmyk[marker + 12 :],
        *(encoded(each, "PNG") for each in (clear, clear.convert("LA"), photo.convert("P"), photo.convert("1"))),
        encoded(Image.fromarray(grey.astype("u2") * 257), "PNG"),
        sixteen_bit_rgb_png(photo),
        *(encoded(photo, name) for name in ("WEBP", "BMP", "TIFF")),
        encoded(clear, "WEBP"),
        encoded(photo.convert("L"), "TIFF"),
        *(encoded(photo, name, save_all=True, append_images=[photo.rotate(90)]) for name in ("GIF", "WEBP")),
        b"P5 %d %d 4095\n" % photo.size + (grey.astype("u2") * 16).astype(">u2").tobytes(),
    ]


def mixed_folder(project, odd, lines):
    samples.write_folder(project.folder / "photos", 64 - len(odd))
    for number, content in enumerate(odd):
        project.write(f"photos/ant/odd{number}.JPEG", content)
    project.write("photos/ant/broken.jpg", b"which shifts the ids")
    return loader_task(project, f"{FOLDER}image_size: 32\nbatch_size: 8\n{lines}")


@pytest.mark.slow
def test_torchvision_decodes_what_it_reads_as_pillow_does_and_pillow_the_rest(project):
    decoder, odd = images.DECODERS["torchvision"], odd_images()
    trusted = [each for each in odd if pipeline.encoding(pipeline.decode(each)) in decoder.reads]
    assert set(decoder.reads) - {pipeline.encoding(pipeline.decode(each)) for each in trusted} <= set(images.PLAIN)
    for each in trusted:
        expected = np.asarray(pipeline.in_rgb(pipeline.decode(each)), int).transpose(2, 0, 1)
        assert abs(decoder.decode(each).numpy() - expected).max() <= 1

    outcome = measured(project, mixed_folder(project, odd, "loader: {name: pytorch, decoder: torchvision}"))
    assert outcome["metrics"]["samples"] == 64 and 0 < outcome["metrics"]["pixel_difference"] < 3
    assert outcome["caveats"][0].startswith(
        "leaves 6 of 64 images (BMP RGB, GIF P, PPM I, TIFF L, TIFF RGB, animated WEBP RGB) to Pillow"
    )


@pytest.mark.parametrize("loader", chosen("dali"))
def test_dali_keeps_its_decoder_and_gives_every_odd_image_as_pillow_does(project, loader):
    task = mixed_folder(project, odd_images(), f"loader: {loader}\ntransform: train\nranks: 2")
    outcome = measured(project, task)
    assert "random steps" in outcome["checks"] and outcome["caveats"][0].startswith(
        "reads 4 of 64 images (GIF P, JPEG CMYK without Adobe's marker, PPM I, animated WEBP RGB) from PNG copies"
    )
    # With all as probes, one image that came inverted or black would raise the mean difference by over 1.
    data = Converted.of(task)
    for each in range(64):
        (data.probes / str(each)).write_bytes((data.payload / file_name(each)).read_bytes())
    task.settings |= {"ranks": 1, "transform.crop": "none", "transform.flip": False}
    assert 0 < measured(project, task)["metrics"]["pixel_difference"] < 0.5


@pytest.mark.parametrize("loader", chosen("dali"))
@pytest.mark.parametrize(
    ("odd", "copies", "caveat"), [(0, 1, "decodes and scales with"), (-3, 7, "runs Pillow inside")]
)
def test_one_cmyk_jpeg_changes_nothing_for_dali_and_many_gifs_do(project, loader, odd, copies, caveat):
    (only,) = measured(project, mixed_folder(project, [odd_images()[odd]] * copies, f"loader: {loader}"))["caveats"]
    assert only.startswith(caveat)
