"""Samples of named files: what is decoded, what every loader delivers, and which faults are caught."""

import io
import shutil
import subprocess
import wave
from contextlib import nullcontext

import numpy as np
import pytest
import seaweed
from below_workflow import loader_task, warnings_of
from libraries import chosen
from PIL import ExifTags, Image
from project import SUPPORT, require
from token_trials import serving

from benchlib.components import extras, registry
from benchlib.core.contracts import Invalid
from benchlib.ml.contracts.converted import Converted, Sample
from benchlib.ml.loading import feeds
from benchlib.ml.modalities.files import bundles
from benchlib.testing import samples

COUNT = 21
COLUMNS = {"masks": "image, mask", "audio": "audio", "video": "video", "points": "points"}
CHECKS = {"masks": {"pixels", "masks"}, "audio": {"audio"}, "video": {"frames"}, "points": {"content"}}
SMALL = "batch_size: 4\n"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    require(shutil.which("ffmpeg"), "ffmpeg on PATH")
    root = tmp_path_factory.mktemp("files")
    for name in ("masks", "audio", "video"):
        getattr(samples, f"write_{name}")(root / name, COUNT)
    (root / "points").mkdir()
    for number in range(COUNT):
        np.save(root / "points" / f"{number}.npy", np.full((COUNT, 3), number, np.float32))
    (root / "points" / "index.csv").write_text("points,class\n" + "".join(f"{n}.npy,{n % 3}\n" for n in range(COUNT)))
    return root


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    with serving("pytorch", tmp_path_factory.mktemp("t")) as trials:
        yield trials


@pytest.fixture
def library(loader, trials, tmp_path_factory):
    is_apart = extras.python_of(loader)
    with serving(loader, tmp_path_factory.mktemp("t")) if is_apart else nullcontext(trials) as served:
        yield served


@pytest.fixture
def project(project, data):
    shutil.copytree(data, project.folder, dirs_exist_ok=True)
    shutil.copy(SUPPORT / "planted_files.py", project.folder / "planted.py")
    return project


def table(name, options=""):
    options = options or ("decode: planted.py:points" if name == "points" else "")
    dataset = f"dataset: {{name: table, path: {name}/index.csv, files: [{COLUMNS[name]}], label: class, {options}}}\n"
    return dataset + ("image_size: 24\n" if name in ("masks", "video") else "")


def prepared(project, lines):
    """Each sample's inputs, by the path of its first file."""
    task = loader_task(project, lines)
    prepare, stored = feeds.make_transform(task, data := Converted.of(task)), (data.payload / "0").iterdir()
    probes = [Sample(int(file.name), file.read_bytes(), 0) for file in stored]
    return {bundles.note_in(probe.data).parts[0].path: prepare(probe).inputs for probe in probes}


def ffmpeg(project, *words):
    command = ["ffmpeg", "-nostdin", "-y", "-loglevel", "error", *words]
    return subprocess.run(command, cwd=project.folder, check=True, capture_output=True).stdout


def test_the_stored_bytes_are_the_sources(project):
    data = Converted.of(loader_task(project, table("masks")))
    for bundle in (file.read_bytes() for file in (data.payload / "0").iterdir()):
        paths = [project.folder / "masks" / part.path for part in bundles.note_in(bundle).parts]
        assert bundles.files_in(bundle) == [path.read_bytes() for path in paths]
    assert data.samples == COUNT and data.warnings == []


def test_audio_keeps_its_pitch_and_is_cut_or_padded(project):
    sounds = prepared(project, table("audio", "sample_rate: 8000, seconds: 0.6"))
    for path, sound in sounds.items():
        number = int(path.split("/")[1].split(".")[0])
        assert (sound.shape, sound.dtype) == ((4800,), np.float32)
        assert np.abs(np.fft.rfft(sound)).argmax() / 0.6 == pytest.approx(samples.pitch(number), abs=2)
        assert np.flatnonzero(sound)[-1] / 8000 == pytest.approx(min(0.3 + number % 3 / 5, 0.6), abs=0.04)
    reference = np.frombuffer(ffmpeg(project, "-i", "audio/sounds/1.flac", "-ar", "8000", "-f", "f32le", "-"), "<f4")
    np.testing.assert_allclose(sounds["sounds/1.flac"][: len(reference)], reference, atol=1e-4)
    assert {len(sound) for sound in prepared(project, table("audio")).values()} == {8000}


