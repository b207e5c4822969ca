"""Run the benchmarks, and rewrite the tables of docs/performance.md and docs/validation.md.

Linux only. All sections together take over an hour.
"""

import argparse
from pathlib import Path

from benchmarks import (
    audits,
    calibration,
    depth,
    economy,
    gradients,
    imported,
    learning,
    qnodes,
    resilience,
    scaling,
    shots,
    small_circuits,
    tariffs,
    verdicts,
)
from experiments.pages import format_markdown_tables, rewrite_block

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
SECTIONS = {
    "gradients": ("performance.md", gradients.measure),
    "depth": ("performance.md", depth.measure),
    "reach": ("performance.md", depth.measure_limits),
    "small": ("performance.md", small_circuits.measure),
    "shots": ("performance.md", shots.measure),
    "qnodes": ("performance.md", qnodes.measure),
    "imported": ("performance.md", imported.measure),
    "learning": ("performance.md", learning.measure),
    "scaling": ("performance.md", scaling.measure),
    "executions": ("performance.md", economy.measure_executions),
    "policies": ("performance.md", economy.measure_policies),
    "spread": ("validation.md", economy.measure_ensemble_std),
    "noise": ("validation.md", shots.measure_noise_distance),
    "calibration": ("validation.md", calibration.measure),
    "power": ("validation.md", calibration.measure_power),
    "verdicts": ("validation.md", verdicts.measure),
    "rehearsals": ("validation.md", audits.measure_calibrated_chips),
    "faults": ("validation.md", audits.measure_fault_detection),
    "tariffs": ("validation.md", tariffs.measure),
    "kills": ("validation.md", resilience.measure),
}
"""The page and the benchmark function of each section, keyed by the section's marker in that page."""

QUICK_SECTIONS = ["reach", "small", "shots", "qnodes"]
"""The sections that do not need the peer virtual environment. Together they take under ten minutes."""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--quick", action="store_true", help=f"only {', '.join(QUICK_SECTIONS)}, in under ten minutes")
    arguments = parser.parse_args()
    names = arguments.sections or (QUICK_SECTIONS if arguments.quick else list(SECTIONS))
    unknown = set(names) - set(SECTIONS)
    if unknown:
        parser.error(f"unknown section {min(unknown)}")
    for name in names:
        page, measure = SECTIONS[name]
        tables = measure()
        text = format_markdown_tables(*tables) if isinstance(tables, tuple) else format_markdown_tables(tables)
        print(text, flush=True)
        rewrite_block(DOCS_DIRECTORY / page, name, text)
