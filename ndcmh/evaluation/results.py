"""What an evaluation found, as data and as the tables that the terminal and the report show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ndcmh.evaluation.method import KINDS
from ndcmh.evaluation.metrics import AP_FORM
from ndcmh.evaluation.protocols import NEVER_SEEN, PAIR_K, PAIRED, PROTOCOLS

JOINT = "Each stored code comes from all of its item's views, so the task is partly same-modality."
_TITLES = {
    "map": "MAP",
    "map_at_k": "MAP@{k}",
    "precision_at_k": "P@{k}",
    "recall_at_k": "R@{k}",
    "f_measure_at_k": "F@{k}",
    "mrr": "MRR",
    "own_mrr": "Own MRR",
    "percentage": "In top 20%",
}


@dataclass(frozen=True)
class Row:
    """One method at one length on one task. `bits` is the whole length, with the detail bits.

    `mean` and `sd` hold each figure's mean and sample standard deviation over the seeds.
    """

    method: str
    bits: int | None
    detail_bits: int
    protocol: str
    joint: bool
    kind: str
    query: str
    target: str
    mean: dict[str, float]
    sd: dict[str, float]
    curve: list[tuple[float, float]]  # (recall, precision)


@dataclass(frozen=True)
class Trial:
    """One fit of NDCMH.

    Attributes:
        map: On validation rows, over all directions; None if training refused the codes.
        moved: The share of bits in which the learned codes differ from the starting codes, for a
            trial of trade-offs. Where it is 0, the trade-offs had no effect to measure.
    """

    map: float | None
    moved: float | None


@dataclass(frozen=True)
class Studies:
    """NDCMH's trials as its trade-offs change, and as its parts are left out."""

    bits: int
    grid: Sequence[float]
    sensitivity: dict[str, list[Trial]]
    ablation: dict[str, Trial]


class Table(NamedTuple):
    """A table for people. Each cell gives both directions between two modalities."""

    protocol: str
    title: str
    caption: str
    columns: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. `trade_offs` holds what the grid search chose at each length."""

    set_up: dict[str, Any]
    rows: list[Row]
    objectives: dict[str, list[float]]
    trade_offs: dict[int, dict[str, float]]
    studies: Studies | None

    def select(self, **wanted: object) -> list[Row]:
        """Return the rows whose fields have the `wanted` values."""
        return [r for r in self.rows if all(getattr(r, f) == v for f, v in wanted.items())]

    def as_dict(self) -> dict[str, Any]:
        """Return everything, ready for JSON."""
        return {"notes": self.notes(), **asdict(self)}

    def as_records(self) -> list[dict[str, Any]]:
        """Return each row flat and without its curve, with the same keys, ready for CSV."""
        figures = dict.fromkeys(name for row in self.rows for name in row.mean)
        records = []
        for row in self.rows:
            record = {n: v for n, v in vars(row).items() if n not in ("mean", "sd", "curve")}
            record |= {"seeds": len(self.set_up["seeds"]), "k": self._cut_off(row.protocol)}
            for name in figures:
                record |= {name: row.mean.get(name), f"{name}_sd": row.sd.get(name)}
            records.append(record)
        return records

    def notes(self) -> list[str]:
        """Return what a reader must know to compare the figures with others."""
        return [*self._data_notes(), *self._measure_notes()]

    def _data_notes(self) -> Iterator[str]:
        set_up = self.set_up
        widths = ", ".join(f"{name} {width:,}" for name, width in set_up["features"].items())
        yield (
            f"{set_up['training_items']:,} training items, {set_up['queries']:,} queries and "
            f"{set_up['classes']:,} classes; the split is {set_up['split']}. Features: {widths}."
        )
        if set_up["reading"]:
            yield f"Read {'; '.join(set_up['reading'])}."
        if not set_up["classes"]:
            yield "Without labels there is no MAP. If the data has some, name them with --labels."
        if count := set_up["leaked_items"]:
            yield f"Left out, as copies of query items: {count:,} training or database items."

    def _measure_notes(self) -> Iterator[str]:
        set_up, n_seeds = self.set_up, len(self.set_up["seeds"])
        if self.select(protocol=NEVER_SEEN):
            apart = f"{set_up['database_items']:,} items that were set apart"
            halves = f"half of the query items with the other half, {set_up['halvings']} times"
            yield f"Never-seen searches {halves if set_up['halvings'] else apart}."
        if any("map" in row.mean for row in self.rows):
            yield f"MAP is over the whole ranking. {AP_FORM.format(k=set_up['k'])}."
        yield "Distinct counts the different codes in the database."
        spread = f"± is the standard deviation over {n_seeds} seeds" if n_seeds > 1 else "One seed"
        yield f"Tied items count as the mean over all their orders. {spread}."
        for n_bits, weights in self.trade_offs.items():
            chosen = ", ".join(f"{name} {value:g}" for name, value in weights.items())
            yield f"The grid search chose, at {n_bits} bits: {chosen}."

    def tables(self, brief: bool = False) -> Iterator[Table]:
        """Yield a table per protocol and two modalities, with joint codes apart.

        A `brief` table leaves out recall and F-measure, to fit a terminal.
        """
        order, groups = list(self.set_up["features"]), defaultdict(list)
        for row in sorted(self.rows, key=lambda r: ([*PROTOCOLS].index(r.protocol), r.joint)):
            first, second = sorted((row.query, row.target), key=order.index)
            groups[row.protocol, row.joint, first, second].append(row)
        for (protocol, joint, first, second), rows in groups.items():
            title = (
                f"{protocol}{', joint codes' * joint}: {first} to {second} / {second} to {first}"
            )
            caption = JOINT if joint else PROTOCOLS[protocol]
            if "chance" in rows[0].mean:
                caption += f" Chance MAP is {short(rows[0].mean['chance'])}."
            shown = [name for name in rows[0].mean if name in _TITLES]
            shown = shown[: 3 if brief and protocol != PAIRED else None]
            titles = [_TITLES[name].format(k=self._cut_off(protocol)) for name in shown]
            columns = ["Queries", "Method", "Bits", *titles, "Distinct", "Train s"]
            yield Table(protocol, title, caption, columns, _lines(rows, shown))

    def _cut_off(self, protocol: str) -> int:
        return PAIR_K if protocol == PAIRED else int(self.set_up["k"])


def short(share: float) -> str:
    """Return a figure between 0 and 1 as the field prints it."""
    return f"{share:.3f}".removeprefix("0")


def _lines(rows: Sequence[Row], shown: Sequence[str]) -> list[list[str]]:
    directions = defaultdict(list)
    for row in sorted(rows, key=lambda row: KINDS.index(row.kind)):
        directions[row.kind, row.method, row.bits].append(row)

    def cell(row: Row, name: str) -> str:
        has_spread = name == shown[0] and name in row.sd
        return short(row.mean[name]) + (f" ±{short(row.sd[name])}" if has_spread else "")

    return [
        [
            kind,
            method,
            f"{bits or '-'}" + f" ({both[0].detail_bits} detail)" * bool(both[0].detail_bits),
            *(" / ".join(cell(row, name) for row in both) for name in shown),
            " / ".join(f"{n:,.0f}" for row in both if (n := row.mean.get("distinct_codes"))) or "-",
            f"{both[0].mean['training_s']:.1f}",
        ]
        for (kind, method, bits), both in directions.items()
    ]
