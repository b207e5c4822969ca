"""The full Open-plan study, run through IBM's client against the fake server under each billing scenario."""

import tempfile
from pathlib import Path

import pandas as pd

import qnngp_pl as qg

ROOT = Path(__file__).parent.parent


def _run_scenario(settings: dict, output_directory: str) -> list[object]:
    from tests.support.ibm.fake_server import run_fake_server

    with run_fake_server() as service:
        vars(service).update(settings, is_noisy=True)
        try:
            summary = qg.run(ROOT / "configs/ibm_open_plan.yaml", output_directory, yes=True).summary
            outcome = f"{summary['networks']} networks, *{summary['verdict']}*"
        except qg.InputError:
            outcome = "refused before any job"
        except qg.Stopped:
            outcome = "stopped"
        row_count = sum(job.program.rows for job in service.jobs)
        return [len(service.jobs), f"{row_count:,}", f"{service.used_seconds:.0f} of {service.quota}", outcome]


def measure() -> pd.DataFrame:
    """Tabulate the jobs, rows, QPU seconds and outcome of each billing scenario."""
    from tests.support.ibm.billing import SCENARIOS

    table = []
    for name, settings in SCENARIOS.items():
        with tempfile.TemporaryDirectory() as output_directory:
            table.append([name, *_run_scenario(settings, output_directory)])
    return pd.DataFrame(table, columns=["The service bills", "Jobs", "Rows", "QPU seconds", "Outcome"])
