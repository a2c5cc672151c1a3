"""Sampling the frames of a video as pictures. `ndcmh.core.frames` names them."""

import io
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from ndcmh.core import limits
from ndcmh.core.formats import moving_pictures, open_container
from ndcmh.errors import InvalidInputError

INTERVAL_MS = 2000
ROUNDING_MS = 0.01  # more than floating point loses, which would seek a whole key frame too far
SHORT_SIDE, LONG_SIDE = 384, 1024  # the most pixels along a sampled frame's sides
JPEG_QUALITY = 85
SCALING = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.BITEXACT

# A frame repeats another unless this share of a grid's cells differ by more than this of 255.
GRID, CHANGED_SHARE, CHANGED_LEVEL = (48, 48), 0.005, 16

PathName = str | os.PathLike[str]


class Frame(NamedTuple):
    """A picture from a video: its time in seconds, to the millisecond, and a JPEG file of it."""

    time_s: float
    jpeg: bytes


class _Sample(NamedTuple):
    """The time of a frame, and that of the key frame from which it is decoded."""

    time_ms: int
    key_ms: int


def sample_frames(path: PathName) -> Iterator[Frame]:
    """Yield a frame from every two seconds of a video, but none that repeats the last one yielded.

    Frames are upright, have square pixels, and are at most 384 pixels on the shorter side.

    Raises:
        InvalidInputError: The file is no video, is damaged or cut short, or is past a limit.
    """
    with _opened(path) as video:
        last_grid = None
        for time_ms, picture in video.pictures(video.samples()):
            grid = np.asarray(picture.resize(GRID, Image.Resampling.BOX), np.int16)
            if last_grid is None or _differ(grid, last_grid):
                last_grid = grid
                yield Frame(time_ms / 1000, _jpeg(picture))


def frame_at(path: PathName, time_s: float) -> bytes:
    """Return the JPEG file of the frame shown at a time: the same bytes that `sample_frames` gave.

    Raises:
        InvalidInputError: The file is no video, is damaged or past a limit, or has no such time.
    """
    with _opened(path) as video:
        if not 0 <= time_s <= (video.stated_s or limits.VIDEO_SECONDS.most) + 1:
            raise InvalidInputError(f"the video has no frame at {time_s} s")
        time_ms = round(time_s * 1000)
        [(_, picture)] = video.pictures([_Sample(time_ms, time_ms)])
        return _jpeg(picture)


