"""Run studies, and rewrite each one's figure and the tables in its README."""

import argparse
import time
from importlib import import_module
from pathlib import Path

import qnngp_pl as qg
from experiments.pages import format_markdown_tables, rewrite_block
from qnngp_pl.report.figures.style import apply_style

EXPERIMENTS_DIRECTORY = Path(__file__).parent
STUDY_NAMES = sorted(path.parent.name for path in EXPERIMENTS_DIRECTORY.glob("*/study.py"))


def run_study(name: str, output_directory: Path, tiny: bool = False) -> str:
    """Run the study ``name``, rewrite its figure and README, and return its tables as Markdown.

    With ``tiny``, apply ``TINY_OVERRIDES``, save the figure in ``output_directory``, and leave the study's files
    unchanged.
    """
    study = import_module(f"experiments.{name}.study")
    result = qg.run(
        EXPERIMENTS_DIRECTORY / name / "config.yaml", output_directory, study.TINY_OVERRIDES if tiny else {}
    )
    with apply_style():
        figure, *tables = study.analyze_sweep(result)
        figure.savefig(
            (output_directory if tiny else EXPERIMENTS_DIRECTORY / name) / "figure.png",
            dpi=140,
            metadata={"Software": None},
        )
    text = format_markdown_tables(*tables)
    if not tiny:
        rewrite_block(EXPERIMENTS_DIRECTORY / name / "README.md", "measured", text)
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*STUDY_NAMES, "all"])
    parser.add_argument("--out", type=Path, default=Path("runs"), help="parent of the run directories")
    arguments = parser.parse_args()
    for name in STUDY_NAMES if "all" in arguments.names else arguments.names:
        start_time = time.monotonic()
        print(f"{run_study(name, arguments.out / name)}{name} took {time.monotonic() - start_time:.0f} s\n")