def test_a_tag_that_is_not_utf8_leaves_the_sound_as_it_is(project):
    ffmpeg(project, "-i", "audio/sounds/1.flac", "-c", "copy", "-metadata", b"title=caf\xe9", "audio/tagged.flac")
    assert b"caf\xe9" in (project.folder / "audio/tagged.flac").read_bytes()
    project.write("audio/index.csv", "audio,class\nsounds/1.flac,0\ntagged.flac,1\n")
    sounds = prepared(project, "batch_size: 2\n" + table("audio"))
    np.testing.assert_array_equal(sounds["tagged.flac"], sounds["sounds/1.flac"])


def test_a_clip_has_the_frames_that_ffmpeg_gives(project):
    lines = table("video", "frames: 5, frame_step: 3").replace("image_size: 24", "image_size: 64")
    clips = prepared(project, lines)
    for path in ("clips/0.mp4", "clips/1.webm", "clips/2.avi", "clips/3.mkv"):
        raw = ffmpeg(project, "-i", f"video/{path}", "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
        film = np.frombuffer(raw, np.uint8).reshape(-1, 64, 96, 3)[:, :, 16:80].transpose(0, 3, 1, 2).astype(float)
        nearest = [np.abs(film - frame).mean((1, 2, 3)).argmin() for frame in clips[path][:4]]
        assert nearest == [0, 3, 6, 9] and np.abs(film[::3] - clips[path][:4]).mean() < 3
        assert not clips[path][4].any()
    assert f"{COUNT} of {COUNT} clips end early" in warnings_of(loader_task(project, lines))


@pytest.mark.parametrize(("mode", "scale"), [("L", 1), ("P", 1), ("1", 1), ("I;16", 2), ("RGB", 2)])
def test_a_mask_lies_on_its_image_under_random_steps(project, mode, scale):
    value = {"1": 1, "I;16": 1000}.get(mode, 7)
    for number in range(12):
        pattern = np.random.default_rng(number).integers(0, 2, (6, 8)).repeat(10, 0).repeat(10, 1)
        Image.fromarray((255 * pattern).astype(np.uint8)).save(project.write(f"pairs/{number}.bmp", b""))
        values = (value * pattern[::scale, ::scale]).astype({"1": bool, "I;16": np.uint16}.get(mode, np.uint8))
        Image.fromarray(values).convert(mode).save(project.write(f"pairs/{number}_mask.png", b""))
    lines = "dataset: {name: stems, path: pairs, files: [bmp, mask.png]}\nimage_size: 48\n"
    drawn, plain = prepared(project, lines + "transform: {name: train, normalise: false}"), prepared(project, lines)
    for path, parts in drawn.items():
        mask = parts["mask.png"][0] if mode == "RGB" else parts["mask.png"]
        assert mask.shape == (48, 48) and set(np.unique(mask)) <= {0, value}
        assert ((parts["bmp"][0] > 127) == (mask == value)).mean() > 0.95
        assert (parts["bmp"] != plain[path]["bmp"]).any()


@pytest.mark.parametrize("loader", chosen(*registry.builtin("loaders")))
def test_each_loader_delivers_masks_audio_video_and_what_a_function_decodes(project, loader, library):
    lines = {name: f"loader: {loader}\nworkers: 1\n{SMALL}{table(name)}" for name in COLUMNS}
    lines["masks"] += "transform: train"
    lines["audio"] += "resume: true" if loader in ("grain", "litdata", "streaming", "torchdata") else ""
    for name in lines:
        outcome = library.run(project, lines[name])
        assert (outcome.status, outcome.reason) == ("ok", ""), name
        assert outcome.metrics["samples"] == COUNT
        assert {"ids", "labels", "shape", "dtype", *CHECKS[name]} <= set(outcome.checks)
        assert ("resume" in outcome.checks) == ("resume" in lines[name])


def test_planted_faults_are_invalid(project, trials):
    expected = [
        ("masks", "", "none", None),
        ("masks", "", "flips_mask", "wrong masks: `mask` differs from its source"),
        ("masks", "transform: train", "none", None),
        ("masks", "transform: train", "flips_mask", "is mirrored"),
        ("masks", "transform: train", "flips_some_masks", "wrong masks"),
        ("masks", "", "swaps_masks", "from index.csv line"),
        ("masks", "", "drops_mask", "wrong parts: a batch held image, not image, mask"),
        ("masks", "", "widens_mask", "wrong dtype: the `mask` inputs are int64"),
        ("audio", "", "halves_rate", "wrong shape"),
        ("audio", "", "halves_rate_and_pads", "is it at another rate?"),
        ("audio", "", "plays_2_percent_slow", "wrong audio"),
        ("video", "transform: train", "repeats_frames", "has frame 0 in the place of frame 1"),
        ("video", "transform: train", "reverses_frames", "has frame 7 in the place of frame 0"),
        ("video", "transform: train", "swaps_clips", "has another picture in the place of frame 0"),
        ("points", "", "changes_sum", "wrong content: `sum` differs"),
    ]
    own = f"loader: {{name: planted.py:loader, fault: none}}\n{SMALL}"
    bases = {key: loader_task(project, own + table(key[0]) + key[1]) for key in {case[:2] for case in expected}}
    for name, more, fault, reason in expected:
        outcome = trials.measure(bases[name, more], **{"loader.fault": fault})
        assert outcome.status == ("invalid" if reason else "ok"), (fault, outcome.reason)
        assert (reason or "") in outcome.reason, fault


@pytest.mark.parametrize("name", ["flips_apart", "flips_only_image"])
def test_your_transform_must_move_the_mask_with_its_image(project, trials, name):
    outcome = trials.run(project, f"{SMALL}{table('masks')}transform: planted.py:{name}")
    assert outcome.status == "invalid" and "moved `mask` otherwise than `image`" in outcome.reason


@pytest.mark.parametrize("name", ["flips_together", pytest.param("augments_together", marks=pytest.mark.slow)])
def test_a_random_transform_that_moves_both_passes(project, trials, name):
    outcome = trials.run(project, f"{SMALL}{table('masks')}transform: planted.py:{name}")
    assert "masks follow images" in outcome.checks and {"pixels", "masks"} <= set(outcome.unchecked), outcome.reason


def test_your_decoder_is_told_what_is_amiss(project, trials):
    task = loader_task(project, SMALL + table("points"))
    noisy, ragged = (trials.measure(task, **{"dataset.decode": f"planted.py:{n}_points"}) for n in ("noisy", "ragged"))
    np.save(project.folder / "points" / "5.npy", np.ones((2, 3), np.float32))
    one_odd = trials.run(project, SMALL + table("points"))
    assert one_odd.status == "error" and "for index.csv line 7" in one_odd.reason, one_odd.reason
    project.write("points/5.npy", b"cut short")
    damaged = trials.run(project, f"workers: 1\n{SMALL}{table('points')}")
    assert noisy.status == "ok" and "content" not in noisy.checks and "`noise`" in noisy.unchecked["content"]
    assert ragged.status == "error" and "cut, pad or scale all samples to one shape" in ragged.reason
    assert damaged.status == "error" and "planted.py:points failed on index.csv line 7 (5.npy)" in damaged.reason


def test_a_transform_of_audio_is_noted_as_idle(project, trials):
    outcome = trials.run(project, f"{SMALL}{table('audio')}transform: train")
    assert "transforms none of these files; `transform` and `image_size` did nothing" in outcome.caveats


def test_ranks_share_the_classes_asked_for_under_an_emulated_model(project, trials):
    lines = "ranks: 2\nfilter: [ant, bee]\ncache: cold\nmodel: {name: emulated, seconds_per_batch: 0.01}\n"
    task = loader_task(project, SMALL + table("masks") + lines)
    emulated, resnet = trials.measure(task), trials.measure(task, model="resnet18", ranks=1)
    assert emulated.metrics["samples"] == 9 and "masks" in emulated.checks
    assert {"compute_seconds", "preparation_stall_seconds", "fetch_stall_seconds"} <= set(emulated.metrics)
    assert resnet.status == "unsupported" and "use `model: emulated`" in resnet.reason


def test_a_dataset_of_wav_bytes_or_of_clips_is_decoded(project, trials):
    code = "import pathlib\ndef pairs(files): return [(f.read_bytes(), 1) for f in pathlib.Path({!r}).glob(files)]"
    project.write("mine.py", code.format(str(project.folder)))
    patterns = ("audio/*/*.wav", "video/*/*.mp4")
    tasks = [loader_task(project, f"dataset: {{name: mine.py:pairs, files: '{each}'}}\n") for each in patterns]
    sounds, clips = map(trials.measure, tasks)
    assert "audio" in sounds.checks and sounds.metrics["samples"] == 9
    assert "frames" in clips.checks and clips.metrics["samples"] == 6


@pytest.mark.parametrize(
    ("name", "path"), [("masks", "masks/3.png"), ("audio", "sounds/3.ogg"), ("video", "clips/3.mkv")]
)
def test_a_corrupt_file_is_left_out_and_named_with_its_row(project, name, path):
    file = project.folder / name / path
    file.write_bytes(file.read_bytes()[:60])
    task = loader_task(project, table(name))
    assert f"left out 1 that could not be decoded: index.csv line 5 ({path});" in warnings_of(task)
    assert Converted.of(task).samples == COUNT - 1


def test_the_decoders_error_is_given_when_no_file_can_be_decoded(project):
    for number in range(2):
        project.write(f"noise/{number}.wav", b"no recording")
    with pytest.raises(Invalid, match=r"could be decoded: stem 0 .*; the first failed with InvalidDataError: "):
        loader_task(project, "dataset: {name: stems, path: noise, files: [wav]}\n")


def test_likely_mistakes_are_warned_of(project):
    assert "% of `audio` is padding" in warnings_of(loader_task(project, table("audio", "seconds: 5")))
    assert "add `masks: [mask]`" in warnings_of(loader_task(project, table("masks", "masks: []")))
    Image.new("L", (10, 300)).save(buffer := io.BytesIO(), "PNG")
    project.write("masks/masks/2.png", buffer.getvalue())
    assert f"1 of {COUNT} masks have another shape" in warnings_of(loader_task(project, table("masks")))


def test_masks_that_arrive_otherwise_than_they_look_are_warned_of(project):
    folder, turned = project.folder / "masks", Image.Exif()
    turned[ExifTags.Base.Orientation] = 3
    Image.open(folder / "images/0.jpg").copy().save(folder / "images/0.jpg", exif=turned)
    Image.open(folder / "masks/1.png").convert("RGB").save(folder / "masks/1.png")
    Image.new("LA", Image.open(folder / "masks/2.png").size).save(folder / "masks/2.png")
    rotated, coloured, transparent = Converted.of(loader_task(project, table("masks"))).warnings
    assert f"1 of {COUNT} images have an EXIF rotation" in rotated and "line 2" in rotated
    assert f"1 of {COUNT} masks are in RGB, as in index.csv line 3" in coloured
    assert f"1 of {COUNT} masks have transparency" in transparent and "line 4" in transparent


def test_an_animated_gif_is_a_clip_or_is_warned_of(project):
    first, *others = (Image.new("RGB", (8, 8), (red, 0, 0)) for red in (50, 100, 150))
    first.save(project.write("gifs/clips/0.gif", b""), save_all=True, append_images=others)
    (clip,) = prepared(project, "dataset: {name: stems, path: gifs, files: [clips], frames: 3}\n").values()
    assert list(clip[:, 0, 0, 0]) == [50, 100, 150]
    still = loader_task(project, "dataset: {name: stems, path: gifs, files: [gif]}\n")
    assert "only the first is decoded, as in stem clips/0" in warnings_of(still)


def test_a_very_short_recording_is_kept_and_an_empty_one_is_explained(project):
    for number, values in enumerate((0, 20, 4410)):
        with wave.open(str(project.write(f"clicks/{number}.wav", b"")), "wb") as file:
            file.setparams((1, 2, 44_100, values, "NONE", ""))
            file.writeframes(b"\0\1" * values)
    task = loader_task(project, "dataset: {name: stems, path: clicks, files: [wav]}\n")
    assert "left out 1 that could not be decoded: stem 0 (0.wav: it holds no sound)" in warnings_of(task)
    assert Converted.of(task).samples == 2


def test_a_clips_default_stream_is_decoded_and_not_its_thumbnail(project):
    thumbnail, film = ["-f", "lavfi", "-i", "color=white:32x32:d=0.04"], ["-f", "lavfi", "-i", "color=gray:64x64:d=1"]
    streams = ["-map", "0", "-map", "1", "-c:v:0", "mjpeg", "-c:v:1", "mpeg4", "-disposition:v:1", "default"]
    for mark in ("0", "default"):
        ffmpeg(project, *thumbnail, *film, *streams, "-disposition:v:0", mark, project.write(f"two/{mark}.mkv", b""))
    clips = prepared(project, "dataset: {name: stems, path: two, files: [mkv]}\nimage_size: 16\n")
    assert [list(clip.mean((1, 2, 3))) for clip in clips.values()] == [pytest.approx([128] * 8, abs=3)] * 2


def test_a_sound_that_changes_its_channels_or_rate_is_heard_whole(project):
    def tone(pitch, channels, rate):
        sine = ["-f", "lavfi", "-i", f"sine={pitch}:d=1", "-ac", str(channels), "-ar", str(rate)]
        return ffmpeg(project, *sine, "-write_xing", "0", "-id3v2_version", "0", "-f", "mp3", "-")

    for number, forms in enumerate([[(1, 44100), (2, 44100)], [(2, 44100), (2, 32000)], [(1, 16000), (2, 22050)]]):
        project.write(f"joined/{number}.mp3", tone(400, *forms[0]) + tone(1000, *forms[1]))
    sounds = prepared(project, "dataset: {name: stems, path: joined, files: [mp3], seconds: 2.5}\n")
    assert len(sounds) == 3
    for sound in sounds.values():
        pitches = [2 * np.abs(np.fft.rfft(sound[start : start + 8000])).argmax() for start in (4000, 22000)]
        assert pitches == [400, 1000] and np.flatnonzero(sound)[-1] / 16000 == pytest.approx(2.1, abs=0.1)


def test_a_run_measures_again_when_a_file_or_the_decoder_changes(project):
    project.write("spec.yaml", f"kind: loader\nrepeats: 1\n{SMALL}{table('points')}")
    project.run_warm()
    (record,) = project.records().values()
    assert record["status"] == "ok" and "content" in record["checks"]
    assert project.plan()["to_run"] == 0
    project.edit("planted.py", "values.sum()", "values.max()")
    assert project.plan()["to_run"] == 1
    project.edit("planted.py", "values.max()", "values.sum()")
    np.save(project.folder / "points" / "0.npy", np.ones((COUNT, 3), np.float32))
    assert project.plan()["to_run"] == 1


@pytest.mark.slow
def test_workers_are_tuned_on_audio(project):
    lines = "repeats: 3\nmatrix: {workers: [0, 1, 2]}\ntune: {axes: [workers]}\n"
    project.write("spec.yaml", f"kind: loader\n{SMALL}{table('audio')}{lines}")
    project.run_warm()
    assert project.table("search")
    assert {record["status"] for record in project.records().values()} == {"ok"}


@pytest.mark.slow
def test_ranks_read_clips_from_s3_and_are_diagnosed(project, tmp_path_factory):
    require(shutil.which("weed"), "SeaweedFS's `weed` on PATH")
    lines = f"data_dir: s3://{seaweed.BUCKET}/clips\nranks: 2\nmodel: {{name: emulated, seconds_per_batch: 0.01}}\n"
    project.write("spec.yaml", f"kind: loader\nrepeats: 1\n{SMALL}{table('video')}{lines}")
    with seaweed.running(tmp_path_factory.mktemp("s3")) as server:
        project.run_warm(env=server.environment())
        assert len(server.objects("clips")) >= COUNT
    (record,) = project.records().values()
    assert "frames" in record["checks"] and "fetch_stall_seconds" in record["metrics"], record["reason"]
