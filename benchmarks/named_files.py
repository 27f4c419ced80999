"""benchlib's samples/s on masks, audio and video, beside a hand-written loop over the source's files.

python benchmarks/named_files.py [ROUNDS [SORT…]]

The two take turns batch by batch, as in plain_loop.py. It needs ffmpeg.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from plain_loop import STEADY_HEAP, alternate

from benchlib.testing import samples

SPEC = "kind: loader\nrepeats: 1\nbatch_size: 8\ndataset: {name: table, path: index.csv, label: class, %s}\n"
# The number of samples, and the options of their dataset.
DATASETS = {
    "masks": (256, "files: [image, mask]"),
    "audio": (128, "files: [audio], seconds: 0.5"),
    "video": (64, "files: [video]"),
}
START = """
import csv, itertools, time, av, numpy, torch
from PIL import Image

Image.preinit()
rows = list(csv.DictReader(open("index.csv")))

def scaled(image, how):
    side = min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    return numpy.array(image.resize((224, 224), how, (left, top, left + side, top + side)))

def pixels(image):
    return scaled(image, Image.BILINEAR).transpose(2, 0, 1).copy()

def masks(row):
    return {"image": pixels(Image.open(row["image"])), "mask": scaled(Image.open(row["mask"]), Image.NEAREST)}

def audio(row):
    resampler, pieces = av.AudioResampler("fltp", rate=16000, threads=1), []
    with av.open(row["audio"]) as file:
        file.streams.audio[0].codec_context.thread_count = 1
        for frame in itertools.chain(file.decode(audio=0), [None]):
            pieces += [piece.to_ndarray() for piece in resampler.resample(frame)]
            if sum(piece.shape[1] for piece in pieces) >= 8000:
                break
    heard, sound = numpy.concatenate(pieces, 1)[:, :8000].mean(0), numpy.zeros(8000, "float32")
    sound[: len(heard)] = heard
    return sound

def video(row):
    converter = av.video.reformatter.VideoReformatter()
    with av.open(row["video"]) as file:
        file.streams.video[0].codec_context.thread_count = 1
        first = itertools.islice(file.decode(video=0), 8)
        frames = (converter.reformat(each, format="rgb24", threads=1) for each in first)
        return numpy.stack([pixels(Image.fromarray(frame.to_ndarray())) for frame in frames])

class Samples:
    def __len__(self):
        return len(rows)
    def __getitem__(self, index):
        return 0, %s(rows[index])

loader = torch.utils.data.DataLoader(Samples(), 8, shuffle=True)
"""


def compare(sort: str, rounds: str, folder: Path) -> None:
    count, options = DATASETS[sort]
    getattr(samples, f"write_{sort}")(folder, count)
    (folder / "spec.yaml").write_text(SPEC % options)
    subprocess.run([sys.executable, "-m", "benchlib", "run", "spec.yaml"], cwd=folder, check=True, capture_output=True)
    environment = os.environ | STEADY_HEAP | {"TMPDIR": str(folder), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).absolute(), "--alternate", sort, rounds]
    subprocess.run(command, cwd=folder, env=environment, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alternate"]:
        alternate(sys.argv[2], START % sys.argv[2], int(sys.argv[3]))
        sys.exit()
    for name in sys.argv[2:] or DATASETS:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, sys.argv[1] if sys.argv[1:] else "24" if name == "video" else "12", Path(scratch))
