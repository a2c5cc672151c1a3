"""Choosing and fitting an extractor for each view of the training items."""

from collections.abc import Mapping
from typing import Any

from ndcmh.core.arrays import Matrix
from ndcmh.core.matrices import as_matrix
from ndcmh.core.media import Medium, is_raw, view_medium
from ndcmh.errors import InvalidInputError
from ndcmh.features.audio import AudioFeatures
from ndcmh.features.extractor import Extractor
from ndcmh.features.image import ImageFeatures
from ndcmh.features.pretrained import PretrainedImage, PretrainedText
from ndcmh.features.text import TextFeatures
from ndcmh.features.two_tower import ImageTower, TextTower

BUILT_IN: dict[str, type[Extractor]] = {
    "image": ImageFeatures,
    "text": TextFeatures,
    "audio": AudioFeatures,
}
# The extractors that a model file can hold.
EXTRACTORS: tuple[type, ...] = (
    *BUILT_IN.values(),
    PretrainedImage,
    PretrainedText,
    ImageTower,
    TextTower,
)


def built_in(medium: Medium) -> Extractor:
    """Return a new extractor for a medium. That for videos reads their frames."""
    return BUILT_IN["image" if medium == "video" else medium]()


def count_rows(views: Mapping[str, Any], min_views: int = 2) -> int:
    """Return the number of items, or raise unless every view has one row for each."""
    named = isinstance(views, Mapping) and all(isinstance(name, str) and name for name in views)
    if not named:  # which only a program can cause
        raise InvalidInputError(
            'views must be a dict of named modalities, such as {"image": X, "text": Y}'
        )
    if len(views) < min_views:
        found = f"only {', '.join(views)}" if views else "none"
        raise InvalidInputError(
            f"the items need {min_views} or more modalities, such as pictures and their captions, "
            f"but they have {found}"
        )
    for name, view in views.items():
        if isinstance(view, str | bytes) or not hasattr(view, "__len__"):
            raise InvalidInputError(f"the {name} view must be a matrix or a list of items")
    rows = {name: _length(view) for name, view in views.items()}
    if len(set(rows.values())) > 1:
        raise InvalidInputError(f"every view needs one row per item, but their rows are {rows}")
    return int(max(rows.values()))


def _length(view: Any) -> int:
    return int(view.shape[0]) if hasattr(view, "shape") else len(view)


def fit_extractor(
    name: str, view: Any, chosen: Extractor | None = None
) -> tuple[Extractor | None, Matrix]:
    """Return the view's fitted extractor, which is None for vectors, and its (n, d) features.

    Args:
        name: The modality, for error messages.
        view: A matrix with a row per item, or a list of texts, images or sounds.
        chosen: An extractor to use in place of the medium's built-in one.

    Raises:
        InvalidInputError: An item is malformed, or a model file cannot hold `chosen`.
    """
    medium = view_medium(view)
    if medium == "vector" and chosen is None:
        matrix = as_matrix(view, f"the {name} view")
        if matrix.shape[0] != _length(view):
            raise InvalidInputError(f"the {name} view is a vector; it needs one row per item")
        return None, matrix
    if chosen is not None and type(chosen) not in EXTRACTORS:
        raise InvalidInputError(
            f"a model file cannot hold the {name} features {chosen!r}; "
            "use `pretrained`, or pass your own features as a matrix"
        )
    extractor = chosen.for_new_model() if chosen else built_in(medium)
    readings = extractor.read_all(view)
    extractor = extractor.fitted(readings)
    return extractor, extractor.matrix(readings)


def extract(name: str, items: Any, extractor: Extractor | None, *, checked: bool = False) -> Matrix:
    """Return the (n, d) features of raw items, or of a single one. Vectors pass as they are.

    Raises:
        InvalidInputError: An item is malformed, or is raw where there is no extractor. With
            `checked`, also if one fails `Extractor.check`.
    """
    if not hasattr(items, "__len__") or isinstance(items, str | bytes):
        items = list(items) if hasattr(items, "__next__") else [items]
    is_empty_list = not hasattr(items, "shape") and not items
    if extractor is not None and (is_raw(items) or is_empty_list):
        return extractor.matrix(extractor.read_all(items, checked=checked))
    if is_raw(items):
        raise InvalidInputError(
            f"the {name} modality was trained on feature vectors, "
            f"so it cannot take {view_medium(items)} items"
        )
    return as_matrix(items, f"the {name} input")
