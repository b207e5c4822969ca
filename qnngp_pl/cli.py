"""The qnngp command. Imports are deferred to each command, so that help and errors appear without delay.

The docstring of each command is its help text.
"""

import io
import json
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, override

import typer

from qnngp_pl import __version__
from qnngp_pl.exceptions import InputError, QnngpError, Stopped
from qnngp_pl.utils.formatting import escape_control_characters

if TYPE_CHECKING:
    from qnngp_pl.runs.results.run import Run
    from qnngp_pl.runs.results.sweep import Sweep

EXIT_BAD_INPUT = 2
"""The exit code for invalid input. Typer uses the same code for an invalid option."""

EXIT_STOPPED = 3
"""The exit code for an external failure, such as the QPU cap, a service error or a disk error."""

EXIT_INTERRUPTED = 130
"""The exit code after Ctrl-C: 128 plus the number of SIGINT, as in a shell."""

NAME_COLUMN_WIDTH = 14
"""The width in characters of a printed table's first column: the longest name plus padding."""

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.")]
RunDirectoryArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A run directory.")]
YesOption = Annotated[bool, typer.Option("--yes", help="Spend QPU time without asking.")]
SettingsOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key. May be repeated.")
]


def _print_line(text: object, is_error: bool = False) -> None:
    """Print ``text`` with control characters escaped, to standard error if ``is_error`` is true."""
    print(escape_control_characters(text), file=sys.stderr if is_error else sys.stdout)


def _print_table(rows: Iterable[tuple[str, str]]) -> None:
    """Print (name, value) rows in two columns."""
    for name, value in rows:
        _print_line(f"{name:<{NAME_COLUMN_WIDTH}}{value}")


def _show_result(result: Run | Sweep) -> None:
    """Print the summary of ``result`` and the path of its report."""
    from qnngp_pl.report.terminal import format_summary_rows

    report_row = ("Report", str(result.path / "report.html"))
    _print_table([*format_summary_rows(dict(result.summary)), report_row])


def _format_interruption_notice(run_directory: Path, may_have_jobs: bool) -> str:
    """Return the message that is printed when Ctrl-C interrupts a run."""
    notice = "Interrupted. Finished steps are saved, and the same command goes on."
    if may_have_jobs:
        notice += (
            f" Jobs already sent are still running at IBM: see `qnngp status {run_directory}`, "
            f"or stop them with `qnngp cancel {run_directory}`."
        )
    return notice


class _StderrHandler(logging.Handler):
    """A log handler that prints each message, without a prefix, to standard error."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        _print_line(record.getMessage(), is_error=True)


def _print_version(is_requested: bool) -> None:
    """Print the version and exit, if ``--version`` was given."""
    if is_requested:
        _print_line(f"qnngp_pl {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train ensembles of wide, shallow quantum neural networks, and test them against their Gaussian process."""


@app.command()
def init(
    name: Annotated[
        str, typer.Argument(help="quickstart, iris, aer, ibm_check, ibm_open_plan, ibm_widths, or a name of your own.")
    ] = "quickstart",
) -> None:
    """Write a starter config, with its data."""
    from qnngp_pl.config import starters

    config = starters.write_starter(name, Path())
    _print_line(f"Wrote {config} and its data. Next: qnngp plan {config}, then qnngp run {config}")


@app.command()
def plan(
    config: ConfigArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    settings: SettingsOption = None,
) -> None:
    """Say what a config will cost and whether the theory applies. Submits nothing."""
    from qnngp_pl.runs import api

    description = api.plan(config, settings or ())
    # Imported only now, so that an invalid config is rejected before the heavy libraries load.
    from qnngp_pl.report.terminal import format_plan_rows

    if as_json:
        print(json.dumps(description, indent=2))
    else:
        _print_table(format_plan_rows(description))


def _prompt_for_confirmation(question: str) -> bool:
    return sys.stdin.isatty() and typer.confirm(f"{question} Send them?", err=True)


@app.command()
def run(
    config: ConfigArgument,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run directory; runs/NAME by default.")] = None,
    settings: SettingsOption = None,
    yes: YesOption = False,
) -> None:
    """Run a config and write its report. The same command resumes."""
    from qnngp_pl.runs import api

    run_directory = out or api.get_default_output_directory(config)
    is_confirmation_requested = False

    def confirm_cost(question: str) -> bool:
        nonlocal is_confirmation_requested
        is_confirmation_requested = True
        return yes or _prompt_for_confirmation(question)

    try:
        result = api.run(config, run_directory, settings or (), confirm_cost)
    except KeyboardInterrupt:
        _print_line(_format_interruption_notice(run_directory, may_have_jobs=is_confirmation_requested), is_error=True)
        raise typer.Exit(EXIT_INTERRUPTED) from None
    _show_result(result)


