"""ndcmh inspect: what is understood of a data set."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import AsJson, DataOptions, DataPath

if TYPE_CHECKING:
    from ndcmh.datasets.skipped import Skipped

MOST_PROBLEMS_SHOWN = 10
MOST_CLASSES_SHOWN = 30


def inspect(
    data: DataPath,
    data_options: DataOptions,
    save_split: Annotated[Path | None, Option(help="Write the split to this JSON file.")] = None,
    decode: Annotated[bool, Option(help="Open every file, to find the broken ones.")] = True,
    as_json: AsJson = False,
) -> None:
    """Print what is understood of a data set, and which of its files are missing or broken."""
    from ndcmh.datasets import inspection

    check_output(save_split, data)
    dataset = data_options.load(data)
    with output.progress_bars():
        summary = inspection.inspect(dataset, decode=decode)
    if save_split:
        dataset.save_split(save_split)
    if as_json:
        output.print_json(summary)
    else:
        _print_summary(summary)
        report_skipped(dataset.skipped, output.say)


def report_skipped(
    skipped: Sequence["Skipped"], say: Callable[[str], None] = output.note
) -> list[dict[str, str]]:
    """Print how much a data set skipped for each reason, with some names. Return it all, for JSON.

    The lines go to standard error, unless `say` prints them elsewhere.
    """
    from ndcmh.datasets.skipped import describe_skipped

    for line in describe_skipped(skipped, ", which --json lists"):
        say(line)
    return [each._asdict() for each in skipped]


def check_output(path: Path | None, data: Path) -> None:
    """Refuse to write a result in the place of a folder, or of the data that it comes from."""
    if path and path.is_dir():
        raise InvalidInputError(f"{path} is a folder; name the file to write")
    if path and path.exists() and data.exists() and path.samefile(data):
        raise InvalidInputError(f"{path} is the data itself; name another file to write")


def _print_summary(summary: dict[str, Any]) -> None:
    output.say(f"{summary['items']:,} items, read as a {summary['layout']}")
    for name, view in summary["views"].items():
        output.say(f"View {name}: {_describe_view(view)}")
        problems = dict.fromkeys(view.get("missing", ()), "missing") | view.get("unreadable", {})
        for path, reason in list(problems.items())[:MOST_PROBLEMS_SHOWN]:
            output.say(f"  {path}: {reason}")
        if len(problems) > MOST_PROBLEMS_SHOWN:
            output.say(f"  and {len(problems) - MOST_PROBLEMS_SHOWN:,} more; --json lists them all")
    output.say(f"Classes: {_describe_classes(summary['classes'], summary['multi_label'])}")
    output.say(f"Unlabelled items: {summary['unlabelled']:,}")
    sides = ", ".join(f"{count:,} {side}" for side, count in summary["split"].items() if count)
    output.say(f"Split: {sides}; {summary['split_source']}")
    for note in summary["notes"]:
        output.say(f"Note: {note}")


def _describe_classes(counts: dict[str, int], is_multi_label: bool) -> str:
    if not counts:
        return "0"
    listed = [f"{name} ({count:,})" for name, count in counts.items()]
    if len(listed) > MOST_CLASSES_SHOWN:
        listed = [*listed[:MOST_CLASSES_SHOWN], "..."]
    several = ", several to an item" if is_multi_label else ""
    return f"{len(counts):,}{several}: {', '.join(listed)}"


def _describe_view(view: dict[str, Any]) -> str:
    text = f"{' x '.join(f'{size:,}' for size in view['shape'])} {view['kind']}"
    if "captions" in view:
        return f"{text} items with {view['captions']:,} captions, {view['empty']:,} empty"
    if "missing" in view:
        return f"{text}, {len(view['missing']):,} missing, {len(view['unreadable']):,} unreadable"
    return text


COMMANDS = {"inspect": inspect}
