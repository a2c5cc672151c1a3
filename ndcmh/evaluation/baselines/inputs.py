"""The dense, centred features that the linear baselines start from."""

from collections.abc import Mapping

import numpy as np

from ndcmh.arrays import Floats, Matrix
from ndcmh.hashing.correlation import principal_axes
from ndcmh.matrices import Centred, dense

WIDEST = 512


class Inputs:
    """Centres each view. One wider than `widest` is cut to its first principal components."""

    def __init__(
        self, views: Mapping[str, Matrix], rng: np.random.Generator, widest: int = WIDEST
    ) -> None:
        self.means, self.axes = {}, {}
        for name, view in views.items():
            centred = Centred(view)
            self.means[name] = centred.mean
            if view.shape[1] > widest:
                self.axes[name] = principal_axes(centred, widest, rng)[0]
        self.train = {name: self(name, view) for name, view in views.items()}

    def __call__(self, modality: str, features: Matrix) -> Floats:
        mean, axes = self.means[modality], self.axes.get(modality)
        return np.asarray(dense(features) - mean if axes is None else features @ axes - mean @ axes)
