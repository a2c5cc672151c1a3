"""One spelling for texts that Unicode can write in several ways."""

import unicodedata


def composed(text: str) -> str:
    """Return `text` in NFC, the form in which names, tags and classes are compared.

    A keyboard gives "é" as one character, and a Mac's file names as "e" and an accent.
    """
    return unicodedata.normalize("NFC", text)
