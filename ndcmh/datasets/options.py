"""The options that say how to read a data set, for Python, the commands and a scenario's [data].

Every command imports this module for its `--help`, so it imports nothing that is slow to load.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from ndcmh.datasets.option_names import Interface, spelled_for

if TYPE_CHECKING:
    from ndcmh.datasets.dataset import Dataset


@dataclass(frozen=True)
class DataOptions:
    """How to read a data set, where its files do not say so themselves.

    Each field is a key of a scenario's [data], and an option of the commands that its metadata
    describe. Several columns or variables are joined by commas, and `f*` stands for all columns
    that start with `f`.
    """

    interface: ClassVar[Interface] = "scenario"  # in whose terms errors name the options

    view: dict[str, str] | None = field(
        default=None,
        metadata={"help": "A modality's column or variable.", "metavar": "MODALITY=NAME"},
    )
    labels: str | None = field(
        default=None,
        metadata={"help": 'The labels\' column or variable; "" for none.', "metavar": "NAME"},
    )
    ids: str | None = field(
        default=None,
        metadata={"help": 'The ids\' column or variable; "" for none.', "metavar": "NAME"},
    )
    root: Path | None = field(
        default=None, metadata={"help": "The folder that relative paths start from."}
    )
    encoding: str | None = field(
        default=None, metadata={"help": "The text encoding, if not UTF-8."}
    )
    items_in: Literal["rows", "columns"] | None = field(
        default=None, metadata={"help": "Where a feature matrix has its items."}
    )
    split_file: Path | None = field(
        default=None, metadata={"help": "A split that --save-split wrote."}
    )
    split_seed: int = field(
        default=0, metadata={"help": "The seed of a split that is made.", "min": 0}
    )

    def load(self, path: Path, known_classes: Sequence[str] = ()) -> "Dataset":
        """Read the data set at `path` with these options, as `load_dataset` does."""
        from ndcmh.datasets.load import read_dataset

        with spelled_for(self.interface):
            return read_dataset(path, self, known_classes)

    def stream(self, path: Path) -> Iterator["Dataset"]:
        """Read the data set at `path` in parts, as `stream_dataset` does."""
        from ndcmh.datasets.load import read_parts

        with spelled_for(self.interface):
            yield from read_parts(path, self, ())
