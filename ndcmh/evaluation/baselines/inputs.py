"""The dense, centred features that the linear baselines start from."""

from collections.abc import Mapping

import numpy as np

from ndcmh.core.arrays import Floats, Matrix
from ndcmh.core.matrices import Centred, dense
from ndcmh.hashing.pca import principal_axes

MAX_WIDTH = 512


class CentredViews:
    """Centres each view. One wider than `max_width` is cut to its first principal components.

    A view whose total variance is outside `variances` is scaled to the nearer bound.
    `train` holds the prepared training views, and a call prepares further rows of one.
    """

    def __init__(
        self,
        views: Mapping[str, Matrix],
        rng: np.random.Generator,
        max_width: int = MAX_WIDTH,
        variances: tuple[float, float] = (0, np.inf),
    ) -> None:
        self.means, self.axes = {}, {}
        self.scales = dict.fromkeys(views, 1.0)
        for name, view in views.items():
            centred = Centred(view)
            self.means[name] = centred.mean
            variance = centred.squared_norm / view.shape[0]
            if variance > 0:
                self.scales[name] = float(np.clip(variance, *variances) / variance) ** 0.5
            if view.shape[1] > max_width:
                self.axes[name] = principal_axes(view, max_width, rng)[0]
        self.train = {name: self(name, view) for name, view in views.items()}

    def __call__(self, modality: str, features: Matrix) -> Floats:
        mean, axes = self.means[modality], self.axes.get(modality)
        centred = dense(features) - mean if axes is None else features @ axes - mean @ axes
        centred *= self.scales[modality]
        return np.asarray(centred)
