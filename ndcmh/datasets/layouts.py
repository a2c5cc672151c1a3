"""Raw sets that are not tables yet: JSON documents, class folders, and lists of labels."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from ndcmh.core.media import file_medium
from ndcmh.datasets.dataset import SIDE_WORDS, Options, Reading
from ndcmh.datasets.manifest import from_table, read_manifest
from ndcmh.datasets.tables import Table, from_records, parse_json, read_text
from ndcmh.errors import InvalidInputError

CAPTION_SUFFIXES = (".txt", ".caption")
_LIST_LINE = re.compile(r"\s*\"?(.*?\.\w+)\"?((?:[ \t,;]+-?\d+(?:\.0+)?)+)[\s,;]*")


def read_json(path: Path, options: Options) -> Reading:
    """Read COCO annotations, an array of records, the Karpathy splits, or misnamed JSON Lines."""
    text = read_text(path, options.encoding).strip()
    if re.match(r"\{.*\}\s*\n\s*\{", text):
        return read_manifest(path, options)
    document = parse_json(text, path)
    if isinstance(document, dict) and "images" in document:
        try:
            if "annotations" in document:
                return _read_coco(path, document, options)
            document = [_karpathy(image) for image in document["images"]]
        except (KeyError, TypeError, AttributeError) as error:
            raise InvalidInputError(
                f"{path} is not laid out as COCO's files are: {error!r}"
            ) from None
    elif isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list)]
        document = lists[0] if len(lists) == 1 and {*map(type, lists[0])} == {dict} else [document]
    if not isinstance(document, list):
        raise InvalidInputError(f"{path} holds neither COCO annotations nor an array of records")
    return from_table(from_records(path, document), options)


def _karpathy(image: dict[str, Any]) -> dict[str, Any]:
    if "filepath" in image and "filename" in image:
        image["filename"] = f"{image.pop('filepath')}/{image['filename']}"
    return image


def _read_coco(path: Path, document: Any, options: Options) -> Reading:
    """Join the captions and instances files, whichever of the two was named."""
    swap = {"captions": "instances", "instances": "captions"}
    other = path.with_name(re.sub("|".join(swap), lambda match: swap[match[0]], path.name))
    documents = [document]
    if other != path and other.exists():
        documents.append(parse_json(read_text(other, options.encoding), other))
    captions, labels = defaultdict(list), defaultdict(list)
    for each in documents:
        categories = {category["id"]: category["name"] for category in each.get("categories", ())}
        for note in each["annotations"]:
            if "caption" in note:
                captions[note["image_id"]].append(note["caption"])
            if "category_id" in note:
                labels[note["image_id"]].append(categories[note["category_id"]])
    images = document["images"]
    columns = {"image": [image["file_name"] for image in images]}
    for name, found in (("text", captions), ("labels", labels)):
        if found:
            columns[name] = [found.get(image["id"]) for image in images]
    subset, here = path.stem.rpartition("_")[2], path.resolve().parent
    folders = [
        top / sub
        for top in (here, here.parent)
        for sub in (subset, f"images/{subset}", "images", "")
    ]
    found_in = (folder for folder in folders if images and (folder / columns["image"][0]).exists())
    table = Table(path, columns, range(1, len(images) + 1), "image")
    return from_table(table, replace(options, root=options.root or next(found_in, here)), "COCO")


def is_label_list(path: Path, options: Options) -> bool:
    """Return whether a text file starts with a path and then numbers."""
    first = read_text(path, options.encoding)[:100_000].lstrip().partition("\n")[0]
    match = _LIST_LINE.fullmatch(first)
    return bool(match and file_medium(match[1]))


def read_label_list(path: Path, options: Options) -> Reading:
    """Read lines of a path and then a 0/1 per class, or one class number."""
    paths, numbers, lines = [], [], []
    for number, line in enumerate(read_text(path, options.encoding).split("\n"), 1):
        if match := _LIST_LINE.fullmatch(line):
            paths.append(match[1])
            numbers.append(match[2])
            lines.append(number)
        elif line.strip(" \t,;"):
            raise InvalidInputError(f"{path}, line {number}: expected a path, then its labels")
    table = Table(path, {file_medium(paths[0]) or "image": paths}, lines)
    parsed = {text: re.findall(r"(-?\d+)(?:\.0+)?", text) for text in dict.fromkeys(numbers)}
    width = len(parsed[numbers[0]])
    for text, values in parsed.items():
        if len(values) != width or (width > 1 and not set(values) <= {"0", "1"}):
            raise table.error(
                numbers.index(text), f"expected {width} labels of 0 or 1, as at first"
            )
    cells = {text: " ".join(values) for text, values in parsed.items()}
    table.columns["labels"] = [cells[text] for text in numbers]
    return from_table(table, options, "label list")


def read_folder(folder: Path, options: Options) -> Reading:
    """Read [split/][class/]name.jpg, with its captions in name.txt and its sound in name.wav."""
    items = _media_files(folder, options.encoding)
    if not items:
        raise InvalidInputError(f"{folder} holds no images, sounds, manifest or feature files")
    places = [name.split("/")[:-1] for name in items]
    tops = {place[0].lower() if place else "" for place in places}
    has_split = tops <= SIDE_WORDS.keys()  # "train" beside "car" and "bus" is a class
    for item, place in zip(items.values(), places, strict=True):
        if has_split:
            item["split"] = place.pop(0)
        if place:
            item["label"] = ["/".join(place)]
    names: Any = list(items)
    table = replace(from_records(folder, list(items.values())), lines=names, unit="item")
    return from_table(table, replace(options, root=folder), "folder per class")


def _raise(error: OSError) -> None:
    raise error


def _media_files(folder: Path, encoding: str | None) -> dict[str, dict[str, Any]]:
    """Return the files and captions of each item, under its relative path less the suffix."""
    items: dict[str, dict[str, Any]] = {}
    for parent, children, names in os.walk(folder, onerror=_raise, followlinks=True):
        if Path(parent).resolve() in map(Path.resolve, Path(parent).parents):
            children.clear()  # a link back to a folder above
            continue
        children[:] = sorted(name for name in children if not name.startswith((".", "__MACOSX")))
        place = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        by_lower_case = {name.lower(): name for name in names}
        for name in sorted(names):
            medium, stem = file_medium(name), name.rpartition(".")[0]
            if medium is None or name.startswith("."):
                continue
            is_taken = medium in items.get(place + stem, ())  # 1.jpg and 1.png are two items
            item = items.setdefault(place + (name if is_taken else stem), {})
            item[medium] = place + name
            tried = (f"{start}{end}".lower() for start in (name, stem) for end in CAPTION_SUFFIXES)
            if caption := next(filter(None, map(by_lower_case.get, tried)), None):
                item["text"] = read_text(Path(parent, caption), encoding).splitlines()
    return items