@app.command()
def close(run_directory: RunDirectoryArgument, yes: YesOption = False) -> None:
    """End an unfinished run where it stands: measure its networks now, and train no further."""
    from qnngp_pl.runs import api

    _show_result(api.close(run_directory, yes or _prompt_for_confirmation))


@app.command()
def twin(
    run_directory: RunDirectoryArgument,
    noise: Annotated[str, typer.Option(help="learned, calibration or none.")] = "learned",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The twin's directory; beside DIR by default.")
    ] = None,
) -> None:
    """Simulate a run again from its very circuit and initial weights, and compare the two. Needs no account."""
    from qnngp_pl.report.terminal import format_comparison_rows
    from qnngp_pl.runs import api
    from qnngp_pl.runs.results.run import Run

    result = api.twin(run_directory, out, noise)
    _show_result(result)
    _print_table(format_comparison_rows(Run(run_directory).compare(result).to_dict("records")))


@app.command()
def predict(
    run_directory: RunDirectoryArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV file or a workbook with the run's features.")],
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write this file, and print nothing.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook, if several have the columns.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, if the numbers allow both.")] = None,
    run_circuit: Annotated[
        bool, typer.Option("--run-circuit", help="Run the config's Python function, if the run has no graph of it.")
    ] = False,
) -> None:
    """Apply a run's trained networks to new rows, and print a CSV of their predictions. Spends no QPU time."""
    from qnngp_pl.config.loader import expand_path
    from qnngp_pl.runs.results.file_predictions import predict_file
    from qnngp_pl.runs.storage.output_paths import write_predictions
    from qnngp_pl.utils import formatting

    out = out and expand_path(out)
    if out is not None and out.resolve() == file.resolve():
        raise InputError(f"--out would overwrite {file}; choose another file")
    if out is not None and out.suffix.lower().startswith(".xls"):
        raise InputError(f"--out writes CSV, so {out} would not open as a workbook; end it in .csv")
    table = formatting.format_csv(predict_file(run_directory, file, sheet, decimal, run_circuit))
    if out is None:
        sys.stdout.buffer.write(table.encode())
    else:
        write_predictions(out, table)


@app.command()
def status(run_directory: RunDirectoryArgument) -> None:
    """Show a run's progress, its jobs and its QPU time."""
    from qnngp_pl.runs.execution.status import RunStatus

    for line in RunStatus(run_directory).format_lines():
        _print_line(line)


@app.command()
def cancel(
    run_directory: RunDirectoryArgument,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Also give up results that were paid for but not collected.")
    ] = False,
) -> None:
    """Cancel a run's open jobs at IBM. Time already used is still charged."""
    from qnngp_pl.runs.execution.status import RunStatus

    run_status = RunStatus(run_directory)
    outcomes = run_status.abandon_jobs() if abandon else run_status.cancel_jobs()
    final_message = "No job is open."
    for line in outcomes:
        _print_line(line)
        final_message = "Running the config again sends that work anew."
    _print_line(final_message)


@app.command()
def report(
    run_directory: RunDirectoryArgument,
    export: Annotated[
        bool, typer.Option("--export", help="Also write each figure as PDF and each table as CSV.")
    ] = False,
) -> None:
    """Write the report of a run's finished networks again."""
    from qnngp_pl.runs import api

    result = api.load(run_directory)
    result.write_report(export)
    _show_result(result)


@app.command()
def schema() -> None:
    """Print the JSON schema of a config, for editors."""
    from qnngp_pl.config.sections import Config

    print(json.dumps(Config.model_json_schema(), indent=2))


def _set_up_output() -> None:
    """Send the package's log to standard error, and escape characters that standard output cannot encode."""
    logger = logging.getLogger("qnngp_pl")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    """Run the command. An expected failure becomes a message and an exit code, with no traceback."""
    _set_up_output()
    try:
        app()
    except (Stopped, OSError) as error:
        _print_line(f"Stopped: {error}", is_error=True)
        sys.exit(EXIT_STOPPED)
    except QnngpError as error:
        _print_line(f"Error: {error}", is_error=True)
        sys.exit(EXIT_BAD_INPUT)
