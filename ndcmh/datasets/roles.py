"""The words that give a column, a variable or a file its role and its side of the split."""

import re
from typing import NamedTuple

from ndcmh.datasets.dataset import DATABASE, QUERY, TRAIN

IMAGE = "image"
AUDIO = "audio"
TEXT = "text"
TAGS = "tags"
VIDEO = "video"  # the image view, where there are no pictures
EMBEDDING = "embedding"  # the view that its name says, or else the image view
TITLE = "title"  # the text, where there are neither captions nor tags
FILE = "file"  # a picture, video or sound, as the file itself says
LABELS = "labels"
IDS = "ids"
SPLIT = "split"

SIDE_WORDS = {
    **dict.fromkeys(("train", "training", "tr", "restval", "trainval"), TRAIN),
    **dict.fromkeys(("test", "testing", "te", "query", "queries"), QUERY),
    **dict.fromkeys(("val", "valid", "validation", "dev"), QUERY),
    **dict.fromkeys(("database", "db", "retrieval", "gallery", "dbase"), DATABASE),
}


class Words(NamedTuple):
    """The words for one role, parted by spaces.

    Some count in one place only: a variable X holds images, but a column x is a coordinate.
    `column_ending` is a pattern for what may follow the word in a column's name.
    """

    anywhere: str = ""
    in_columns: str = ""
    in_variables: str = ""
    column_ending: str = ""


_REPEAT = r"(_\d+)?"  # a Table numbers equal headers
_FEATURE_NUMBER = r"(_?(feat|feature)s?)?_?\d+"
_PATH_OR_FEATURE = rf"(_?(path|file|name|file_?name|file_?path))?{_REPEAT}|{_FEATURE_NUMBER}"

VOCABULARY = {
    IMAGE: Words(
        anywhere="image img",
        in_columns="photo picture jpg",
        in_variables="images imgs im visual i x f",
        column_ending=_PATH_OR_FEATURE,
    ),
    AUDIO: Words(anywhere="audio sound", in_columns="wav", column_ending=_PATH_OR_FEATURE),
    TEXT: Words(
        anywhere="text texts txt txts caption captions",
        in_columns="sentence sentences description descriptions comment comments "
        "transcript transcripts",
        in_variables="tag tags t y",
        column_ending=f"({_FEATURE_NUMBER})?",
    ),
    VIDEO: Words(in_columns="video", column_ending="(_?(path|file|file_?name|file_?path))?"),
    TITLE: Words(in_columns="title prompt transcription alt_text"),
    TAGS: Words(in_columns="tags keywords"),
    FILE: Words(
        in_columns="file path filename file_name filepath file_path", column_ending=_REPEAT
    ),
    LABELS: Words(
        anywhere="label labels class classes category",
        in_columns="categories",
        in_variables="lab labs l gnd gt truth truelabel target targets",
        column_ending=r"(_?(name|id)s?)?(_?\d+)?",
    ),
    IDS: Words(in_columns="id key item_id", column_ending=_REPEAT),
    SPLIT: Words(in_columns="split set subset partition", column_ending=_REPEAT),
}


def _column_pattern(words: Words) -> re.Pattern[str]:
    choices = "|".join(f"{words.anywhere} {words.in_columns}".split())
    return re.compile(f"({choices})({words.column_ending})")


_COLUMN_PATTERNS = {role: _column_pattern(words) for role, words in VOCABULARY.items()}
_COLUMN_PATTERNS[EMBEDDING] = re.compile(
    r"((?:\w+_)?(?:image|img|audio|text|txt|caption)_|clip_)?(emb|embed|embedding|vector)s?"
)
_VARIABLE_ROLES = {
    word: role
    for role, words in VOCABULARY.items()
    for word in f"{words.anywhere} {words.in_variables}".split()
}
_FILLERS = {"all", "fea", "feat", "feats", "feature", "features", "data", "set"}
_RUN_TOGETHER = re.compile(
    rf"([ilxytf])(all|train|test|query|database|tr|te|db)|(train|test)({'|'.join(_VARIABLE_ROLES)})"
)


def column_role(name: str) -> str | None:
    """Return the role of a column, given its `tables.plain_name`, or None if it has none."""
    for role, pattern in _COLUMN_PATTERNS.items():
        if pattern.fullmatch(name):
            return role
    return None


class ParsedName(NamedTuple):
    """What the name of a variable or a file says.

    Attributes:
        role: LABELS, a modality, or "" if the name does not say.
        side: TRAIN, QUERY or DATABASE, or None if the name does not say.
        unknown: The words that were not understood, joined by underscores.
        is_y: Whether the name is Y, which is the text in some sets and the labels in others.
        stem: All words but the side, which I_tr and I_te have in common.
    """

    role: str
    side: int | None
    unknown: str
    is_y: bool
    stem: tuple[str, ...]


def parse_name(name: str) -> ParsedName:
    """Parse a name such as I_tr, XTrain or test_img_lab. MATLAB's cell X{2} is the view "view2"."""
    name, _, cell = name.partition("{")
    words = _split_words(name)
    side = next((SIDE_WORDS[word] for word in words if word in SIDE_WORDS), None)
    others = [word for word in words if word not in SIDE_WORDS]
    role = _variable_role(words)
    is_y = "y" in words and role != LABELS
    if cell and role != LABELS and not is_y:
        role = f"view{cell.partition('}')[0]}"
    unknown = [word for word in others if word not in _VARIABLE_ROLES and word not in _FILLERS]
    return ParsedName(role, side, "_".join(unknown), is_y, (*others, cell))


def _variable_role(words: list[str]) -> str:
    """Labels outrank a modality, as in img_lab, and a word outranks a letter, as in X_text."""
    letters_last = sorted(words, key=lambda word: len(word) == 1)
    roles = [_VARIABLE_ROLES[word] for word in letters_last if word in _VARIABLE_ROLES]
    if LABELS in roles:
        return LABELS
    return roles[0] if roles else ""


def _split_words(name: str) -> list[str]:
    """Split a name at punctuation, at changes of case, and in forms such as xtrain."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    words: list[str] = []
    for word in re.findall(r"[^\W_]+", spaced.lower()):
        match = _RUN_TOGETHER.fullmatch(word)
        if match and word not in SIDE_WORDS:
            words += filter(None, match.groups())
        else:
            words.append(word)
    return words
