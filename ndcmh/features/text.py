"""TF-IDF for text in any script."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise, repeat
from typing import Any, ClassVar, Self

import numpy as np
import regex
from scipy import sparse

from ndcmh.core import limits
from ndcmh.core.arrays import Bytes, Floats, Matrix
from ndcmh.core.matrices import unit_rows
from ndcmh.core.media import Medium
from ndcmh.errors import InvalidInputError
from ndcmh.features.extractor import Extractor

MAX_WORDS = 50_000
MAX_WORDS_WITH_UPDATES = 100_000
PASSAGE_BYTES = 65_536
SPELLED_OUT_WORDS = 4096
BYTES_PER_WORD = 180  # its string, its place in a Counter, and the arrays that make its row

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


def words(text: str) -> Iterator[str]:
    """Split `text` into words, ignoring case and how its accents are composed."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    # The pattern alone would find the same words, but this is several times faster.
    spaced = folded.encode(errors="replace").translate(_PUNCTUATION_TO_SPACE)
    return chain.from_iterable(map(_spaced_words, _passages(spaced)))


def _passages(spaced: bytes) -> Iterator[str]:
    """Cut UTF-8 at spaces, so that the words of a long text never all exist at once."""
    start = 0
    while (end := spaced.find(b" ", start + PASSAGE_BYTES)) >= 0:
        yield spaced[start:end].decode()
        start = end
    yield spaced[start:].decode()


def _spaced_words(passage: str) -> Iterable[str]:
    return passage.split() if passage.isascii() else _words_in_any_script(passage)


def _words_in_any_script(passage: str) -> Iterator[str]:
    for piece in passage.split():
        if piece.isascii() or (piece.isalnum() and max(piece) < _FIRST_UNSPACED):
            yield piece
        else:
            yield from _matched_words(piece)


def _matched_words(text: str) -> Iterator[str]:
    for unspaced, word in _RUN.findall(text):
        if word:
            yield word
        else:
            yield from _letters(unspaced)
            yield from map("".join, pairwise(_letters(unspaced)))


def _letters(run: str) -> Iterable[str]:
    if len(run) < PASSAGE_BYTES:
        return list(_LETTER.findall(run))
    return (match[0] for match in _LETTER.finditer(run))


def _most_distinct_words(text: str) -> int:
    """Return a bound on the number of distinct words, without finding them."""
    # A few hundred characters, such as ㌖, stand for several letters, and so for several words.
    if len(text) <= SPELLED_OUT_WORDS:
        text, spelled_out = unicodedata.normalize("NFKC", text), 0
    else:
        spelled_out = SPELLED_OUT_WORDS
    spaced = 16 + len(text) // 3  # few words are shorter than two letters and a space
    # A letter of an unspaced script is a word and starts a pair. It has two more bytes than ASCII.
    unspaced = min(len(text.encode(errors="replace")) - len(text), 2 * len(text))
    return spaced + unspaced + spelled_out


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

    def memory_needed(self, item: Any) -> int:
        text = check_text(item)
        # Normalising spells one character with up to 18, and the text is copied several times.
        copies = len(text) * (32 if text.isascii() else 250)
        return copies + self.reading_bytes(text)

    def reading_bytes(self, item: Any) -> int:
        return 512 + BYTES_PER_WORD * _most_distinct_words(check_text(item))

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
        return self._with_words(readings, MAX_WORDS)

    def extended(self, readings: Sequence[Counter[str]]) -> Self:
        return self._with_words(readings, MAX_WORDS_WITH_UPDATES)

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
