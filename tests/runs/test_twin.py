"""Raw bits, simulated twins and stored calibrations."""

import json
from copy import replace

import numpy as np
import pytest

import qnngp_pl as qg
from qnngp_pl.backends.ibm.provider import IBMProvider
from qnngp_pl.hardware.chip import NoiseCorrections
from tests.support.runs import CONFIGS, run_command

pytestmark = pytest.mark.slow

STUDY_CONFIG = CONFIGS / "ibm_open_plan.yaml"
SMALL_OVERRIDES = {
    "device.name": "lightcone",
    "device.backend": "fake_fez",
    "ansatz.qubits": 12,
    "ensemble.networks": 30,
}


@pytest.fixture(scope="module", params=[False, True], ids=["untiled", "tiled"])
def run(request, tmp_path_factory):
    overrides = {"device.side_by_side": request.param, "rehearsal.angles": 0.2}
    return qg.run(STUDY_CONFIG, tmp_path_factory.mktemp("published") / "run", SMALL_OVERRIDES | overrides)


def test_raw_bits_reproduce_samples_and_weight_update(run):
    plan = run.experiment.plan
    signs = {kind: 1 - 2 * run.bits(kind).bits.mean("shot").values for kind in ("measurement", "outputs", "shifted")}
    measured = signs["measurement"][:, :, :, 0].sum(axis=-1) / run.ansatz.normalization
    np.testing.assert_allclose(run.experiment.dataset.unscale_outputs(measured), run.results["samples"], rtol=1e-12)

    shifted = run.bits("shifted")
    assert shifted.bits.dims == ("step", "network", "input", "shift", "shot", "qubit")
    dependency_matrix = np.zeros((shifted.sizes["weight"], run.ansatz.qubits))
    dependency_matrix[run.ansatz.slots] = run.ansatz.measured_circuit.dependencies.toarray()[
        :, : run.ansatz.parameters
    ].T
    jacobian = np.einsum("nasq,sw,wq->naw", signs["shifted"][0], shifted.shift_angles.values / np.pi, dependency_matrix)
    residuals = signs["outputs"][0, :, :, 0].sum(axis=-1) / run.ansatz.normalization - plan.labels
    gradient = np.einsum("na,naw->nw", residuals, jacobian) / plan.n / run.ansatz.normalization
    initial_weights, updated_weights = shifted.weights.values[:2]
    np.testing.assert_allclose(updated_weights, initial_weights - plan.process.learning_rate * gradient, atol=1e-12)


def test_bits_raises_for_unmeasured_step(run):
    with pytest.raises(qg.InputError, match="holds no measurement bits"):
        run.bits(steps=[1])


def test_twin_shares_initial_weights_and_is_closest_with_learned_noise(run, capsys, no_report):
    distances = {}
    for noise in ("learned", "calibration", "none"):
        twin = qg.twin(run.path, noise=noise)
        assert twin.experiment.plan.process.learning_rate == pytest.approx(run.experiment.plan.process.learning_rate)
        np.testing.assert_array_equal(twin.bits().weights[0], run.bits().weights[0])
        distances[noise] = run.compare(twin)["distance"][0]
    assert distances["learned"] < 0.7 * min(distances["calibration"], distances["none"])
    assert twin.damping.calibration == pytest.approx(1)
    assert "from their twins" in run_command(capsys, "twin", run.path)[1]
    assert qg.run(twin.path / "config.yaml").samples.tolist() == twin.samples.tolist()
    with pytest.raises(qg.InputError, match="not this twin"):
        qg.twin(run.path, twin.path)


def test_stored_config_keeps_circuit_after_calibration_change(tmp_path, monkeypatch, no_report):
    overrides = SMALL_OVERRIDES | {
        "ansatz": {"family": "hardware_native", "qubits": 12, "layers": 3},
        "ensemble.networks": 4,
    }
    del overrides["ansatz.qubits"]
    first_run = qg.run(STUDY_CONFIG, tmp_path / "first", overrides)
    other_chip = qg.chip("fake_kingston")
    monkeypatch.setattr(IBMProvider, "fetch_chip", lambda _: other_chip)
    assert qg.run(STUDY_CONFIG, tmp_path / "new", overrides).ansatz.circuit.layout != first_run.ansatz.circuit.layout
    rerun = qg.run(first_run.path / "config.yaml", tmp_path / "again")
    np.testing.assert_allclose(rerun.samples, first_run.samples, rtol=1e-9)
    with pytest.raises(qg.InputError, match="same networks"):
        first_run.compare(qg.run(STUDY_CONFIG, tmp_path / "other", overrides | {"seed": 5}))


def test_chip_noise_corrections_round_trip_through_json():
    chip = replace(qg.chip("fake_fez"), departures=NoiseCorrections({3: 0.5}, {(0, 1): (0.1, 0.2, 0.3)}, 2.0, 1e-6))
    assert qg.Chip.from_json(json.loads(json.dumps(chip.to_json()))).departures == chip.departures
