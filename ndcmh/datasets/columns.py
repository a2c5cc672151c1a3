"""Deciding which of a manifest's columns are the views, labels, ids and split."""

import re
from collections.abc import Collection

from ndcmh.core.media import file_medium
from ndcmh.datasets import cells
from ndcmh.datasets.dataset import Options
from ndcmh.datasets.tables import Table, plain_name
from ndcmh.errors import InvalidInputError

_FILE = r"(_?(path|file|name|file_?name|file_?path))?"
_NUMBERED = r"(_?\d+)?"
_REPEATED = r"(_\d+)?"  # how a Table tells equal headers apart
_FEATURE = r"(_?(feat|feature)s?)?_?\d+"
ROLES = {
    role: re.compile(pattern).fullmatch
    for role, pattern in {
        "image": rf"(image|img|photo|picture)({_FILE}{_REPEATED}|{_FEATURE})",
        "audio": rf"(audio|sound|wav)({_FILE}{_REPEATED}|{_FEATURE})",
        "file": rf"(file|path|file_?name|file_?path){_REPEATED}",
        "text": rf"(text|txt|caption|sentence|description|comment|transcript)s?({_FEATURE})?",
        "tags": r"tags|keywords",
        "labels": rf"(labels?|class|classes|category|categories)(_?(name|id)s?)?{_NUMBERED}",
        "ids": rf"(id|key|item_id){_REPEATED}",
        "split": rf"(split|set|subset|partition){_REPEATED}",
    }.items()
}
_REMEDIES = {
    "file": "choose with --view image=COLUMN",
    "labels": "choose with --labels COLUMN",
    "ids": "choose with --ids COLUMN",
    "split": "rename all but one",
}


def is_known(name: str, options: Options) -> bool:
    """Return whether a column of this plain name has a use."""
    given = ",".join([*options.views.values(), options.labels or "", options.ids or ""])
    return name in _listed(given, [name]) or any(matches(name) for matches in ROLES.values())


def are_label_headers(names: Collection[str]) -> bool:
    """Return whether columns are called as label_1 and label_2 are, and not after classes."""
    return bool(names) and all(map(ROLES["labels"], names))


def _listed(given: str | None, columns: Collection[str]) -> list[str]:
    """Return the plain names in an option. One that ends in * stands for all that start so."""
    names: list[str] = []
    for name in (given or "").split(","):
        starting = (
            [c for c in columns if c.startswith(plain_name(name))] if name[-1:] == "*" else []
        )
        names += starting or filter(None, [plain_name(name)])
    return names


def are_features(table: Table, names: list[str]) -> bool:
    """Return whether columns hold features: a list of numbers in a cell, or a number in several."""
    firsts = [next((c for c in table.columns[name] if c is not None), "") for name in names]
    if firsts and isinstance(listed := cells.unlisted(firsts[0]), list):
        return len(listed) > 1 and all(isinstance(item, int | float) for item in listed)
    try:
        return len([cells.numbers(str(first), decimal_comma=True) for first in firsts]) > 1
    except ValueError:
        return False


class Columns:
    """The plain names of the columns in each role, by the options or else by convention."""

    def __init__(self, table: Table, options: Options) -> None:
        self._table, self._free = table, list(table.columns)
        self.views = {name: self._take_named(given) for name, given in options.views.items()}
        self.labels, self.ids = map(self._take_named, (options.labels, options.ids))
        if options.labels is None:
            self.labels = self._find("labels")
        if options.ids is None:
            self.ids = self._find("ids")
        self.split = self._find("split")
        self.views = self.views or self._find_views()
        if not self.views or not all(self.views.values()):
            raise InvalidInputError(
                f"{table.path} has no column of images, texts or sounds among {[*table.columns]}; "
                "name them, as in --view image=COLUMN --view text=COLUMN"
            )
        if len(self.ids) > 1:
            raise InvalidInputError(f"the ids are one column, not {self.ids}")

    def by_role(self) -> dict[str, list[str]]:
        """Return the columns of each role that has any."""
        roles = self.views | {"labels": self.labels, "ids": self.ids, "split": self.split}
        return {role: names for role, names in roles.items() if names}

    def _take_named(self, given: str | None) -> list[str]:
        names = _listed(given, self._table.columns)
        for name in names:
            self._table.column(name)
        return self._take(names)

    def _take(self, names: list[str]) -> list[str]:
        self._free = [name for name in self._free if name not in names]
        return names

    def _find(self, role: str) -> list[str]:
        found = [name for name in self._free if ROLES[role](name)]
        if role == "labels":  # class_id beside class is the same labels again
            found = [name for name in found if not name.endswith(("id", "ids"))] or found
        rivals = {name.rstrip("_0123456789") for name in found} if role == "labels" else found
        if role in ("image", "audio", "text") and are_features(self._table, found):
            # By number, since train.csv and test.csv may order their columns differently.
            return self._take(sorted(found, key=lambda name: (len(name), name)))
        if role != "text" and len(rivals) > 1:
            remedy = _REMEDIES.get(role, f"choose with --view {role}=COLUMN")
            raise InvalidInputError(
                f"{self._table.path}: any of {found[:10]} could be the {role}; {remedy}"
            )
        return self._take(found)

    def _find_views(self) -> dict[str, list[str]]:
        views = {name: found for name in ("image", "audio") if (found := self._find(name))}
        if not views and (found := self._find("file")):
            first = str(self._table.columns[found[0]][0])
            views[file_medium(first) or "image"] = found
        return views | {name: found for name in ("text", "tags") if (found := self._find(name))}
