"""One term for the spellings of a word: with or without accents, and singular or plural."""

import re
import unicodedata

import regex

from ndcmh.core.unicode import composed

# Marks that writers often leave out. In other scripts, such as Thai or kana, a mark makes another
# letter.
_OPTIONAL_MARKS = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+|(?<=\u0435)\u0308"  # and that of ё
)
_UNMARKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})

# A plural and its singular lose the same ending, so what is left need not be a word.
_ENDINGS = re.compile(
    r"""(?: (?<=..) (?P<y>ies?)                   # babies, movie, movies
          | (?:(?<=ss|ch|sh|zz|.x)|(?<=..o)) es?  # boxes, niche, niches, tomatoes
          | (?<=..[^aeiou]u) ses?                 # viruses, to match what is left of virus
          | (?<=..[^s]) s                         # tigers, but not grass or bus
        ) \Z""",
    re.VERBOSE,
)
_EXCEPTIONS = {"buses": "bus", "gases": "gas", "lenses": "lens", "lens": "lens", "news": "news"}


def plain_word(word: str) -> str:
    """Return the term for a case-folded word, which "cafés" shares with "cafe"."""
    if not word.isascii():
        unmarked = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word))
        word = composed(unmarked).translate(_UNMARKED)
    if not word.endswith(("s", "e")):
        return word
    if word in _EXCEPTIONS:
        return _EXCEPTIONS[word]
    ending = _ENDINGS.search(word, max(0, len(word) - 3))
    if not ending:
        return word
    return word[: ending.start()] + ("y" if ending["y"] else "")
