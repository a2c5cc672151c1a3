"""Decoding sounds within limits: with libsndfile, and with FFmpeg what that cannot read."""

import io
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ndcmh.core import limits
from ndcmh.core.arrays import Floats
from ndcmh.core.formats import open_container
from ndcmh.errors import InvalidInputError

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream

LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
DECODER_BYTES_PER_CHANNEL = 256 * 1024
FFMPEG_BYTES = 64 * limits.MIB  # its index of the packets, its decoder, and a frame
MOST_DAMAGED_SHARE = 0.1  # of the packets, as at the ends of a recorded broadcast
UNKNOWN_LENGTH = 2**63 - 1  # as libsndfile gives it for a FLAC file that was written to a pipe
# The counts in an MP4 header, for each of which FFmpeg makes an entry in its index as it opens it.
_PACKET_COUNT = re.compile(rb"(?:stsz\0{4}.{4}|trun[\0\1]\0..)(.{4})", re.DOTALL)


class Sound(NamedTuple):
    """An open sound that is within the limits.

    Attributes:
        n_samples: The most samples that `decode` returns.
        rate: The samples in a second.
        file_bytes: The file's size.
        decoding_bytes: The most memory that `decode` takes.
        decode: Returns the mean of the channels.
    """

    n_samples: int
    rate: int
    file_bytes: int
    decoding_bytes: int
    decode: Callable[[], Floats]


@contextmanager
def opened_sound(item: Any) -> Iterator[Sound]:
    """Yield the sound of a path or a file's bytes. Its failures are InvalidInputError."""
    import soundfile  # loads libsndfile, which models without sound do not need

    if not isinstance(item, bytes | str | os.PathLike):
        raise InvalidInputError(f"a sound is a path or a file's bytes, not {type(item)}")
    try:
        data = item if isinstance(item, bytes) else Path(item).read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read the sound: {error.strerror}") from None
    with ExitStack() as stack:
        try:
            file = stack.enter_context(soundfile.SoundFile(io.BytesIO(data)))
        except soundfile.LibsndfileError:
            file = None
        if file is None or file.frames == UNKNOWN_LENGTH:
            yield stack.enter_context(_ffmpeg_sound(data))
            return
        try:
            yield _libsndfile_sound(file, len(data))
        except soundfile.LibsndfileError as error:
            raise InvalidInputError(f"cannot read the sound: {error.error_string}") from None


def _check(n_samples: int, channels: int, rate: int) -> None:
    limits.AUDIO_SAMPLES.check(n_samples * channels)
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise InvalidInputError(
            f"the sound has {rate:,} samples a second; "
            f"resample it to between {LOWEST_RATE:,} and {HIGHEST_RATE:,}"
        )
    limits.AUDIO_SECONDS.check(math.ceil(n_samples / rate))


def _libsndfile_sound(file: Any, file_bytes: int) -> Sound:
    n_samples, channels = int(file.frames), int(file.channels)
    _check(n_samples, channels, file.samplerate)

    def decode() -> Floats:
        samples = file.read(dtype="float32")
        return np.asarray(samples.mean(axis=1) if samples.ndim == 2 else samples)

    decoding_bytes = 4 * n_samples * (channels + 1) + DECODER_BYTES_PER_CHANNEL * channels
    return Sound(n_samples, file.samplerate, file_bytes, decoding_bytes, decode)


@contextmanager
def _ffmpeg_sound(data: bytes) -> Iterator[Sound]:
    import av

    limits.AUDIO_PACKETS.check(
        sum(int.from_bytes(found[1]) for found in _PACKET_COUNT.finditer(data))
    )
    try:
        with open_container(io.BytesIO(data)) as container:
            n_samples, rate = _measure(container)
        n_samples += rate  # a decoder may add padding
        decoding_bytes = 4 * n_samples + FFMPEG_BYTES
        yield Sound(
            n_samples, rate, len(data), decoding_bytes, lambda: _decode(data, n_samples, rate)
        )
    except av.FFmpegError:
        raise InvalidInputError("cannot read the sound: it is damaged, or is no sound") from None


def _main_stream(container: Any) -> "AudioStream":
    stream = container.streams.best("audio")
    if stream is None or stream.codec_context is None:
        raise InvalidInputError("cannot read the sound: the file holds none that can be decoded")
    return cast("AudioStream", stream)


def _measure(container: Any) -> tuple[int, int]:
    """Return the number of samples, by the packets since a header may not know it, and the rate."""
    stream = _main_stream(container)
    rate, channels = stream.codec_context.sample_rate, stream.codec_context.channels
    samples_per_tick = float(stream.time_base or 0) * rate
    in_packets = n_samples = 0
    first = None
    _check(n_samples, channels, rate)
    for packet in container.demux(stream):
        # Either the durations or the times may be missing, or rounded to milliseconds.
        in_packets += packet.duration or 0
        first = packet.pts if first is None else first
        spanned = 0 if packet.pts is None else packet.pts - first + (packet.duration or 0)
        n_samples = max(n_samples, math.ceil(max(in_packets, spanned) * samples_per_tick))
        _check(n_samples, channels, rate)
    return n_samples, rate


def _decode(data: bytes, n_samples: int, rate: int) -> Floats:
    import av

    samples = np.empty(n_samples, np.float32)
    n_filled = 0
    resampler, form = None, None
    with open_container(io.BytesIO(data)) as container:
        for frame in _frames(container):
            if resampler is None or form != (frame.format.name, frame.layout.name, frame.rate):
                form = frame.format.name, frame.layout.name, frame.rate  # a broadcast's can change
                resampler = av.AudioResampler("flt", frame.layout, rate)
            for part in resampler.resample(frame):
                if n_filled + part.samples > n_samples:
                    raise InvalidInputError("cannot read the sound: it is longer than it says")
                channels = part.to_ndarray().reshape(part.samples, -1)
                samples[n_filled : n_filled + part.samples] = channels.mean(axis=1)
                n_filled += part.samples
    return samples[:n_filled]


def _frames(container: Any) -> Iterator["AudioFrame"]:
    """Decode the sound. As a player does, pass over a few damaged packets."""
    import av

    n_packets = n_damaged = 0
    for packet in container.demux(_main_stream(container)):
        n_packets += 1
        try:
            yield from packet.decode()
        except av.FFmpegError:
            n_damaged += 1
    if n_damaged > MOST_DAMAGED_SHARE * n_packets:
        raise InvalidInputError("cannot read the sound: much of it is damaged")
