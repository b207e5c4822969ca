"""PennyLane's own conformance suite for devices."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("device", "shots"), [("qnngp.lightcone", None), ("qnngp.lightcone", 200_000), ("qnngp.aer", 20_000)]
)
def test_pl_device_test_passes(device, shots, tmp_path, monkeypatch):
    """The suite's tolerance of 0.05 is four standard errors of its largest observable at 200,000 shots."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # the suite calls `pytest`
    arguments = ["--device", device, "--shots", str(shots), "--device-kwargs", "seed=0", "-q", "-p", "no:cacheprovider"]
    script = "from pennylane.devices.tests import cli; cli()"
    stdout = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    counts = {name: int(count) for count, name in re.findall(r"(\d+) (\w+)", stdout.splitlines()[-1])}
    assert not {"failed", "error", "errors"} & set(counts), stdout[-3000:]
    assert counts["passed"] > 300
