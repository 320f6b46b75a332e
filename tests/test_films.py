"""Clips whose frames, times and people are known."""

import csv
import json
import os
import threading
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from harness import REPO
from helpers import posefuse, predicted, run
from PIL import Image

from posefuse.inference.predictor import Predictor
from posefuse.inference.video import opened_video

MODEL = REPO / "tests/formats/v1/model"
MILLISECOND = Fraction(1, 1000)


def write_clip(name, times, codec="libx264", size=(96, 64), form=None, aspect=1, **options):
    """Noise, with a white top left corner."""
    with av.open(name, "w", format=form, options=options) as container:
        stream = container.add_stream(codec, 25, width=size[0], height=size[1], options={"g": "5", "bf": "0"})
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.time_base = Fraction(1, 25) if codec in ("mjpeg", "mpeg2video") else MILLISECOND
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for time in (*times, None):
            frame = None
            if time is not None:
                pixels = np.random.default_rng(abs(round(1000 * time))).integers(0, 99, (*size[::-1], 3), np.uint8)
                pixels[:16, :16] = 255
                frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                frame.pts, frame.time_base = round(1000 * time), MILLISECOND
            for packet in stream.encode(frame):
                packet.duration = round(Fraction(1, 25) / packet.time_base)
                container.mux(packet)
    return Path(name)


def predict(*arguments):
    result = posefuse("predict", MODEL, *arguments, "--box", "5,5,50,50", "--out", "poses")
    return result, predicted(Path("poses"))


def frames_of(path):
    with opened_video(Path(path)) as video:
        return list(video.frames())


STEADY = np.arange(40) / 25
UNEVEN = np.r_[np.arange(25) / 25, 1 + np.arange(10) / 5]


@pytest.mark.parametrize(
    ("name", "times", "options"),
    [
        ("phone.mp4", UNEVEN, {}),
        ("screen.mkv", UNEVEN, {}),
        ("browser.webm", UNEVEN, {"codec": "libvpx", "live": "1"}),
        ("00001.MTS", STEADY + 1.4, {"form": "mpegts"}),
        ("trimmed.mp4", STEADY - 0.52, {}),
        ("old.avi", STEADY, {"codec": "mjpeg", "size": (97, 65)}),
    ],
)
def test_a_whole_clip_keeps_each_frames_time_in_its_poses_and_its_overlay(name, times, options):
    result, records = predict(write_clip(name, times, **options))
    shown = times[times > -1e-9] - times[times > -1e-9][0]
    assert result.exit_code == 0, result.stderr
    assert [record["time"] for record in records] == pytest.approx(shown, abs=1e-3)
    overlay = Path("poses", records[0]["overlay"])
    assert [frame.time for frame in frames_of(overlay)] == pytest.approx(shown, abs=1e-3)
    with av.open(overlay) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert container.duration / 1e6 == pytest.approx(shown[-1] + 0.04, abs=0.05)
    *_, last_row = csv.DictReader(Path("poses/predictions.csv").read_text().splitlines())
    assert float(last_row["time"]) == records[-1]["time"]


def test_pixels_are_made_square():
    (wide,) = frames_of(write_clip("b.mp4", [0], aspect="4/3"))
    assert wide.pixels.shape == (64, 128, 3)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "+faststart"}), ("a.mkv", {}), ("a.avi", {"codec": "mjpeg"})]
)
def test_lost_frames_are_reported_and_the_others_keep_their_time(name, options):
    whole = write_clip(name, STEADY, **options).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 85 // 100])
    result, records = predict(name)
    assert (result.exit_code, "cut short" in result.stderr, 20 < len(records) < 40) == (1, True, True)

    start, end = len(whole) * 40 // 100, len(whole) * 55 // 100
    Path(name).write_bytes(whole[:start] + bytes(end - start) + whole[end:])
    result, records = predict(name)
    assert (result.exit_code, "damaged from" in result.stderr) == (1, True)
    assert (len(records) < 40, records[-1]["time"]) == (True, pytest.approx(STEADY[-1]))


