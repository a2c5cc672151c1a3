"""Image descriptors that need no download. Each takes a SIDE x SIDE picture with values in 0-1."""

from functools import cache

import numpy as np
from scipy import fft

from ndcmh.core.arrays import Bytes, Floats

SIDE = 128
SCALES, ORIENTATIONS, GRID = 4, 8, 4
EDGE_BINS = 16  # a power of two
HUES, SATURATIONS, VALUES = 12, 4, 4
SIZES = (512, 256, 192, 108, 20, 9)  # of the parts that `describe` joins


def _pooled(maps: Floats, grid: int) -> Floats:
    """Average the last two axes over a grid x grid lattice."""
    # Not as matrix products: BLAS would start its threads for each of these tiny ones.
    lead, side = maps.shape[:-2], maps.shape[-1]
    rows = maps.reshape(*lead, grid, -1, side).mean(axis=-2)
    return np.asarray(np.einsum("...i->...", rows.reshape(*lead, grid, grid, -1)) * (grid / side))


@cache
def _gabor_bank() -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each scale, the frequencies that it passes and a filter per orientation."""
    bank = []
    for scale in range(SCALES):
        side = SIDE >> scale  # coarse scales have no high frequencies, so their maps can be small
        frequencies = fft.fftfreq(side, 1 / side).astype(int)
        radius = np.hypot(frequencies[:, None], frequencies)
        angle = np.arctan2(frequencies[:, None], frequencies)
        offset = angle - np.arange(ORIENTATIONS)[:, None, None] * np.pi / ORIENTATIONS
        offset = (offset + np.pi) % (2 * np.pi) - np.pi
        filters = np.exp(-3.5 * (radius / (0.3 * side) - 1) ** 2 - np.pi * offset**2) * (radius > 0)
        bank.append((frequencies, filters.astype(np.complex64) / 4**scale))
    return bank


def gist(grey: Floats) -> Floats:
    """Return Gabor energy as (SCALES, ORIENTATIONS, GRID, GRID) (Oliva and Torralba, 2001)."""
    spectrum = fft.fft2((grey - grey.mean()) / (grey.std() + 0.05))
    filtered = (
        spectrum[frequencies].take(frequencies, axis=1) * bank
        for frequencies, bank in _gabor_bank()
    )
    return np.stack([_pooled(np.abs(fft.ifft2(f, overwrite_x=True)), GRID) for f in filtered])


def edge_histogram(grey: Floats) -> Floats:
    """Return gradient strength by direction, as (EDGE_BINS, GRID, GRID)."""
    down, right = np.gradient(grey)
    direction = np.rint(np.arctan2(down, right) * (EDGE_BINS / np.pi)).astype(np.int16)
    cell = np.arange(SIDE, dtype=np.int16) * GRID // SIDE
    bins = ((direction & EDGE_BINS - 1) * GRID + cell[:, None]) * GRID + cell
    strength = np.bincount(bins.ravel(), np.hypot(down, right).ravel(), EDGE_BINS * GRID**2)
    return np.asarray(strength, np.float64).reshape(EDGE_BINS, GRID, GRID)


def colour_histogram(hsv: Bytes) -> Floats:
    """Return the number of pixels in each bin of hue, saturation and value."""
    hue, saturation, value = np.moveaxis(hsv.astype(np.int32), -1, 0)
    # Most pixels of a photograph are dull, so the dull end has the finer steps.
    saturation = (np.sqrt(saturation / np.float32(256)) * SATURATIONS).astype(np.int32)
    bins = ((hue * HUES >> 8) * SATURATIONS + saturation) * VALUES + (value * VALUES >> 8)
    return np.bincount(bins.ravel(), minlength=HUES * SATURATIONS * VALUES).astype(np.float32)


def texture_histogram(grey: Floats) -> Floats:
    """Count the local binary patterns (Ojala et al., 2002) at three scales, ignoring rotation."""
    counts = []
    for picture in (grey, _pooled(grey, SIDE // 2), _pooled(grey, SIDE // 4)):
        side = len(picture) - 2
        threshold = picture[1:-1, 1:-1] + 0.005
        patterns = np.zeros((side, side), np.uint8)
        for y, x in ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)):
            is_brighter = picture[y : y + side, x : x + side] > threshold
            patterns += patterns + is_brighter  # shifts the neighbour's bit in
        pattern_counts = np.bincount(patterns.ravel(), minlength=256)
        counts.append(np.bincount(_rotation_classes(), pattern_counts) / side**2)
    return np.concatenate(counts)


@cache
def _rotation_classes() -> np.ndarray:
    """Number each 8-bit pattern, from 0 to 35, by the least of its rotations."""
    doubled = np.arange(256)[:, None] * 257
    return np.unique((doubled >> np.arange(8) & 255).min(axis=1), return_inverse=True)[1]


def _rotation_invariant(histogram: Floats) -> Floats:
    """Pool (..., direction, y, x) over the picture, and keep what rotating it would not change."""
    return np.asarray(np.abs(fft.rfft(histogram.mean(axis=(-2, -1)))))


def describe(grey: Floats, hsv: Bytes) -> Floats:
    """Return all the descriptors as one vector: the square roots of histograms that sum to 1."""
    energy = gist(grey)
    edges = edge_histogram(grey)
    parts = [energy, edges, colour_histogram(hsv), texture_histogram(grey)]
    parts += [_rotation_invariant(energy), _rotation_invariant(edges)]
    return np.concatenate([np.sqrt(p.ravel() / (p.sum() + 1e-9)) for p in parts], dtype=np.float32)
