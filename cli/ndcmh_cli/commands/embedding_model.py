"""The options that make an embedding model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import Group

if TYPE_CHECKING:
    from ndcmh.datasets.dataset import Subset
    from ndcmh_cli.workflows.embedding import Fitted

LEAST_CAPTIONED_SHARE = 0.1  # fewer captions are a library's odd notes, and no pairs to learn


def _are_barely_captioned_pictures(items: "Subset") -> bool:
    from ndcmh.core.media import view_medium

    texts = items.views.get("text")
    if items.views.keys() != {"image", "text"} or not isinstance(texts, list):
        return False
    is_rare = sum(map(bool, texts)) < LEAST_CAPTIONED_SHARE * len(texts)
    return is_rare and view_medium(items.views["image"]) != "vector"


@dataclass(frozen=True)
class EmbeddingModel(Group):
    """Where the embeddings come from, for a model that learns from no pairs or labels."""

    encoder: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="Embed with this two-tower network: a hub name, a folder, or `default`. "
            "Pictures without captions or labels get the default.",
        ),
    ] = None
    aligned: Annotated[
        bool, Option("--aligned", help="DATA is embeddings that already share one space.")
    ] = False

    def __post_init__(self) -> None:
        if self.encoder is not None and self.aligned:
            raise InvalidInputError("give --encoder for files and texts, or --aligned for vectors")

    @property
    def is_asked(self) -> bool:
        return self.encoder is not None or self.aligned

    def applies_to(self, items: "Subset") -> bool:
        """Return whether the model is to be an embedding model. A lone view allows no other."""
        return self.is_asked or len(items.views) == 1 or _are_barely_captioned_pictures(items)

    def fit(self, items: "Subset", n_bits: int | None, seed: int) -> "Fitted":
        """Return a model fitted to `items`."""
        from ndcmh.features.two_tower import DEFAULT_ENCODER
        from ndcmh.hashing.embedding import DEFAULT_BITS
        from ndcmh_cli.workflows.embedding import fit_aligned, fit_with_network

        if self.aligned:
            return fit_aligned(items, n_bits or DEFAULT_BITS, seed)
        source = DEFAULT_ENCODER if self.encoder in (None, "default") else self.encoder
        return fit_with_network(items, source, n_bits or DEFAULT_BITS, seed, tell=output.note)
