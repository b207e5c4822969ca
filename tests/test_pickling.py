"""Every public object behaves the same after pickling, whether or not its caches are filled."""

import copy
import importlib
import pickle
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pytest

import qnngp_pl as qg
from qnngp_pl.exceptions import QnngpError
from qnngp_pl.utils.files import CorruptFileError

ANSATZ = qg.brick_wall(8, 2)
WEIGHTS = ANSATZ.random_weights(12, seed=0)
X, Y = [0.0, 2.0], [0.3, -0.2]
STORED_DIRECTORY = Path(__file__).parent / "stored"


def train_ensemble():
    return qg.train(ANSATZ, WEIGHTS, X, Y, steps=2, shots=16)


def predict_outputs(test_inputs=None):
    return qg.predict(ANSATZ, X, Y, test_inputs, steps=2, shots=16)


def fit_training():
    return qg.fit(
        qg.sample(ANSATZ, train_ensemble().weights, X), predict_outputs(), start=qg.sample(ANSATZ, WEIGHTS, X)
    )


def get_fields(result):
    return tuple(result) if isinstance(result, tuple) else vars(result)


LAYER = qg.Layer("YX", [qg.Encoded("ZZ", (0, 1), [1.5]), qg.Fixed("H", (1,))])

CASES = {
    "Ansatz": (lambda: ANSATZ, lambda ansatz: (hash(ansatz), qg.sample(ansatz, WEIGHTS, X))),
    "Certificate": (lambda: qg.Certificate(*range(len(qg.Certificate._fields))), get_fields),
    "Chip": (lambda: qg.chip("fake_fez"), lambda chip: qg.kernels(ANSATZ, X, chip=chip).ntk),
    "Cones": (lambda: ANSATZ.cones, lambda cones: (cones.max_past, cones.sigma(2))),
    "Crosstalk": (lambda: qg.crosstalk(ANSATZ, WEIGHTS[0], [0.5], device=None, shots=100), get_fields),
    "Derivatives": (lambda: qg.jacobian(ANSATZ, WEIGHTS, X), get_fields),
    "Diagnosis": (lambda: qg.diagnose(ANSATZ, X), get_fields),
    "Fit": (lambda: qg.fit(WEIGHTS[:, 0, 0], qg.Gaussian(3, 3)), lambda fit: (fit.reason, fit.p_value, fit.skewness)),
    "Gaussian": (lambda: qg.Gaussian([0, 1], np.eye(2), 1), lambda gp: (gp.sample(3, seed=0), gp.allowance)),
    "Interval": (lambda: qg.Interval(1.0, 0.0, 2.0), get_fields),
    "Kernels": (lambda: qg.kernels(ANSATZ, X, draws=32), lambda kernels: (kernels.ntk, kernels.errors.covariance)),
    "Layer": (lambda: LAYER, lambda layer: qg.from_layers([layer], 1)),
    "LayerQubit": (lambda: qg.LayerQubit(WEIGHTS[0], [0.5], ANSATZ, wires=range(8)), lambda op: op.decomposition()),
    "Marginals": (lambda: predict_outputs(np.linspace(0, 3, 2001)), lambda gp: (gp.mean, gp.measured_deviation)),
    "Paired": (lambda: fit_training().paired, lambda paired: (paired.deviations(0.05), paired.rivals)),
    "Posterior": (lambda: qg.posterior(ANSATZ, X, Y, [1.0]), lambda gp: (gp.mean, gp.covariance)),
    "Power": (lambda: qg.power(100, qg.Gaussian(0, 1)), get_fields),
    "Prediction": (predict_outputs, lambda gp: (gp.covariance, gp.width, gp.allowance)),
    "ShotBudget": (lambda: qg.shot_budget(ANSATZ, X, step=0, loss=0.1), get_fields),
    "Shots": (lambda: qg.Shots("tolerance", tolerance=0.2), get_fields),
    "Trained": (
        train_ensemble,
        lambda trained: (trained.weights, trained.certified, trained.predict([1.0]).covariance),
    ),
    "TrainingFit": (fit_training, lambda fit: (fit.reason, fit.start.p_value, fit.paired.rivals)),
    "Trend": (lambda: qg.trend(lambda qubits: qg.brick_wall(qubits, 2), [4, 8], X), lambda trend: trend.exponents),
}


def assert_survives_pickling(original, observe):
    before_use = pickle.dumps(original)
    expected = observe(original)
    for restored in (pickle.loads(before_use), pickle.loads(pickle.dumps(original)), copy.deepcopy(original)):
        assert type(restored) is type(original)
        np.testing.assert_equal(observe(restored), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_result_survives_pickling(name):
    build, observe = CASES[name]
    original = build()
    assert type(original) is getattr(qg, name)
    assert_survives_pickling(original, observe)


@pytest.mark.parametrize(
    ("directory", "observe"),
    [
        ("format_2/side_by_side", lambda run: (run.verdict, run.samples, run.kernel, run.audit.findings, run.rivals)),
        ("release_0.1.0/sweep", lambda sweep: [run.samples for run in sweep.runs]),
    ],
    ids=["Run", "Sweep"],
)
def test_loaded_run_survives_pickling(tmp_path, directory, observe):
    assert_survives_pickling(qg.load(shutil.copytree(STORED_DIRECTORY / directory, tmp_path / "run")), observe)


def list_subclasses(base):
    return [base, *(descendant for child in base.__subclasses__() for descendant in list_subclasses(child))]


@pytest.mark.slow
def test_error_classes_survive_pickling():
    for module in pkgutil.walk_packages(qg.__path__, "qnngp_pl."):
        if ".frameworks." not in module.name and not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    for error_class in list_subclasses(QnngpError):
        error = CorruptFileError(Path("file"), "cause") if error_class is CorruptFileError else error_class("message")
        error.argument = "X"
        error.add_note("note")
        restored = pickle.loads(pickle.dumps(error))
        assert (type(restored), str(restored), vars(restored)) == (error_class, str(error), vars(error))
