"""Log-mel statistics of a sound."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy import fft

from ndcmh import limits
from ndcmh.arrays import Floats
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor
from ndcmh.matrices import blocks, single
from ndcmh.media import Medium

BANDS, CEPSTRA, STRETCHES = 40, 13, 6
FRAME_S, HOP_S = 0.025, 0.010
LOWEST_HZ, HIGHEST_HZ = 60, 4000  # what every recording has, so that the sample rate cannot matter
N_FEATURES = 3 * BANDS + STRETCHES * CEPSTRA


def open_sound(item: Any) -> tuple[Floats, int]:
    """Return the mono samples and sample rate of a path or a file's bytes."""
    import soundfile  # loads libsndfile, which models without sound do not need

    if not isinstance(item, bytes | str | os.PathLike):
        raise InvalidInputError(f"a sound is a path or a file's bytes, not {type(item)}")
    try:
        data = item if isinstance(item, bytes) else Path(item).read_bytes()
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            limits.AUDIO_SAMPLES.check(file.frames * file.channels)
            samples, rate = file.read(dtype="float32", always_2d=True).mean(axis=1), file.samplerate
    except (soundfile.LibsndfileError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.error_string
        raise InvalidInputError(f"cannot read the sound: {reason}") from None
    if not 1000 <= rate <= 768_000 or not np.isfinite(samples).all() or not samples.any():
        raise InvalidInputError("the sound is silent, empty or damaged")
    return samples, rate


@lru_cache(8)
def _mel_filters(frame: int, rate: int) -> Floats:
    """Return (frequencies, BANDS) triangular filters, evenly spaced on the mel scale."""
    low, high = np.log1p(np.array([LOWEST_HZ, HIGHEST_HZ]) / 700)
    position = (
        (np.log1p(fft.rfftfreq(2 * frame, 1 / rate) / 700) - low) / (high - low) * (BANDS + 1)
    )
    return single((1 - np.abs(position[:, None] - np.arange(1, BANDS + 1))).clip(0))


def log_mel(samples: Floats, rate: int) -> Floats:
    """Return (frames, BANDS) log energies relative to the loudest, less the quiet at both ends."""
    frame, hop = round(FRAME_S * rate), round(HOP_S * rate)
    level = np.pad(samples / np.abs(samples).max(), (0, frame))
    frames = np.lib.stride_tricks.sliding_window_view(level, frame)[::hop]
    window, filters = np.hamming(frame).astype(np.float32), _mel_filters(frame, rate)
    spectra = (fft.rfft(frames[part] * window, 2 * frame) for part in blocks(len(frames), frame))
    energy = np.concatenate([np.abs(spectrum) ** 2 @ filters for spectrum in spectra]) + 1e-12
    loud = np.flatnonzero(energy.sum(axis=1) >= 1e-3 * energy.sum(axis=1).max())
    return np.asarray(np.log(energy[loud[0] : loud[-1] + 1] / energy.max() + 1e-6))


@dataclass(frozen=True)
class AudioFeatures(Extractor):
    """Each band's mean, spread and rate of change, and the cepstrum of each sixth of the sound."""

    medium: ClassVar[Medium] = "audio"

    def read(self, item: Any) -> Floats:
        bands = log_mel(*open_sound(item))
        change = np.abs(np.diff(bands, axis=0, prepend=bands[:1])).mean(axis=0)
        cepstra = fft.dct(bands - bands.mean(axis=0), norm="ortho")[:, :CEPSTRA]
        course = np.repeat(cepstra, STRETCHES, axis=0).reshape(STRETCHES, -1, CEPSTRA).mean(axis=1)
        return np.concatenate([bands.mean(axis=0), bands.std(axis=0), change, course.ravel()])

    def matrix(self, readings: Sequence[Floats]) -> Floats:
        return np.array(readings, np.float32).reshape(-1, N_FEATURES)