def middle_frame(path: PathName) -> Frame:
    """Return the one frame that stands for a whole video. It raises as `sample_frames` does."""
    with _opened(path) as video:
        samples = video.samples()
        [(time_ms, picture)] = video.pictures([samples[len(samples) // 2]])
        return Frame(time_ms / 1000, _jpeg(picture))


def _differ(grid: np.ndarray, other: np.ndarray) -> bool:
    return bool((np.abs(grid - other).max(axis=2) > CHANGED_LEVEL).mean() > CHANGED_SHARE)


def _jpeg(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


@contextmanager
def _opened(path: PathName) -> Iterator["_Video"]:
    """Yield a video whose header is within the limits. Its failures are InvalidInputError."""
    try:
        limits.VIDEO_BYTES.check(Path(path).stat().st_size)
        with Path(path).open("rb") as file, open_container(file, limits.VIDEO_PIXELS.most) as video:
            yield _Video(video)
    except av.FFmpegError:
        raise InvalidInputError("cannot read the video: it is damaged, or is no video") from None
    except OSError as error:
        raise InvalidInputError(f"cannot read the video: {error.strerror}") from None


class _Video:
    """An open video. Its times are whole milliseconds from the start, as a player counts them."""

    def __init__(self, container: InputContainer) -> None:
        stream = moving_pictures(container)
        if stream is None or stream.codec_context is None or stream.time_base is None:
            raise InvalidInputError("the file holds no video that can be decoded")
        self.stated_s = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # whose duration FFmpeg shortens if the file is cut
            self.stated_s = max(self.stated_s, float(stream.frames * stream.time_base))
        start_s = (container.start_time or 0) / av.time_base
        limits.VIDEO_SECONDS.check(math.ceil(self.stated_s - start_s))  # Matroska states the end
        limits.VIDEO_PIXELS.check(stream.codec_context.width * stream.codec_context.height)
        stream.codec_context.options = {"max_pixels": str(limits.VIDEO_PIXELS.most)}
        self._container = container
        self._stream = stream
        self._tick_ms = 1000 * float(stream.time_base)
        self._start_ms = 1000 * start_s
        self._aspect = float(stream.sample_aspect_ratio or 1)  # before decoding can change it
        self._scaler = VideoReformatter()

    def _time_ms(self, ticks: int) -> int:
        """Round up, so that a player which is sent to this time shows this frame."""
        return math.ceil(ticks * self._tick_ms - self._start_ms - ROUNDING_MS)

    def samples(self) -> list[_Sample]:
        """Choose a frame in each interval without decoding any: a key frame, or else the first.

        A key frame decodes by itself, where another needs all those since the last key frame.
        """
        chosen: dict[int, tuple[bool, _Sample]] = {}
        key_ms = None
        end_s = 0.0
        for packet in self._container.demux():
            if packet.pts is None or packet.time_base is None:
                continue
            end_s = max(end_s, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            if packet.stream_index != self._stream.index:
                continue
            time_ms = self._time_ms(packet.pts)
            limits.VIDEO_SECONDS.check(time_ms // 1000)
            if packet.is_keyframe:
                key_ms = time_ms
            if key_ms is not None and time_ms >= max(key_ms, 0):
                candidate = not packet.is_keyframe, _Sample(time_ms, key_ms)
                interval = time_ms // INTERVAL_MS
                chosen[interval] = min(candidate, chosen.get(interval, candidate))
        if end_s < 0.9 * self.stated_s - 0.5:
            raise InvalidInputError(
                f"the video is cut short: it ends at {end_s:.1f} s of {self.stated_s:.1f} s"
            )
        if not chosen:
            raise InvalidInputError("the video has no frames")
        return sorted(sample for _, sample in chosen.values())

    def pictures(self, samples: list[_Sample]) -> Iterator[tuple[int, Image.Image]]:
        """Yield the time and picture of each sample. Those with one key frame share a decoding."""
        key_ms = None
        for sample in samples:
            if sample.key_ms != key_ms:
                key_ms = sample.key_ms
                frames = self._frames_from(key_ms)
                shown = None
            for time_ms, frame in frames:
                if time_ms > sample.time_ms and shown is not None:
                    frames = chain([(time_ms, frame)], frames)
                    break
                shown = frame
                if time_ms >= sample.time_ms:
                    break
            if shown is None:
                raise InvalidInputError(f"the video is damaged at {sample.time_ms / 1000} s")
            yield sample.time_ms, self._picture(shown)

    def _frames_from(self, time_ms: int) -> Iterator[tuple[int, av.VideoFrame]]:
        """Decode from a key frame at or before a time. As a player does, pass over damage."""
        for packet in self._packets_from(time_ms):
            frames = []
            with suppress(av.FFmpegError):
                frames = self._stream.decode(packet)
            for frame in frames:
                if frame.pts is not None:
                    yield self._time_ms(frame.pts), frame

    def _packets_from(self, time_ms: int) -> Iterator["av.Packet[av.VideoStream]"]:
        """Seek further and further back, since a file without an index may land too late."""
        back_ms = 0
        while True:
            ticks = (time_ms - back_ms + self._start_ms + ROUNDING_MS) / self._tick_ms
            is_at_start = back_ms > time_ms + 1000
            try:
                self._container.seek(math.floor(ticks), stream=self._stream)
            except av.FFmpegError:  # some formats refuse a time before their first frame
                self._container.seek(0, stream=self._stream, backward=False)
            packets = self._container.demux(self._stream)
            for packet in packets:
                if packet.pts is None:
                    continue
                is_late = self._time_ms(packet.pts) > time_ms
                if packet.is_keyframe and (is_at_start or not is_late):
                    return chain([packet], packets)
                if is_late and not is_at_start:
                    break
            if is_at_start:
                return iter(())
            back_ms = 2 * back_ms + 250

    def _picture(self, frame: av.VideoFrame) -> Image.Image:
        width, height = frame.width * self._aspect, frame.height
        scale = min(1, SHORT_SIDE / min(width, height), LONG_SIDE / max(width, height))
        size = max(1, round(width * scale)), max(1, round(height * scale))
        scaled = self._scaler.reformat(frame, *size, "rgb24", interpolation=SCALING)
        return Image.fromarray(_upright(scaled.to_ndarray(), frame))


def _upright(pixels: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Turn and mirror by the frame's display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
