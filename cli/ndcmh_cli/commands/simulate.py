"""ndcmh simulate and ndcmh replay"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ndcmh.errors import InvalidInputError
from ndcmh_cli import output
from ndcmh_cli.options import AsJson, assignments

if TYPE_CHECKING:
    from ndcmh_sim.results.outcome import Outcome

ScenarioPath = Annotated[Path, Argument(metavar="SCENARIO.toml", help="The scenario.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help='Change a value, as in "links.lte.up=2 Mbit/s".'),
]


def simulate(
    scenario: ScenarioPath,
    changes: Overrides = None,
    sweep: Annotated[
        list[str] | None, Option(metavar="KEY=A,B,...", help="Run once for each of these values.")
    ] = None,
    replications: Annotated[
        int | None, Option(min=1, help="Runs of each point, for confidence intervals.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="In place of the scenario's seed.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the HTML report, JSON and CSV.")] = None,
    log: Annotated[Path | None, Option(help="A CSV file for a row per request.")] = None,
    threads: Annotated[
        int | None, Option(min=1, help="Runs in memory at once; by default one for each core.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the bytes, latency, energy and quality of ways to search over your links."""
    from ndcmh_sim.engine.run import compile_engine
    from ndcmh_sim.report import request_log
    from ndcmh_sim.scenario.study import load_study
    from ndcmh_sim.simulation import prepare, run_study

    overrides = _overrides(changes)
    if replications is not None:
        overrides["replications"] = replications
    if seed is not None:
        overrides["seed"] = seed
    axes = {
        key: [_value(key, text) for text in texts.split(",")]
        for key, texts in assignments(sweep, "--sweep").items()
    }
    study = load_study(scenario, overrides, axes or None)
    if log and len(study.points) > 1:
        raise InvalidInputError("--log is for one point; fix the swept keys with --set")
    if log:
        request_log.check_replaceable(log)
    if out:
        out.mkdir(parents=True, exist_ok=True)  # a mistake here should not cost a long run
    with output.progress_bars():
        with output.compiling():
            compile_engine()
        experiments = prepare(study)
        outcome = run_study(study, experiments, threads)
    if as_json:
        output.print_json(outcome.as_json())
    else:
        _print_outcome(outcome)
    if log:
        request_log.write_log(experiments[0], log)
    if out:
        from ndcmh_sim.report.files import write_results

        report = write_results(outcome, out)
        output.note(f"Wrote {report}, with JSON and CSV beside it")


def _overrides(changes: list[str] | None) -> dict[str, Any]:
    return {key: _value(key, text) for key, text in assignments(changes, "--set").items()}


def _value(key: str, text: str) -> Any:
    """A path that is typed here starts from the working folder, not from the scenario's."""
    from ndcmh_sim.scenario.study import read_value

    if key.endswith((".path", ".root", ".file", "_file", "_trace")) and text.strip() != "generated":
        return str(Path(text.strip()).expanduser().absolute())
    return read_value(text)


def _print_outcome(outcome: "Outcome") -> None:
    from ndcmh_sim.report import summary, tables

    output.say(outcome.study.points[0].scenario.name)
    output.say(summary.describe(outcome))
    if len(outcome.study.points) > 1:
        output.print_results([tables.sweep_table(outcome)])
        return
    output.print_results(tables.point_tables(outcome, 0))
    output.say()
    for name, sentence in summary.findings(outcome, 0):
        output.say(f"{name} {sentence}")


def replay(
    scenario: ScenarioPath,
    changes: Overrides = None,
    seconds: Annotated[float, Option(min=0.1, help="The longest that a strategy runs.")] = 20.0,
    tls_cert: Annotated[Path | None, Option(help="For tls = true: one for 127.0.0.1.")] = None,
    tls_key: Annotated[Path | None, Option(help="The certificate's key.")] = None,
    ca: Annotated[Path | None, Option(help="Its authority, unless it signed itself.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send a scenario's traffic through real fog nodes and a cloud, beside its simulation."""
    from ndcmh.protocol.security import Credentials, Guard
    from ndcmh.search.kernels import compile_kernels
    from ndcmh_cli.workflows.stack import run_on_stack
    from ndcmh_sim.engine.run import compile_engine
    from ndcmh_sim.replay.comparison import replay, replayable
    from ndcmh_sim.replay.tables import comparison_tables
    from ndcmh_sim.scenario.study import load_scenario
    from ndcmh_sim.workload.corpus import load_corpus

    overrides = _overrides(changes)
    if tls_cert:
        overrides["tls"] = True
    whole = load_scenario(scenario, overrides)
    if whole.tls and not tls_cert:
        raise InvalidInputError("the scenario uses TLS; give --tls-cert and --tls-key")
    guard = Guard.load(certificate=tls_cert, key=tls_key)
    credentials = Credentials.load(ca=(ca or tls_cert) if tls_cert else None)
    with output.progress_bars():
        with output.compiling():
            compile_engine()
            compile_kernels()
        live, notes = replayable(whole, seconds)
        for note in notes:
            output.note(f"note: {note}")
        corpus = load_corpus(live)
        comparison = run_on_stack(lambda stack: replay(live, corpus, stack), guard, credentials)
    if as_json:
        output.print_json({"scenario": live.name, "notes": notes, **asdict(comparison)})
        return
    output.print_results(comparison_tables(comparison))
    for row in comparison.strategies:
        if row["first_error"]:
            output.note(f"warning: {row['strategy']} had failures, first: {row['first_error']}")


COMMANDS = {"simulate": simulate, "replay": replay}
