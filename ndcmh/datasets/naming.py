"""What a variable's or a file's name says: I_tr, XTrain, LAll, test_img_lab, train/labels."""

import re
from typing import NamedTuple

from ndcmh.datasets.dataset import SIDE_WORDS

LABELS = "labels"
_ROLES = {
    LABELS: "l lab labs label labels gnd gt truth truelabel target targets class classes category",
    "image": "i im img imgs image images visual x f",
    "text": "t txt txts text texts tag tags caption captions y",
    "audio": "audio sound",
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words.split()}
_FILLERS = {"all", "fea", "feat", "feats", "feature", "features", "data", "set"}
_SIDES = "all|train|test|query|database|tr|te|db"
_RUN_TOGETHER = re.compile(rf"([ilxytf])({_SIDES})|(train|test)({'|'.join(_ROLE_OF)})")


class Meaning(NamedTuple):
    """`role` is LABELS, a modality, or "" if unknown. `rest` is the part not understood."""

    role: str
    side: int | None
    rest: str
    is_y: bool  # Y is the text in one convention and the labels in another
    stem: tuple[str, ...]  # all but the side


def _words(name: str) -> list[str]:
    """Split a name at punctuation, case changes and the usual run-together forms."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    found: list[str] = []
    for word in re.findall(r"[^\W_]+", spaced.lower()):
        match = None if word in SIDE_WORDS else _RUN_TOGETHER.fullmatch(word)
        found += filter(None, match.groups()) if match else [word]
    return found


def meaning(name: str) -> Meaning:
    """Interpret a name. A cell, such as X{2}, is the view "view2"."""
    name, _, cell = name.partition("{")
    found = _words(name)
    side = next((SIDE_WORDS[word] for word in found if word in SIDE_WORDS), None)
    # A word outranks a letter: X_text is the text.
    roles = [_ROLE_OF[w] for w in sorted(found, key=lambda w: len(w) == 1) if w in _ROLE_OF]
    role = LABELS if LABELS in roles else roles[0] if roles else ""
    rest = [w for w in found if w not in SIDE_WORDS and w not in _ROLE_OF and w not in _FILLERS]
    is_y = "y" in found and role != LABELS
    if cell and role != LABELS and not is_y:
        role = f"view{cell.partition('}')[0]}"
    return Meaning(
        role, side, "_".join(rest), is_y, (*(w for w in found if w not in SIDE_WORDS), cell)
    )
