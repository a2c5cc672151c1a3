"""Log-mel statistics of a sound."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ndcmh.core import limits
from ndcmh.core.arrays import Floats
from ndcmh.core.matrices import BLOCK_CELLS, as_float32, row_blocks
from ndcmh.core.media import Medium
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor, dense_reading_bytes
from ndcmh.features.sound_files import opened_sound

BANDS = 40
CEPSTRA = 13  # coefficients kept for each segment
SEGMENTS = 6  # equal parts of the sound's length
FRAME_S, HOP_S = 0.025, 0.010
LOWEST_HZ, HIGHEST_HZ = 60, 4000  # what every recording has, so that the sample rate cannot matter
N_FEATURES = 3 * BANDS + SEGMENTS * CEPSTRA
SPECTRUM_BYTES_PER_SAMPLE = 32  # of a frame: windowed, padded, transformed and squared


def open_sound(item: Any) -> tuple[Floats, int]:
    """Return the mono float32 samples and the sample rate of a path or a file's bytes.

    Raises:
        InvalidInputError: The sound is unreadable, silent or past a limit.
    """
    with opened_sound(item) as sound:
        samples = sound.decode()
    if not 0 < _peak(samples) < np.inf:
        raise InvalidInputError("the sound is silent, empty or damaged")
    return samples, sound.rate


def _peak(samples: Floats) -> np.float32:
    """Return the largest magnitude, or NaN if any sample is, without copying the samples."""
    return np.float32(np.maximum(samples.max(initial=0), -samples.min(initial=0)))


def _framing(n_samples: int, rate: int) -> tuple[int, int, int]:
    """Return the samples in a frame, those from one frame to the next, and the number of frames."""
    hop = round(HOP_S * rate)
    return round(FRAME_S * rate), hop, n_samples // hop + 1


@lru_cache(8)
def _mel_filters(frame: int, rate: int) -> Floats:
    """Return (frequencies, BANDS) triangular filters, evenly spaced on the mel scale."""
    low, high = np.log1p(np.array([LOWEST_HZ, HIGHEST_HZ]) / 700)
    mels = np.log1p(fft.rfftfreq(2 * frame, 1 / rate) / 700)
    position = (mels - low) / (high - low) * (BANDS + 1)
    return as_float32((1 - np.abs(position[:, None] - np.arange(1, BANDS + 1))).clip(0))


def log_mel(samples: Floats, rate: int) -> Floats:
    """Return (frames, BANDS) log energies relative to the highest, without silence at the ends."""
    frame, hop, n_frames = _framing(len(samples), rate)
    window = np.hamming(frame).astype(np.float32)
    filters = _mel_filters(frame, rate)
    peak = _peak(samples)
    energy = np.empty((n_frames, BANDS), np.float32)
    for part in row_blocks(n_frames, frame):
        span = (len(energy[part]) - 1) * hop + frame
        level = samples[part.start * hop :][:span] / peak
        frames = sliding_window_view(np.pad(level, (0, span - len(level))), frame)[::hop]
        energy[part] = np.abs(fft.rfft(frames * window, 2 * frame)) ** 2 @ filters + 1e-12
    totals = energy.sum(axis=1)
    loud = np.flatnonzero(totals >= 1e-3 * totals.max())
    bands = energy[loud[0] : loud[-1] + 1]
    bands /= energy.max()
    bands += 1e-6
    return np.log(bands, out=bands)


def _mean_change(bands: Floats) -> Floats:
    """Return how much each band moves from one frame to the next, on average."""
    steps = np.zeros_like(bands)
    np.subtract(bands[1:], bands[:-1], out=steps[1:])
    return np.asarray(np.abs(steps, out=steps).mean(axis=0))


def _segment_cepstra(bands: Floats) -> Floats:
    """Return the mean cepstrum of each of SEGMENTS equal parts, which may share a frame."""
    cepstra = fft.dct(bands - bands.mean(axis=0), norm="ortho", overwrite_x=True)[:, :CEPSTRA]
    segments = np.arange(len(bands)).repeat(SEGMENTS).reshape(SEGMENTS, -1)
    return np.concatenate([cepstra[frames].mean(axis=0) for frames in segments])


@dataclass(frozen=True)
class AudioFeatures(Extractor):
    """Each band's mean, spread and rate of change, and the cepstrum of each sixth of the sound."""

    medium: ClassVar[Medium] = "audio"

    def read(self, item: Any) -> Floats:
        bands = log_mel(*open_sound(item))
        parts = bands.mean(axis=0), bands.std(axis=0), _mean_change(bands), _segment_cepstra(bands)
        return np.concatenate(parts)

    def memory_needed(self, item: Any) -> int:
        with opened_sound(item) as sound:
            frame, _, n_frames = _framing(sound.n_samples, sound.rate)
        mono_bytes, band_bytes = 4 * sound.n_samples, 4 * BANDS * n_frames
        spectra = SPECTRUM_BYTES_PER_SAMPLE * min(n_frames * frame, BLOCK_CELLS)
        filters = 4 * 8 * BANDS * frame  # made in four steps, in float64
        summary = 3 * band_bytes
        analysis = max(mono_bytes + band_bytes, summary) + spectra + filters
        return limits.MIB + sound.file_bytes + max(sound.decoding_bytes, analysis)

    def reading_bytes(self, item: Any) -> int:
        return dense_reading_bytes(N_FEATURES)

    def matrix(self, readings: Sequence[Floats]) -> Floats:
        return np.array(readings, np.float32).reshape(-1, N_FEATURES)