def test_no_name_upsets_it():
    names = ["concat:a|b.mp4", "100%d.mp4", os.fsdecode(b"caf\xe9.mp4"), "é" * 120 + ".mp4"]
    content = write_clip("plain.mp4", [0]).read_bytes()
    for name in names:
        Path(name).write_bytes(content)
    result, records = predict(*names)
    assert (result.exit_code, {record["file"] for record in records}) == (0, set(names))


def test_a_tag_that_is_not_utf_8_is_no_obstacle():
    clip = write_clip("a.avi", [0], "mjpeg")
    content = clip.read_bytes()
    assert b"Lavf" in content  # the name of the program that wrote it
    clip.write_bytes(content.replace(b"Lavf", b"caf\xe9"))
    assert len(frames_of(clip)) == 1


def test_a_failed_write_is_an_error_and_keeps_the_poses():
    write_clip("a.avi", STEADY[:15], "mjpeg", (640, 480))
    done = run(f"ulimit -f 100; posefuse predict {MODEL} a.avi --box 5,5,50,50 --out poses", ".", check=False)
    assert (done.returncode, "cannot write" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert (len(predicted(Path("poses"))), list(Path("poses").glob("*.mp4"))) == (15, [])


def test_a_detections_file_keeps_its_track_ids_and_gets_them_where_it_has_none():
    def box(frame, left, **more):
        return {"file_name": "a.mp4", "frame": frame, "bbox": [left + frame, 5, 20, 50], **more}

    boxes = [[box(frame, 2), box(frame, 35), box(frame, 66, track_id=7)][:: (-1) ** frame] for frame in range(6)]
    Path("found.json").write_text(json.dumps([one for some in boxes for one in some]))
    posefuse("predict", MODEL, write_clip("a.mp4", STEADY[:6]), "--detections", "found.json", "--out", "poses")
    assert {(one["person"], one["box"][0] - one["frame"]) for one in predicted(Path("poses"))} == {
        (7, 66),
        (8, 2),
        (9, 35),
    }


def set_matrix(name, a, b, c, d):
    content = Path(name).read_bytes()
    at = content.index(b"tkhd") + 44
    matrix = b"".join(round(value * (1 << 16)).to_bytes(4, signed=True) for value in (a, b, 0, c, d))
    Path(name).write_bytes(content[:at] + matrix + content[at + len(matrix) :])


@pytest.mark.parametrize(
    "matrix", [(x, 0, 0, y) for x in (1, -1) for y in (1, -1)] + [(0, x, y, 0) for x in (1, -1) for y in (1, -1)]
)
def test_every_quarter_turn_and_mirror_is_shown_as_the_matrix_says(matrix):
    """The stored picture's white corner is at (-1, -1) from its centre, and the matrix moves it."""
    a, b, c, d = matrix
    set_matrix(write_clip("a.mp4", [0]), *matrix)
    ((*_, pixels, _, _),) = frames_of("a.mp4")
    down, across = np.argwhere(pixels[..., 0] > 200).mean(axis=0) - np.array(pixels.shape[:2]) / 2
    assert pixels.shape[:2] == ((64, 96) if a else (96, 64))
    assert (np.sign(across), np.sign(down)) == (-a - c, -b - d)


def test_any_other_angle_turns_the_picture_about_its_centre():
    cosine, sine = np.cos(np.pi / 6), np.sin(np.pi / 6)
    set_matrix(write_clip("a.mp4", [0], size=(96, 96)), cosine, sine, -sine, cosine)
    (frame,) = frames_of("a.mp4")
    down, across = np.argwhere(frame.pixels[..., 0] > 200).mean(axis=0) - 47.5
    assert np.degrees(np.arctan2(down, across)) == pytest.approx(-135 + 30, abs=4)


@pytest.mark.parametrize(("name", "codec", "form"), [("pi.h264", "libx264", "h264"), ("cam.mjpeg", "mjpeg", "mjpeg")])
def test_a_raw_stream_is_a_video_also_in_a_folder(name, codec, form):
    Path("camera").mkdir()
    write_clip(f"camera/{name}", STEADY[:7], codec, form=form)
    result, records = predict("camera")
    assert result.exit_code == 0, result.stderr
    assert [record["time"] for record in records] == pytest.approx(STEADY[:7], abs=1e-3)


def test_a_stream_that_changes_its_size_keeps_every_frame_in_its_shape():
    parts = [write_clip(f"{index}.ts", STEADY[:5], size=size) for index, size in enumerate([(96, 64), (64, 128)])]
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = frames_of("joined.ts")
    assert [frame.pixels.shape for frame in frames] == [(64, 96, 3)] * 10
    # Halved, and between two black bars.
    assert frames[-1].pixels[:, :32].max() == 0
    assert frames[-1].pixels[:7, 32:39].min() > 200


def test_hdr_is_as_bright_and_as_colourful_as_ordinary_video_and_its_overlay_is_tagged():
    wanted = np.array([200, 60, 40])
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    light = (203 / 10_000 * to_bt2020 @ (wanted / 255) ** 2.4) ** 0.1593
    signal = ((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.8438  # PQ
    with av.open("hdr.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=96, height=64, pix_fmt="yuv420p10le")
        codec = stream.codec_context
        codec.color_trc, codec.color_primaries, codec.colorspace = 16, 9, 9
        luma = signal @ [0.2627, 0.678, 0.0593]
        values = 64 + 876 * luma, 512 + 896 * (signal[2] - luma) / 1.8814, 512 + 896 * (signal[0] - luma) / 1.4746
        frame = av.VideoFrame(96, 64, "yuv420p10le")
        for plane, value in zip(frame.planes, values, strict=True):
            plane.update(np.full(plane.buffer_size // 2, round(value), np.uint16))
        container.mux([*stream.encode(frame), *stream.encode(None)])
    predict("hdr.mp4")
    (shown,) = frames_of("poses/hdr.pose.mp4")
    assert np.median(shown.pixels, axis=(0, 1)) == pytest.approx(wanted, abs=10)
    with av.open("poses/hdr.pose.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range) == (6, 1, 1, 1)


@pytest.mark.parametrize("suffix", ["gif", "tif", "png", "webp", "avif"])
def test_every_frame_of_a_picture_file_counts(suffix):
    first, *others = (Image.new("RGB", (96, 64), (level,) * 3) for level in (40, 120, 200))
    first.save(f"a.{suffix}", save_all=True, append_images=others, duration=100)
    result, records = predict(f"a.{suffix}")
    step = 1 / 25 if suffix == "tif" else 0.1
    assert (result.exit_code, [record["time"] for record in records]) == (0, pytest.approx([0, step, 2 * step]))
    shown = [np.median(frame.pixels) for frame in frames_of("poses/a.pose.mp4")]
    assert shown == pytest.approx([40, 120, 200], abs=4)


@pytest.mark.parametrize("shape", [(64, 96), (64, 96, 3)])
def test_a_cameras_stack_keeps_one_brightness(shape, monkeypatch):
    monkeypatch.setattr("posefuse.inference.animation.PIXELS_IN_A_BLOCK", 2 * 64 * 96)
    cv2.imwritemulti("stack.tif", [np.full(shape, level, np.uint16) for level in (200, 4095, 800)])
    assert [frame.pixels[0, 0, 0] for frame in frames_of("stack.tif")] == [12, 255, 50]


def test_a_cameras_12_bits_in_a_16_bit_video_are_not_dark():
    with av.open("camera.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=96, height=64, pix_fmt="gray16le")
        frame = av.VideoFrame.from_ndarray(np.full((64, 96), 3276, np.uint16), format="gray16le")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert np.median(frames_of("camera.mkv")[0].pixels) == pytest.approx(204, abs=2)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_a_stack_that_is_cut_short_in_its_second_page_is_no_photo(kind):
    cv2.imwritemulti("stack.tif", [np.random.default_rng(0).integers(0, 255, (64, 96, 3), kind)] * 3)
    content = Path("stack.tif").read_bytes()
    Path("stack.tif").write_bytes(content[: len(content) // 2])
    result, records = predict("stack.tif")
    assert (result.exit_code, "cut short at frame 1" in result.stderr, len(records)) == (1, True, 1)


def test_joined_recordings_play_on_and_frames_in_another_codec_are_counted():
    first = write_clip("first.ts", STEADY[:12]).read_bytes()
    Path("later.ts").write_bytes(first + write_clip("b.ts", 3600 + STEADY[:12]).read_bytes())
    assert [frame.time for frame in frames_of("later.ts")] == pytest.approx(STEADY[:24], abs=1e-3)
    Path("mixed.ts").write_bytes(first + write_clip("c.ts", STEADY[:12], "mpeg2video").read_bytes())
    result, records = predict("mixed.ts")
    assert len(records) < 24
    assert "mixed.ts" in result.stderr


def test_frames_before_one_that_is_too_large_are_done(monkeypatch):
    cv2.imwritemulti("stack.tif", [np.zeros(shape, np.uint8) for shape in ((64, 96), (64, 96), (128, 192))])
    monkeypatch.setattr("posefuse.data.photos.MOST_PIXELS", 10_000)
    result, records = predict("stack.tif")
    assert (result.exit_code, "192 x 128" in result.stderr, len(records)) == (1, True, 2)


def test_python_gets_the_commands_poses_and_may_stop_early():
    _, records = predict(write_clip("a.mp4", STEADY))
    threads, predictor = threading.active_count(), Predictor(MODEL)
    frames = list(predictor.predict_video("a.mp4", [(5, 5, 50, 50)]))
    assert [frame.people[0].keypoints.round(3).tolist() for frame in frames] == [one["keypoints"] for one in records]
    assert [frame.people[0].seen.tolist() for frame in frames] == [one["seen"] for one in records]
    generator = predictor.predict_video("a.mp4", [(5, 5, 50, 50)])
    next(generator)
    generator.close()
    assert threading.active_count() == threads


def test_with_a_file_of_boxes_a_cut_starts_new_people_and_the_main_one_stays():
    scenes = [
        cv2.resize(np.random.default_rng(seed).integers(0, 255, (4, 6, 3), np.uint8), (96, 64)) for seed in (0, 1)
    ]
    for scene in scenes:
        scene[5:55, 5:45] = 200, 30, 30
    first, *others = (Image.fromarray(scenes[number // 3]) for number in range(6))
    first.save("a.tif", save_all=True, append_images=others)
    # The second is by turns a little larger than the first.
    boxes = [[[10, 10, 20, 40], [60, 10, 20, 36 + 8 * (number % 3 == 1)]] for number in range(6)]
    found = [{"file_name": "a.tif", "frame": at, "bbox": box} for at, some in enumerate(boxes) for box in some]
    Path("found.json").write_text(json.dumps(found))
    posefuse("predict", MODEL, "a.tif", "--detections", "found.json", "--people", 1, "--out", "poses")
    assert [(one["person"], one["box"][0]) for one in predicted(Path("poses"))] == [(0, 10)] * 3 + [(2, 10)] * 3


def test_smooth_steadies_the_joints_of_a_video():
    cv2.imwritemulti("a.tif", [np.full((200, 200), 99, np.uint8)] * 40)
    shaking = [{"file_name": "a.tif", "frame": at, "bbox": [70 + at % 2, 70, 50, 50]} for at in range(40)]
    Path("found.json").write_text(json.dumps(shaking))
    jitters = []
    for options in ([], ["--smooth"]):
        posefuse("predict", MODEL, "a.tif", "--detections", "found.json", "--out", "poses", *options)
        across = np.array([one["keypoints"] for one in predicted(Path("poses"))])[..., 0]
        jitters.append(np.median(np.abs(np.diff(across, axis=0))))
    assert jitters[1] < jitters[0] / 2


def test_a_video_with_too_many_pixels_is_refused(monkeypatch):
    write_clip("a.mp4", STEADY[:2])
    monkeypatch.setattr("posefuse.data.photos.MOST_PIXELS", 96 * 64 - 1)
    result = posefuse("predict", MODEL, "a.mp4", "--box", "5,5,50,50", "--out", "poses")
    assert (result.exit_code, "is 96 x 64; the limit" in result.stderr) == (1, True)
