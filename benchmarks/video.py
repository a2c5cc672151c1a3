"""Sampling generated videos beside decoding every frame, and telling what files hold.

python benchmarks/video.py
"""

import io
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from PIL import Image

from harness import heading, race, row
from ndcmh.core.media import file_medium, named_medium
from ndcmh.features.video import INTERVAL_MS, JPEG_QUALITY, frame_at, sample_frames

WIDTH, HEIGHT, RATE, SECONDS = 1280, 720, 30, 20
SAMPLED_SIZE = 683, 384
N_FILES = 10_000


def write_pan(path, key_interval_s):
    """Write an H.264 video that pans across a random texture."""
    coarse = np.random.default_rng(0).integers(0, 256, (90, 480, 3), np.uint8)
    scene = np.asarray(Image.fromarray(coarse).resize((3 * WIDTH, HEIGHT)))
    options = {"preset": "superfast", "g": str(key_interval_s * RATE), "sc_threshold": "0"}
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", RATE, options, width=WIDTH, height=HEIGHT)
        for number in range(RATE * SECONDS):
            pixels = np.ascontiguousarray(scene[:, 4 * number :][:, :WIDTH])
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())


def decode_every_frame(path):
    """The usual loop, with as many pictures of the same size."""
    with av.open(str(path)) as file:
        for number, frame in enumerate(file.decode(video=0)):
            if number % (RATE * INTERVAL_MS // 1000) == 0:
                picture = frame.reformat(*SAMPLED_SIZE, "rgb24").to_image()
                picture.save(io.BytesIO(), "JPEG", quality=JPEG_QUALITY)


def sampled(path):
    return list(sample_frames(path))


def videos(folder):
    columns = "Key frame every, s", "Frames", "sample_frames, ms", "Every frame, ms", "frame_at, ms"
    heading(f"Sampling {SECONDS} s of 720p H.264", *columns)
    for key_interval_s in (1, 5, 10):
        write_pan(path := folder / "pan.mp4", key_interval_s)
        frames = sampled(path)
        seconds = race(
            partial(sampled, path),
            partial(decode_every_frame, path),
            partial(frame_at, path, frames[-1].time_s),
            rounds=3,
        )
        row(key_interval_s, len(frames), *(round(1000 * each) for each in seconds))


def kinds(folder):
    paths = [str(folder / f"{number}.jpg") for number in range(N_FILES)]
    Image.new("RGB", (64, 64)).save(jpeg := io.BytesIO(), "JPEG")
    for path in paths:
        Path(path).write_bytes(jpeg.getvalue())
    seconds = race(
        lambda: list(map(named_medium, paths)),
        lambda: list(map(file_medium, paths)),
        lambda: [Image.open(path).close() for path in paths],
        rounds=3,
    )
    heading("Telling that a file is a picture", "By name, µs", "By contents, µs", "Image.open, µs")
    row(*(round(1e6 * each / N_FILES, 1) for each in seconds))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        videos(Path(scratch))
        kinds(Path(scratch))
