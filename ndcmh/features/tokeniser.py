"""Splitting a text in any script into words."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import regex

PASSAGE_BYTES = 65_536  # a longer text is split one passage at a time
MAX_NORMALISED_CHARACTERS = 4096  # see `max_distinct_words`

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


def is_letter_pair(word: str) -> bool:
    """Return whether `words` made this of two neighbours in a script without spaces."""
    run = None if word.isascii() else _RUN.match(word)
    return bool(run and run[1]) and len(_LETTER.findall(word)) == 2


def max_distinct_words(text: str) -> int:
    """Return a bound on the number of distinct words, without finding them."""
    # A few hundred characters, such as ㌖, normalise to several letters, and so to several words.
    # A short text is normalised to count those. A long one gets an allowance for all of them.
    if len(text) <= MAX_NORMALISED_CHARACTERS:
        text = unicodedata.normalize("NFKC", text)
        allowance = 0
    else:
        allowance = MAX_NORMALISED_CHARACTERS
    spaced = 16 + len(text) // 3  # few words are shorter than two letters and a space
    # A letter of an unspaced script is a word and starts a pair. It has two more bytes than ASCII.
    unspaced = min(len(text.encode(errors="replace")) - len(text), 2 * len(text))
    return spaced + unspaced + allowance
