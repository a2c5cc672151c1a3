"""Deciding which of a manifest's columns are the views, labels, ids and split."""

import re

from ndcmh.datasets.dataset import Options
from ndcmh.errors import InvalidInputError
from ndcmh.media import file_medium
from ndcmh.tables import Table, plain_name

_FILE = r"(_?(path|file|name|file_?name|file_?path))?"
_NUMBERED = r"(_?\d+)?"
_REPEATED = r"(_\d+)?"  # how a Table tells equal headers apart
ROLES = {
    role: re.compile(pattern).fullmatch
    for role, pattern in {
        "image": rf"(image|img|photo|picture){_FILE}{_REPEATED}",
        "audio": rf"(audio|sound|wav){_FILE}{_REPEATED}",
        "file": rf"(file|path|file_?name|file_?path){_REPEATED}",
        "text": rf"(text|txt|caption|sentence|description|comment|transcript)s?{_NUMBERED}",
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
    return name in _listed(given) or any(matches(name) for matches in ROLES.values())


def _listed(names: str | None) -> list[str]:
    return [name for name in map(plain_name, (names or "").split(",")) if name]


class Columns:
    """The plain names of the columns in each role, by the options or else by convention."""

    def __init__(self, table: Table, options: Options) -> None:
        self._table, self._free = table, list(table.columns)
        self.views = {name: self._take(_listed(given)) for name, given in options.views.items()}
        self.labels, self.ids = (self._take(_listed(n)) for n in (options.labels, options.ids))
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

    def _take(self, names: list[str]) -> list[str]:
        for name in names:
            self._table.column(name)
        self._free = [name for name in self._free if name not in names]
        return names

    def _find(self, role: str) -> list[str]:
        found = [name for name in self._free if ROLES[role](name)]
        if role == "labels":  # class_id beside class is the same labels again
            found = [name for name in found if not name.endswith(("id", "ids"))] or found
        rivals = {name.rstrip("_0123456789") for name in found} if role == "labels" else found
        if role != "text" and len(rivals) > 1:
            remedy = _REMEDIES.get(role, f"choose with --view {role}=COLUMN")
            raise InvalidInputError(
                f"{self._table.path}: any of {found} could be the {role}; {remedy}"
            )
        return self._take(found)

    def _find_views(self) -> dict[str, list[str]]:
        views = {name: found for name in ("image", "audio") if (found := self._find(name))}
        if not views and (found := self._find("file")):
            first = str(self._table.columns[found[0]][0])
            views[file_medium(first) or "image"] = found
        return views | {name: found for name in ("text", "tags") if (found := self._find(name))}
