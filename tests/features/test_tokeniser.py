import unicodedata

import pytest

from ndcmh.features import tokeniser
from ndcmh.features.tokeniser import words


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("A dog's 2 BALLS!", ["a", "dog", "s", "2", "balls"]),
        ("Cafe\u0301 CAFÉ Straße", ["café", "café", "strasse"]),
        ("Синий дом", ["синий", "дом"]),
        ("بيت أزرق", ["بيت", "أزرق"]),
        ("नीली किताब", ["नीली", "किताब"]),
        ("红色car", ["红", "色", "红色", "car"]),
        ("ﾈｺ", ["ネ", "コ", "ネコ"]),
        # Thai "water": NFKC splits its vowel into a mark, which joins the first letter, and "aa".
        ("\u0e19\u0e49\u0e33", ["\u0e19\u0e49\u0e4d", "\u0e32", "\u0e19\u0e49\u0e4d\u0e32"]),
        ("집은", ["집", "은", "집은"]),
        ("ok🐕❤️", ["ok", "🐕", "❤"]),
        (" \x00\ud800…", []),
    ],
)
def test_words_are_found_in_any_script(sentence, expected):
    assert list(words(sentence)) == expected


@pytest.mark.parametrize("start", [0, 0x80, 0xD00, 0x2000, 0x3000, 0x1F300])
def test_the_fast_split_finds_the_words_of_the_pattern(start):
    """Stored codes depend on the words, so no character may be treated differently."""
    codes = range(start, start + (0xD00 if start else 0x80))
    sentence = " ".join(f"a{chr(code)}b {chr(code)}" for code in codes)
    folded = unicodedata.normalize("NFKC", sentence).casefold()
    assert list(words(sentence)) == list(tokeniser._matched_words(folded))
