"""Several networks tiled on disjoint layouts of one chip."""

from copy import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qnngp_pl as qg
from benchmarks.verdicts import evaluate_arrays, plan_experiment, run_in_memory
from qnngp_pl.backends.base import ExecutionSpec, ExecutionTask, RawShots
from qnngp_pl.backends.tiling import TiledTask
from qnngp_pl.hardware.chip import NoiseCorrections
from qnngp_pl.hardware.disjoint_layouts import find_disjoint_layouts
from tests.support.runs import CONFIGS
from tests.support.systems import assert_within_errors

pytestmark = pytest.mark.slow

CHIP_NAMES = ["fake_fez", "fake_marrakesh", "fake_kingston"]
STUDY_PATH = CONFIGS / "ibm_open_plan.yaml"
SMALL_OVERRIDES = {
    "device.name": "lightcone",
    "device.backend": "fake_fez",
    "ansatz.qubits": 12,
    "ensemble.networks": 30,
}


@pytest.mark.parametrize("name", CHIP_NAMES)
def test_hardware_chain_is_connected_on_working_couplers(name):
    chip = qg.chip(name)
    qubit_count = 120
    ansatz = qg.hardware_chain(chip, qubit_count, layers=3)
    physical_qubits = ansatz.circuit.layout
    assert (ansatz.circuit.piece_sizes, len(set(physical_qubits))) == ([qubit_count], qubit_count)
    assert all(
        tuple(sorted((physical_qubits[a], physical_qubits[b]))) in chip.working_couplers
        for a, b in ansatz.circuit.pairs
    )
    assert ansatz.circuits_per_gradient <= 16


@pytest.mark.parametrize("name", CHIP_NAMES)
def test_disjoint_layouts_share_no_qubit_or_coupler(name):
    chip = qg.chip(name)
    layouts = find_disjoint_layouts(chip, 8, tuple(qg.brick_wall(8, 3).circuit.pairs))
    assert len(layouts) >= 6
    for first, second in combinations(layouts, 2):
        assert not any(a == b or chip.couples(a, b) for a in first for b in second)


@given(
    first_network=st.integers(0, 7),
    network_count=st.integers(1, 7),
    copy_count=st.integers(2, 4),
    input_count=st.integers(1, 3),
)
def test_tiled_task_returns_bits_of_each_network_from_its_layout(first_network, network_count, copy_count, input_count):
    circuit = qg.from_layers([qg.Layer("XXX")], features=1).circuit
    bits = np.random.default_rng(0).integers(2, size=(network_count * input_count, 3))
    layouts = tuple(map(tuple, np.arange(3 * copy_count).reshape(copy_count, 3).tolist()))
    tiled_task = TiledTask(
        ExecutionTask(circuit, np.pi * bits, [ExecutionSpec(1, None)], None, first_network * input_count, input_count),
        layouts,
    )
    wide_bits = (tiled_task.wide_task.angles > 0).astype(np.uint8)
    assert wide_bits[0, 3 * (first_network % copy_count) :][:3].tolist() == bits[0].tolist()
    assert (
        tiled_task.separate_shots(RawShots.from_chunks([wide_bits[:, None]])).packed_bits.ravel().tolist()
        == (bits @ [1, 2, 4]).tolist()
    )


def test_evaluation_predicts_each_layout_with_its_own_noise():
    overrides = SMALL_OVERRIDES | {"ansatz.qubits": 40, "ensemble.networks": 150, "device.side_by_side": True}
    experiment = plan_experiment(overrides, STUDY_PATH)
    damping = dict.fromkeys(experiment.tile_layouts[1], 0.3)
    chip = replace(experiment.plan.chip, departures=NoiseCorrections(damping))
    experiment = replace(experiment, plan=experiment.plan.on(chip))
    arrays = run_in_memory(experiment)
    assert evaluate_arrays(replace(experiment, tile_layouts=()), arrays).fit.verdict == "deviates"
    assert evaluate_arrays(experiment, arrays).fit.verdict != "deviates"


def test_width_study_fits_free_quota_and_matches_predicted_width_error(tmp_path, no_report):
    config = CONFIGS / "ibm_widths.yaml"
    plan = qg.plan(config)
    assert (len(plan["points"]), plan["qpu_seconds"] <= 420) == (4, True)
    table = qg.run(config, tmp_path, {"device.name": "lightcone", "device.backend": "fake_fez"}).tables()["points"]
    measured, low, high = (table[f"error of finite width{end}"] for end in ("", " low", " high"))
    assert high.iloc[-1] < low.iloc[0]
    assert_within_errors(measured, table["predicted error of finite width"], (high - low) / 4)
