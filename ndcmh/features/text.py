"""TF-IDF for text in any script."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import regex
from scipy import sparse

from ndcmh import limits
from ndcmh.arrays import Bytes, Floats, Matrix
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor
from ndcmh.matrices import unit_rows
from ndcmh.media import Medium

MOST_WORDS = 50_000
MOST_WORDS_WITH_UPDATES = 100_000

# Scripts that put no space around a word. Their words are found as characters and pairs of them.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUN = regex.compile(
    rf"([[{_UNSPACED}ー]&&[\p{{L}}\p{{M}}]]+)"
    rf"|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}\ufe0f]]+|\p{{Extended_Pictographic}})",
    regex.VERSION1,
)


def check_text(item: Any) -> str:
    """Return `item` if it is a string within the limit."""
    if not isinstance(item, str):
        raise InvalidInputError(f"a text must be a string, not {type(item).__name__}")
    limits.TEXT_CHARACTERS.check(len(item))
    return item


def words(text: str) -> list[str]:
    """Split `text` into words, ignoring case and how its accents are composed."""
    found = []
    for unspaced, word in _RUN.findall(unicodedata.normalize("NFKC", text).casefold()):
        if word:
            found.append(word)
        else:
            letters = regex.findall(r"\X", unspaced)
            found += letters + list(map(str.__add__, letters, letters[1:]))
    return found


@dataclass(frozen=True, eq=False)
class TextFeatures(Extractor):
    """(1 + log count) * idf for each known word, scaled to unit length."""

    medium: ClassVar[Medium] = "text"
    gains_from_threads: ClassVar[bool] = False  # splitting words holds the GIL
    vocabulary: Bytes = field(default_factory=lambda: np.empty(0, np.uint8))  # UTF-8, a word a line
    idf: Floats = field(default_factory=lambda: np.empty(0, np.float32))

    @cached_property
    def columns(self) -> dict[str, int]:
        """Each known word's column."""
        return {word: i for i, word in enumerate(self.vocabulary.tobytes().decode().splitlines())}

    def read(self, item: Any) -> Counter[str]:
        return Counter(words(check_text(item)))

    def check(self, reading: Counter[str]) -> None:
        if not reading:
            raise InvalidInputError("the text is empty or has no words")
        if self.columns.keys().isdisjoint(reading):
            raise InvalidInputError(
                f"the model knows none of the words {list(reading)[:5]}; "
                "use words that occur in its training texts"
            )

    def fitted(self, readings: Sequence[Counter[str]]) -> Self:
        if not any(readings):
            raise InvalidInputError("the training texts have no words")
        return self._with_words(readings, MOST_WORDS)

    def extended(self, readings: Sequence[Counter[str]]) -> Self:
        return self._with_words(readings, MOST_WORDS_WITH_UPDATES)

    def _with_words(self, readings: Sequence[Counter[str]], most: int) -> Self:
        texts_with = Counter(chain.from_iterable(readings))
        new = sorted(texts_with.keys() - self.columns, key=lambda word: (-texts_with[word], word))
        new = new[: max(0, most - len(self.idf))]
        idf = 1 + np.log((1 + len(readings)) / (1 + np.array([texts_with[word] for word in new])))
        vocabulary = np.frombuffer("\n".join([*self.columns, *new]).encode(), np.uint8)
        return replace(self, vocabulary=vocabulary, idf=np.append(self.idf, idf).astype(np.float32))

    def matrix(self, readings: Sequence[Counter[str]]) -> Matrix:
        known = [[word for word in reading if word in self.columns] for reading in readings]
        columns = np.array([self.columns[word] for row in known for word in row], np.int32)
        counts = [
            reading[word] for reading, row in zip(readings, known, strict=True) for word in row
        ]
        weights = (1 + np.log(np.array(counts, np.float32))) * self.idf[columns]
        offsets = np.cumsum([0, *map(len, known)], dtype=np.int32)
        return unit_rows(sparse.csr_array((weights, columns, offsets), (len(known), len(self.idf))))
