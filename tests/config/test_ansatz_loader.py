"""Loading of ansätze from the Python and OpenQASM files that a config names."""

import numpy as np
import pytest

import qnngp_pl as qg
from tests.support.runs import TINY_CONFIG, assert_runs_equal, run_command, write_config

pytestmark = pytest.mark.usefixtures("no_report")
EXACT_SHOTS = {"shots": {"policy": "exact"}}


CIRCUIT_SOURCE = """
import math
from pathlib import Path
import pennylane as qml
Path(__file__).with_name("was_run").touch()

def circuit(weights, x):
    qml.AngleEmbedding([math.erf(float(x[0])) ** 2, x[0], 2 * x[0], x[0]], range(4))
    qml.StronglyEntanglingLayers(weights, range(4))
"""


@pytest.mark.slow
def test_ansatz_function_is_executed_by_run_but_not_by_load(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(CIRCUIT_SOURCE)
    config = write_config(
        tmp_path, TINY_CONFIG | {"ansatz": {"function": "mine.py:circuit", "weight_shape": [2, 4, 3]}}
    )
    plan_output = run_command(capsys, "plan", config)[1]
    assert "The theorem does not apply: a light cone spans all 4 qubits, through 3 CNOT" in plan_output
    first_run = qg.run(config, tmp_path / "run")
    assert_runs_equal(first_run, qg.run(config, tmp_path / "run"))
    (tmp_path / "was_run").unlink()
    assert run_command(capsys, "report", tmp_path / "run")[0] == run_command(capsys, "status", tmp_path / "run")[0] == 0
    with pytest.raises(qg.InputError, match="ansatz="):
        qg.load(tmp_path / "run").predict([50.0])
    assert not list(tmp_path.rglob("was_run"))
    exec(CIRCUIT_SOURCE, namespace := {"__file__": str(tmp_path / "x")})
    result = qg.load(tmp_path / "run").predict(
        first_run.results["x"], qg.from_pennylane(namespace["circuit"], (2, 4, 3), 1)
    )
    np.testing.assert_allclose(result.mean, first_run.fit.gaussian.mean)
    assert_runs_equal(first_run, qg.run(tmp_path / "run/config.yaml", tmp_path / "again"))
    (tmp_path / "mine.py").write_text(CIRCUIT_SOURCE.replace("** 2", "** 3"))
    with pytest.raises(qg.InputError, match="its circuit is not this one"):
        qg.run(config, tmp_path / "run")


def test_run_accepts_openqasm_file(tmp_path):
    declarations = "".join(f"input float[64] {name};\n" for name in ("x0", "a", "b"))
    (tmp_path / "c.qasm").write_text(
        f'OPENQASM 3;\ninclude "stdgates.inc";\n{declarations}qubit[2] q;\nrx(2*x0) q[0];\ncx q[0], '
        "q[1];\nry(a) q[0];\nry(b) q[1];\n"
    )
    config = write_config(
        tmp_path, TINY_CONFIG | EXACT_SHOTS | {"ansatz": {"file": "c.qasm"}, "training": {"steps": 0}}
    )
    run = qg.run(config, tmp_path / "run")
    dataset = run.experiment.dataset
    weight_factors = np.cos(run.weights).sum(axis=1)
    input_factors = np.cos(2 * run.experiment.plan.inputs[:, 0])
    expected = np.outer(weight_factors, input_factors) / run.ansatz.normalization
    np.testing.assert_allclose(run.samples, dataset.y_offset + dataset.y_unit * expected)
