"""The options that make a new NDCMH model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import Group, assignments

if TYPE_CHECKING:
    from ndcmh.datasets.dataset import Subset
    from ndcmh.features.extractor import Extractor
    from ndcmh.hashing.estimator import NDCMH


@dataclass(frozen=True)
class NewModel(Group):
    """What only a new model can choose. An update keeps its parent's."""

    bits: Annotated[
        int | None,
        Option(
            min=1, help="The length of a code, before any detail bits.  [default: to suit DATA]"
        ),
    ] = None
    detail_bits: Annotated[
        int | None,
        Option(
            min=0,
            help="Bits that tell a class's items apart.  [default: 32; 0 with --bits, --paper]",
        ),
    ] = None
    pretrained: Annotated[
        list[str] | None,
        Option(metavar="MODALITY=SOURCE", help="Features from a hub name or a local folder."),
    ] = None
    paper: Annotated[
        bool,
        Option("--paper", help="Run NDCMH as published: Algorithm 1, and an SVM for each bit."),
    ] = False
    loss: Annotated[
        Literal["squared-hinge", "hinge"] | None,
        Option(help="Run Algorithm 1, with this loss for its SVMs; the paper's is hinge."),
    ] = None
    grid: Annotated[
        bool, Option("--grid", help="Run Algorithm 1, with trade-offs searched on training rows.")
    ] = False

    def features(self, rows: "Subset") -> "dict[str, Extractor]":
        """Return the extractors that --pretrained names."""
        from ndcmh.core.media import view_medium
        from ndcmh.features.pretrained import pretrained

        sources = assignments(self.pretrained, "--pretrained")
        if unknown := sources.keys() - rows.views.keys():
            raise InvalidInputError(
                f"--pretrained names {min(unknown)!r}, not one of {[*rows.views]}"
            )
        features: dict[str, Extractor] = {}
        for modality, source in sources.items():
            features[modality] = pretrained(view_medium(rows.views[modality]), source)
        return features

    def estimator(self, rows: "Subset", features: "dict[str, Extractor]", seed: int) -> "NDCMH":
        """Return an unfitted estimator for `rows`. With --grid, its trade-offs are searched."""
        from ndcmh.hashing.estimator import NDCMH
        from ndcmh.hashing.tuning import KernelSettings

        estimator = NDCMH(
            self.bits,
            detail_bits=self.detail_bits,
            paper=self.paper,
            kernel=KernelSettings(loss=self.loss) if self.loss else None,
            features=features,
            random_state=seed,
        )
        if self.grid:
            from ndcmh.evaluation.grid import search_grid

            estimator.trade_offs = search_grid(estimator, rows.views, rows.labels, seed)
            output.note(f"Chosen: {estimator.trade_offs}")
        return estimator
