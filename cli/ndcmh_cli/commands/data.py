"""ndcmh inspect"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import AsJson, DataOptions, DataPath

LISTED = 10


def inspect(
    data: DataPath,
    reading: DataOptions,
    save_split: Annotated[Path | None, Option(help="Write the split to this JSON file.")] = None,
    decode: Annotated[bool, Option(help="Open every file, to find the broken ones.")] = True,
    as_json: AsJson = False,
) -> None:
    """Print what is understood of a data set, and which of its files are missing or broken."""
    from ndcmh.datasets import inspection

    check_output(save_split, data)
    dataset = reading.load(data)
    with output.progress_bars():
        found = inspection.inspect(dataset, decode=decode)
    if save_split:
        dataset.save_split(save_split)
    if as_json:
        return output.print_json(found)
    output.say(f"{found['items']:,} items, read as a {found['layout']}")
    for name, view in found["views"].items():
        output.say(f"View {name}: {_view(view)}")
        problems = dict.fromkeys(view.get("missing", ()), "missing") | view.get("unreadable", {})
        for path, reason in list(problems.items())[:LISTED]:
            output.say(f"  {path}: {reason}")
        if len(problems) > LISTED:
            output.say(f"  and {len(problems) - LISTED:,} more; --json lists them all")
    classes = [f"{name} ({count:,})" for name, count in found["classes"].items()]
    shown = ", ".join(classes[: 3 * LISTED]) + ", ..." * (len(classes) > 3 * LISTED)
    several = ", several to an item" * found["multi_label"]
    output.say(f"Classes: {len(classes):,}{several}{': ' * bool(classes)}{shown}")
    output.say(f"Unlabelled items: {found['unlabelled']:,}")
    sides = ", ".join(f"{count:,} {side}" for side, count in found["split"].items() if count)
    output.say(f"Split: {sides}; {found['split_source']}")
    for note in found["notes"]:
        output.say(f"Note: {note}")
    return None


def check_output(path: Path | None, data: Path) -> None:
    """Refuse to write a result in the place of a folder, or of the data that it comes from."""
    if path and path.is_dir():
        raise InvalidInputError(f"{path} is a folder; name the file to write")
    if path and path.exists() and data.exists() and path.samefile(data):
        raise InvalidInputError(f"{path} is the data itself; name another file to write")


def _view(view: dict[str, Any]) -> str:
    text = f"{' x '.join(f'{size:,}' for size in view['shape'])} {view['kind']}"
    if "captions" in view:
        return f"{text} items with {view['captions']:,} captions, {view['empty']:,} empty"
    if "missing" in view:
        return f"{text}, {len(view['missing']):,} missing, {len(view['unreadable']):,} unreadable"
    return text


COMMANDS = {"inspect": inspect}
