"""From a kernel machine's outputs to the vectors that are stored and asked with."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ndcmh.core.arrays import Flags, Floats
from ndcmh.core.matrices import squared_norms, unit_rows
from ndcmh.errors import InvalidInputError

SOFTMAX = "softmax"  # for classes that exclude each other
SIGMOID = "sigmoid"  # for a few labels that an item may have together
LINEAR = "linear"  # for hundreds of labels, whose probabilities would not compress well
SQUARE = "square"  # the same, with sharper queries
COSINE = "cosine"  # for yet more labels, when each output is a mixture of them
CALIBRATED = (SOFTMAX, SIGMOID)
LINKS = (*CALIBRATED, LINEAR, SQUARE, COSINE)

# An item stores this power of its probabilities, so that the small ones keep their order.
STORED_POWER = 1 / 3
ASKED_POWER = 0.7  # the same for a query among exclusive classes
RARITY_POWER = 0.4  # by how much such a query favours small classes, which regression underrates
SHORT_QUERY = 0.5  # a query below this share of the usual length says little about the labels
MIN_SLOPE, MAX_SLOPE = 1.0, 1000.0
TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Calibration:
    """How one modality's outputs become label scores.

    Attributes:
        link: One of LINKS. Those that are CALIBRATED make probabilities of
            `slope * outputs + offset`.
        emphasis: (outputs,), by which a query's scores are multiplied.
        centre: (outputs,), subtracted from an item's scores.
        item_length: What they are then divided by. Each modality's items thus have a mean squared
            length of 1, and an unsure modality gets as much from the bits as a sure one.
        query_length: The root mean square length of the modality's queries.
    """

    link: str
    slope: float
    offset: float
    emphasis: Floats
    centre: Floats
    item_length: float
    query_length: float

    def __post_init__(self) -> None:
        if self.link not in LINKS:
            raise InvalidInputError(f"link must be one of {LINKS}, not {self.link!r}")

    @classmethod
    def fit(cls, link: str, held_out: Floats, targets: Floats, labelled: Flags) -> Self:
        """Fit to the (n, outputs) `held_out` outputs of rows whose true values are `targets`."""
        slope, offset = 1.0, 0.0
        if link in CALIBRATED:
            slope, offset = _most_likely(link, held_out[labelled], targets[labelled])
        emphasis = np.ones(held_out.shape[1])
        if link == SOFTMAX:
            sizes = targets.sum(axis=0, dtype=np.float64).clip(1)
            emphasis = (sizes.mean() / sizes) ** RARITY_POWER
        unscaled = cls(link, slope, offset, emphasis, np.zeros(held_out.shape[1]), 1.0, 1.0)
        items = unscaled.item_vectors(held_out)
        centre = items.mean(axis=0, dtype=np.float64)
        return replace(
            unscaled,
            centre=centre,
            item_length=_usual_length(items - centre),
            query_length=_usual_length(unscaled._query_scores(held_out)),
        )

    def expected(self, outputs: Floats) -> Floats:
        """Return the expected targets, which are probabilities if the link is CALIBRATED."""
        if self.link not in CALIBRATED:
            return outputs
        return _probabilities(self.link, self.slope * outputs + self.offset)

    def item_vectors(self, outputs: Floats) -> Floats:
        """Return the vectors that the codes of items with these outputs stand for."""
        scores: Floats
        if self.link == COSINE:
            scores = unit_rows(outputs)
        elif self.link not in CALIBRATED:
            # Halfway to unit length: a product favours frequent labels, and a cosine unsure items.
            scores = outputs / (squared_norms(outputs)[:, None] ** 0.25 + TINY)
        else:
            scores = self.expected(outputs) ** STORED_POWER
        if self.link == SOFTMAX:
            scores = _centred_rows(scores)
        return np.asarray((scores - self.centre) / self.item_length)

    def query_vectors(self, outputs: Floats) -> Floats:
        """Return vectors of length 1, or less for queries that say little about the labels."""
        scores = self._query_scores(outputs)
        lengths = np.sqrt(squared_norms(scores))[:, None]
        divisors = np.maximum(lengths, SHORT_QUERY * self.query_length)
        if self.link == SOFTMAX:
            # A query that fits no class fades fast, so that the detail bits answer it.
            scores = scores * np.square(lengths / divisors)
        return np.asarray(scores / divisors)

    def _query_scores(self, outputs: Floats) -> Floats:
        scores = self.expected(outputs)
        if self.link == SOFTMAX:
            return _centred_rows(self.emphasis * scores**ASKED_POWER)
        if self.link == SQUARE:  # what a query asks for then stands out from the many others
            return np.square(np.maximum(scores, 0))
        return scores

    def with_further_outputs(self, count: int) -> Self:
        """Return the calibration for `count` more labels, centred where an item has none."""
        absent = 0.0
        if self.link == SIGMOID:
            absent = self.expected(np.zeros((1, 1))).item() ** STORED_POWER
        return replace(
            self,
            emphasis=np.pad(self.emphasis, (0, count), constant_values=1),
            centre=np.pad(self.centre, (0, count), constant_values=absent),
        )


def _centred_rows(scores: Floats) -> Floats:
    return np.asarray(scores - scores.sum(axis=1, keepdims=True) / scores.shape[1])


def _probabilities(link: str, logits: Floats) -> Floats:
    if link == SIGMOID:
        return np.asarray(1 / (1 + np.exp(np.minimum(-logits, 80))))
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _most_likely(link: str, outputs: Floats, flags: Floats) -> tuple[float, float]:
    """Return the slope and offset under which `flags` are most likely (Platt scaling)."""
    from scipy import optimize, special  # a fog node does without them

    outputs = outputs.astype(np.float64)
    doubt = 1 / (len(flags) + 2)  # keeps the slope finite if no output is wrong
    truth = (1 - doubt) * flags + doubt * flags.mean()

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits = parameters[0] * outputs + parameters[1]
        totals = special.logsumexp(logits, axis=1) if link == SOFTMAX else np.logaddexp(0, logits)
        errors = _probabilities(link, logits) - truth
        loss = totals.sum() - np.vdot(truth, logits)
        return loss / len(flags), np.array([np.vdot(errors, outputs), errors.sum()]) / len(flags)

    offsets = (0, 0) if link == SOFTMAX else (None, None)  # a softmax ignores its offset
    found = optimize.minimize(
        loss_and_gradient, [6.0, 0.0], jac=True, bounds=[(MIN_SLOPE, MAX_SLOPE), offsets]
    )
    return float(found.x[0]), float(found.x[1])


def _usual_length(vectors: Floats) -> float:
    return float(np.sqrt(squared_norms(vectors).mean())) + TINY
