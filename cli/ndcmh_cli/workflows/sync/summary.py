"""What a run of `index_paths` did."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ndcmh_cli.workflows.indexing import IndexingSummary

if TYPE_CHECKING:
    from ndcmh.datasets.skipped import Skipped


@dataclass
class SyncSummary(IndexingSummary):
    """The numbers count codes: one for each modality of an item, and for each frame of a video.

    Attributes:
        stored: Those that were encoded and stored.
        added: Those of them that were new.
        failures: The modality, name and reason of each. A file or folder that could not be read
            at all has the modality "".
        collection: The collection's own name.
        unchanged: Those that the cloud held already.
        edited: Those that kept their code, and got other tags, fields or another payload.
        removed: Those that were deleted.
        gone: Those that `prune` would have deleted.
        skipped: The files and folders that are no items.
        notes: Sentences for the user, such as why something was not pruned.
        refit_advice: "", or why the model should be fitted again, and how.
        stopped: Whether the run was stopped before its end.
    """

    collection: str = ""
    unchanged: int = 0
    edited: int = 0
    removed: int = 0
    gone: int = 0
    skipped: list["Skipped"] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refit_advice: str = ""
    stopped: bool = False
