"""Small datasets: photographs in published layouts, and named files with an index.csv, some written by ffmpeg."""

import json
import random
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_images

CLASSES = ("ant", "bee", "cat", "dog", "eel")
# The suffix, the rate and the number of channels.
_SOUNDS = (("wav", 44_100, 2), ("flac", 48_000, 1), ("mp3", 22_050, 1), ("ogg", 32_000, 2), ("wav", 16_000, 1))
_FILMS = (("mp4", "libx264"), ("webm", "libvpx"), ("avi", "mjpeg"), ("mkv", "mpeg4"))
_FRAMES = 12


def crops(count: int) -> Iterator[Image.Image]:
    """Cut from the two photographs that scikit-learn bundles. Each is unlike the others in place, size and shape."""
    photos, generator = [Image.fromarray(pixels) for pixels in load_sample_images().images], random.Random(0)
    for number in range(count):
        width, height = generator.randint(60, 200), generator.randint(60, 200)
        left, top = generator.randint(0, 640 - width), generator.randint(0, 427 - height)
        yield photos[number % 2].crop((left, top, left + width, top + height))


def write_folder(root: Path, count: int, untidy: bool = False) -> None:
    """Classes take turns. An untidy folder has as many good images, in many forms, and some rubbish."""
    forms = [("L", "JPG"), ("CMYK", "jpeg"), ("RGBA", "PNG"), ("P", "gif"), ("L", "png"), ("RGB", "webp")]
    for number, image in enumerate(crops(count)):
        mode, suffix = forms[number] if untidy and number < len(forms) else ("RGB", "jpg")
        (folder := root / CLASSES[number % len(CLASSES)]).mkdir(parents=True, exist_ok=True)
        image.convert(mode).save(folder / f"{number}.{suffix}")
    if untidy:
        (root / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
        (root / "cat" / "cut.jpg").write_bytes((root / "ant" / "0.JPG").read_bytes()[:500])


def write_coco(root: Path, count: int) -> None:
    """Image n has n % 4 boxes, and category ids have gaps."""
    (root / "train2017").mkdir(parents=True)
    images, annotations = [], []
    for number, image in enumerate(crops(count)):
        image.save(root / "train2017" / f"{number:012d}.jpg")
        images.append({"id": 7 * number, "file_name": f"{number:012d}.jpg"})
        for place in range(number % 4):
            box = [image.width * (0.2 + place / 10), image.height / 4, image.width / 3, image.height / 2]
            annotations.append({"image_id": 7 * number, "bbox": box, "category_id": 1 + 2 * place, "iscrowd": 0})
    categories = [{"id": 1 + 2 * place, "name": name} for place, name in enumerate(CLASSES)]
    (root / "annotations").mkdir()
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations" / "instances_train2017.json").write_text(json.dumps(content))


def pitch(number: int) -> int:
    return 200 + 17 * number


def write_masks(root: Path, count: int) -> None:
    """Photographs, each with a mask of four classes that follow its brightness. Half of the masks have a palette."""
    rows = [(f"images/{number}.jpg", f"masks/{number}.png") for number in range(count)]
    _write_index(root, ["image", "mask"], rows)
    for number, (image, paths) in enumerate(zip(crops(count), rows, strict=True)):
        mask: Image.Image = image.convert("L").point(lambda shade: shade // 64)
        if number % 2:
            mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
        image.save(root / paths[0])
        mask.save(root / paths[1])


def write_audio(root: Path, count: int) -> None:
    """Tones of 0.3 to 0.7 seconds, each of its own `pitch`."""
    rows, outputs = [], []
    for number in range(count):
        suffix, rate, channels = _SOUNDS[number % len(_SOUNDS)]
        rows.append([f"sounds/{number}.{suffix}"])
        tone = f"sine={pitch(number)}:sample_rate={rate}:duration={0.3 + number % 3 / 5}[{number}]"
        outputs.append(["-filter_complex", tone, "-map", f"[{number}]", "-ac", str(channels), rows[-1][0]])
    _write_index(root, ["audio"], rows)
    _ffmpeg(root, outputs)


def write_video(root: Path, count: int) -> None:
    """Moving test pictures, each in its own hue."""
    rows, outputs = [], []
    for number in range(count):
        suffix, codec = _FILMS[number % len(_FILMS)]
        rows.append([f"clips/{number}.{suffix}"])
        film = f"testsrc2=size=96x64:rate={_FRAMES}:duration=1,hue=h={7 * number}[{number}]"
        outputs.append(["-filter_complex", film, "-map", f"[{number}]", "-c:v", codec, "-threads", "1", rows[-1][0]])
    _write_index(root, ["video"], rows)
    _ffmpeg(root, outputs)


def _ffmpeg(root: Path, outputs: Sequence[Sequence[str]]) -> None:
    words = [word for output in outputs for word in output]
    subprocess.run(["ffmpeg", "-nostdin", "-y", "-loglevel", "error", *words], cwd=root, check=True)


def _write_index(root: Path, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for path in rows[0]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
    lines = [[*columns, "class"], *([*row, CLASSES[number % len(CLASSES)]] for number, row in enumerate(rows))]
    (root / "index.csv").write_text("".join(",".join(line) + "\n" for line in lines))
