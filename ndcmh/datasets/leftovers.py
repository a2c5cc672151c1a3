"""The names of what other programs leave in a library: thumbnails, caches, trash and statistics.

They are neither items nor classes. A name that starts with a dot is always one of them.
"""

import fnmatch
import re

# Patterns for the end of a path, in any case.
_FOLDERS = (
    # File servers
    *("@eaDir", "@__thumb", "@Recycle", "@Recently-Snapshot", "#recycle", "#snapshot"),
    *("@tmp", "@SynoDrive", "@sharesnap"),
    # Operating systems
    *("$RECYCLE.BIN", "RECYCLER", "System Volume Information", "lost+found", "__MACOSX"),
    # Photo managers
    *("*.lrdata", "*.lrcat-data", "CaptureOne/Cache", "thumbs", "_thumbs", "thumbnails"),
    *("_thumbnails", "THMBNL", "*.photoslibrary/resources", "*.photoslibrary/private"),
    *("*.photoslibrary/database", "*.photoslibrary/scopes", "*.photolibrary/Previews"),
    *("*.photoslibrary/internal", "*.photoslibrary/external", "__pycache__"),
)
_FILES = (
    # Operating systems and players
    *("Thumbs.db", "ehthumbs*.db", "desktop.ini", "Icon\r", "AlbumArt*.jpg", "~$*"),
    *("*:Zone.Identifier", "*.tmp", "*.*~"),
    # Cameras, editors and photo managers
    *("*.thm", "*.lrv", "*.aae", "*.xmp", "*.pp3", "*.dop", "*.lrcat*", "*.lrprev"),
    *("SYNOPHOTO_THUMB*", "ZbThumbnail.info", "picasa.ini", "*.*_original", "PXL_*.MP"),
    # Downloaders
    *("*.part", "*.crdownload", "*_stats.json", "dataset_info.json", "dataset_infos.json"),
    *("dataset_dict.json", "_info.json", "_SUCCESS"),
)


def _matching(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)


_FOLDER_PATTERN, _FILE_PATTERN = _matching(_FOLDERS), _matching(_FILES)


def is_leftover_file(name: str) -> bool:
    """Return whether a file of this name is hidden, or another program's."""
    return name.startswith(".") or bool(_FILE_PATTERN.match(name))


def is_leftover_folder(name: str, parent_name: str) -> bool:
    """Return whether a folder of this name is hidden, or another program's."""
    spellings = (name, f"{parent_name}/{name}")
    return name.startswith(".") or any(map(_FOLDER_PATTERN.match, spellings))
