"""FFCV's .beton file."""

import io
import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from benchlib.core.contracts import Failure
from benchlib.core.options import Option, choice
from benchlib.core.settings import Settings
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.ml.contracts.loading import Format, Mapped, Samples

_LOOK_SECONDS = 0.2
# With FFCV's image field, or with plain bytes for Pillow to decode.
IMAGES, BYTES = "images.beton", "bytes.beton"
_SMALLEST_PAGE = 1 << 21
_DECODABLE = ("JPEG RGB", "JPEG L", "MPO RGB")


@contextmanager
def _watched_workers(writer: Any) -> Iterator[None]:
    """FFCV's writer never looks at its workers, and waits for ever for one that has died.

    A timer's signal reaches it wherever it waits: in its loop, on a queue, or for a dead worker's lock.
    """
    import ffcv.writer

    workers: list[multiprocessing.Process] = []

    def remembered(**options: Any) -> multiprocessing.Process:
        workers.append(multiprocessing.Process(**options))
        return workers[-1]

    def look(*_: object) -> None:
        if code := next((worker.exitcode for worker in workers if worker.exitcode), None):
            signal.setitimer(signal.ITIMER_REAL, 0)
            cause = f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
            hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
            raise Failure(f"a worker of FFCV's writer {cause}{hint}")

    ffcv.writer.Process, handler = remembered, signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _LOOK_SECONDS, _LOOK_SECONDS)
    try:
        yield
    except Failure:
        for worker in filter(multiprocessing.Process.is_alive, workers):  # they wait for the dead one's page
            worker.kill()
        writer.metadata_sm.unlink()
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        ffcv.writer.Process = multiprocessing.Process


class Beton(Format):
    summary = "FFCV's file. JPEGs keep their bytes, and other images are stored decoded."
    libraries = ("ffcv",)
    imports = ("ffcv",)
    options: ClassVar = {
        "decoder": Option(
            choice("native", "raw", "pillow"), "FFCV's own; none, with images stored raw; or Pillow.", "native"
        )
    }

    def write(self, samples: Samples, folder: Path, options: Settings) -> list[str]:
        import numpy as np
        from ffcv.fields import BytesField, IntField, NDArrayField, RGBImageField
        from ffcv.writer import DatasetWriter

        native = bool(samples.most_pixels) and options["decoder"] != "pillow"
        kept = _DECODABLE if options["decoder"] == "native" else ()
        data = RGBImageField() if native else BytesField()
        if native:
            data.encode = partial(_encode, data.encode, kept)
        label = NDArrayField(np.dtype("u1"), (samples.labels.most_bytes,)) if samples.labels.is_packed else IntField()
        fields = {"id": IntField(), "data": data, "label": label}
        raw = [3 * pixels for kind, pixels in samples.most_pixels.items() if native and kind not in kept]
        largest = max([samples.most_bytes, *raw]) + samples.labels.most_bytes
        page = max(_SMALLEST_PAGE, 1 << largest.bit_length())  # no sample may span two
        writer = DatasetWriter(str(folder / (IMAGES if native else BYTES)), fields, page, usable_cores())
        with _watched_workers(writer):
            writer.from_indexed_dataset(Mapped(partial(_row, samples), range(len(samples))))
        return _caveats(folder / IMAGES) if native else []


def _row(samples: Samples, index: int) -> tuple[int, Any, Any]:
    import numpy as np

    _, data, label = samples[index]
    target = np.frombuffer(samples.labels.padded(label), np.uint8) if isinstance(label, bytes) else label
    return index, np.frombuffer(data, np.uint8), target


def _encode(store_raw: Any, kept: tuple[str, ...], destination: Any, data: Any, allocate: Any) -> None:
    """FFCV's own `jpg` mode would encode a JPEG again, and so change both its pixels and the work of decoding it."""
    import numpy as np
    from ffcv.fields.rgb_image import IMAGE_MODES
    from PIL import Image

    from benchlib.ml.modalities.images.pipeline import in_rgb

    image = Image.open(io.BytesIO(data))
    if f"{image.format} {image.mode}" not in kept:
        store_raw(destination, np.asarray(in_rgb(image)), allocate)
        return
    destination["mode"], destination["width"], destination["height"] = IMAGE_MODES["jpg"], *image.size
    destination["data_ptr"], storage = allocate(data.nbytes)
    storage[:] = data


def stored_images(file: Path) -> Any:
    """Each image's `mode`, `width` and `height`."""
    from ffcv.reader import Reader

    return Reader(str(file)).metadata["f1"]


def _caveats(file: Path) -> list[str]:
    from ffcv.fields.rgb_image import IMAGE_MODES

    modes = stored_images(file)["mode"]
    raw = int((modes == IMAGE_MODES["raw"]).sum())
    return [f"reads {raw} of {len(modes)} images stored decoded, so it does not decode them"] if raw else []


COMPONENT = Beton()
