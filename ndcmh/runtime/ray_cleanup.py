"""A program that ends a local Ray and removes its folder, once its input is closed.

Its input is a pipe from the process that started Ray, so it acts even if that one is killed.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def clean_up(folder: str) -> None:
    """End every process of the Ray whose home is `folder`, and remove the folder."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if _belongs(process, folder):
                found |= {process, *process.children(recursive=True)}
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(found, 0.5)  # those that this one is not the parent of may stay as zombies
    shutil.rmtree(folder, ignore_errors=True)


def _belongs(process: psutil.Process, folder: str) -> bool:
    words = process.cmdline()
    if words and words[0].startswith("ray::"):  # it has renamed itself, but logs to the folder
        return any(
            Path(file.path).is_relative_to(Path(folder).resolve()) for file in process.open_files()
        )
    return any(f"={folder}/" in word for word in words)


if __name__ == "__main__":
    sys.stdin.read(1)
    clean_up(sys.argv[1])
