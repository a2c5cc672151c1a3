"""TF-IDF for text in any script."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat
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
_FIRST_UNSPACED = "\u0e00"  # Thai
_LETTER = regex.compile(r"\X")
_PUNCTUATION_TO_SPACE = bytes(b if b > 127 or chr(b).isalnum() else ord(" ") for b in range(256))


def check_text(item: Any) -> str:
    """Return `item` if it is a string within the limit."""
    if not isinstance(item, str):
        raise InvalidInputError(f"a text must be a string, not {type(item).__name__}")
    limits.TEXT_CHARACTERS.check(len(item))
    return item


def words(text: str) -> list[str]:
    """Split `text` into words, ignoring case and how its accents are composed."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    # The pattern alone would find the same words, but this is several times faster.
    pieces = folded.encode(errors="replace").translate(_PUNCTUATION_TO_SPACE).decode().split()
    if folded.isascii():
        return pieces
    found = []
    for piece in pieces:
        if piece.isascii() or (piece.isalnum() and max(piece) < _FIRST_UNSPACED):
            found.append(piece)
        else:
            found += _matched_words(piece)
    return found


def _matched_words(text: str) -> Iterator[str]:
    for unspaced, word in _RUN.findall(text):
        if word:
            yield word
        else:
            letters = _LETTER.findall(unspaced)
            yield from chain(letters, map(str.__add__, letters, letters[1:]))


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
        found = map(self.columns.get, chain.from_iterable(readings), repeat(-1))
        columns = np.fromiter(found, np.int32)
        counts = np.fromiter(chain.from_iterable(map(Counter.values, readings)), np.float32)
        known = np.flatnonzero(columns >= 0)
        weights = (1 + np.log(counts[known])) * self.idf[columns[known]]
        offsets = known.searchsorted(np.cumsum([0, *map(len, readings)])).astype(np.int32)
        shape = len(readings), len(self.idf)
        matrix = sparse.csr_array((weights, columns[known], offsets), shape)
        matrix.sort_indices()
        return unit_rows(matrix)
