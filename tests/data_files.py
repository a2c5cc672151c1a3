"""Tiny pictures and sounds, and a way to lay files out in a folder."""

import io

import numpy as np
import soundfile
from PIL import Image


def picture(shade=0, kind="JPEG"):
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def _sound():
    soundfile.write(file := io.BytesIO(), np.zeros(800), 8000, format="WAV")
    return file.getvalue()


JPEG, PNG, WAV = picture(), picture(kind="PNG"), _sound()


def lay_out(folder, files):
    """Write each file's text or bytes under its relative path, and return the folder."""
    for name, contents in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder
