"""The PennyLane devices qnngp.lightcone, qnngp.aer and qnngp.ibm."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, override

import pennylane as qml
from pennylane.devices import Device, ExecutionConfig, preprocess
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.qubit.sampling import get_num_shots_and_executions
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    ExpectationMP,
    MeasurementProcess,
    ProbabilityMP,
    SampleMeasurement,
    ShotsLike,
    StateMeasurement,
    StateMP,
    VarianceMP,
)
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.transforms.core import Transform
from pennylane.typing import Result
from pennylane.wires import WiresLike

from qnngp_pl import limits
from qnngp_pl.backends import select
from qnngp_pl.backends.base import Backend, ExecutionTask
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.importers.decomposition import Decomposer, UnbatchableError
from qnngp_pl.importers.operator_terms import StateVectorRequiredError
from qnngp_pl.importers.pennylane_gates import is_native
from qnngp_pl.plugin.batch import TapeBatch
from qnngp_pl.plugin.channels import CHANNELS
from qnngp_pl.plugin.jacobians import compute_jacobian
from qnngp_pl.plugin.parameters import add_parameter_copying
from qnngp_pl.plugin.preprocessing import (
    TransformResult,
    assign_measurement_wires,
    decompose_tape,
    expand_to_standard_gates,
    prepare_tape,
)
from qnngp_pl.plugin.state_vector import execute_state_vector
from qnngp_pl.plugin.template import LayerQubit
from qnngp_pl.utils import files
from qnngp_pl.utils.arrays import get_framework
from qnngp_pl.utils.validation import convert_seed

type Seed = Any
"""An integer, "global", a NumPy Generator or SeedSequence, a JAX key, or None for fresh entropy."""

LOCAL_MEASUREMENTS = (ExpectationMP, VarianceMP, ProbabilityMP)
"""The measurement types that light cones support without shots."""

DEVICE_DIFF_METHODS = ("best", "device", "adjoint")
"""The values of ``diff_method`` that select the device derivative."""

PENNYLANE_GRADIENT_TRANSFORMS = (
    qml.gradients.param_shift,
    qml.gradients.finite_diff,
    qml.gradients.spsa_grad,
    qml.gradients.hadamard_grad,
)
"""The gradient transforms that read the tape's parameters during the backward pass."""

DIRECT_EXECUTION_OPTION = "qnngp_runs_directly"
"""The device option that is true if no transform follows the device's preprocessing."""


def _is_accepted(op: Operator) -> bool:
    if isinstance(op, qml.ops.MidMeasure | qml.ops.Conditional):
        raise DeviceError("a mid-circuit measurement within another operation cannot be deferred")
    return (isinstance(op, LayerQubit) and op.ansatz.ties is None) or is_native(op)


def _is_simulated(op: Operator) -> bool:
    return type(op) in CHANNELS or _is_accepted(op)


def _is_sampled(measurement: MeasurementProcess) -> bool:
    return isinstance(measurement, SampleMeasurement)


@qml.transform
def _apply_tape_function(tape: QuantumScript, function: Callable[[QuantumScript], TransformResult]) -> TransformResult:
    """Apply ``function`` to ``tape``. Creating a transform per call would take longer than running a small circuit."""
    return function(tape)


def _is_direct_execution(config: ExecutionConfig | None) -> bool:
    return config is not None and config.device_options.get(DIRECT_EXECUTION_OPTION, False)


@simulator_tracking
@single_tape_support
class _BackendDevice(Device):
    """Executes decomposable circuits on ``backend``, which ``train`` and ``sample`` also use."""

    _is_supported = staticmethod(_is_accepted)

    def __init__(self, backend: Backend, wires: WiresLike | None, shots: ShotsLike) -> None:
        super().__init__(wires=wires, shots=shots)
        self.backend = backend

    @property
    def name(self) -> str:
        """The name under which PennyLane registers the device."""
        return f"qnngp.{self.backend.name}"

    @property
    def chip(self) -> Chip | None:
        """The calibration that the device's layouts and noise come from."""
        return self.backend.chip

    def supports_derivatives(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        if execution_config is None:
            return True
        is_exact = self.backend.capabilities.has_exact_derivatives and circuit is not None and not circuit.shots
        # PennyLane's parameter shift gives second derivatives, but a silent zero for third ones. Those raise here.
        is_left_to_pennylane = execution_config.derivative_order == 2 and not is_exact
        return execution_config.gradient_method in DEVICE_DIFF_METHODS and not is_left_to_pennylane

    def supports_vjp(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        return execution_config is not None and execution_config.gradient_method == "backprop"

    def setup_execution_config(
        self, config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> ExecutionConfig:
        """Resolve ``config``. The device derivative is named "backprop", so ``execute`` receives traced tensors."""
        config = config or ExecutionConfig()
        # add_noise(level="device") appends to a pipeline that is set up without a circuit, and a transform that is
        # applied to the device appends to it in a subclass.
        is_direct = circuit is not None and type(self).preprocess_transforms is _BackendDevice.preprocess_transforms
        changes: dict[str, Any] = {}
        if is_direct != _is_direct_execution(config):
            changes["device_options"] = {**config.device_options, DIRECT_EXECUTION_OPTION: is_direct}
        if isinstance(config.gradient_method, Transform) and config.gradient_method in PENNYLANE_GRADIENT_TRANSFORMS:
            changes["gradient_method"] = add_parameter_copying(config.gradient_method)
        elif self.supports_derivatives(config, circuit):
            changes |= {
                "gradient_method": "backprop",
                "use_device_gradient": True,
                "grad_on_execution": False,
                "convert_to_numpy": False,
            }
        return replace(config, **changes) if changes else config

    def preprocess_transforms(self, execution_config: ExecutionConfig | None = None) -> qml.CompilePipeline:
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(prepare_tape, self.wires, self.name)
        pipeline.add_transform(
            preprocess.validate_measurements, self._is_exact_measurement, _is_sampled, name=self.name
        )
        if _is_direct_execution(execution_config):
            pipeline.add_transform(_apply_tape_function, self._decompose_tape)
        else:
            pipeline.add_transform(expand_to_standard_gates)
        return pipeline

    def _is_exact_measurement(self, measurement: MeasurementProcess) -> bool:
        return isinstance(measurement, LOCAL_MEASUREMENTS)

    def _decompose_tape(self, tape: QuantumScript) -> TransformResult:
        tapes, postprocess = decompose_tape(tape, Decomposer(self._is_supported))
        (wired_tape,), _ = assign_measurement_wires(tape)
        if wired_tape is tape:
            return tapes, postprocess
        return [expanded.copy(measurements=wired_tape.measurements) for expanded in tapes], postprocess

    def execute(self, circuits: Sequence[QuantumScript], execution_config: ExecutionConfig | None = None) -> Any:
        with qml.QueuingManager.stop_recording():
            return (
                self._execute_tapes(circuits)
                if _is_direct_execution(execution_config)
                else self._decompose_and_run(circuits)
            )

    def compute_derivatives(
        self, circuits: Sequence[QuantumScript], execution_config: ExecutionConfig | None = None
    ) -> Any:
        """Compute each tape's Jacobian by its ``trainable_params``."""
        with qml.QueuingManager.stop_recording():
            return tuple(compute_jacobian(tape, lambda bound: self._decompose_and_run([bound])[0]) for tape in circuits)

    def _decompose_and_run(self, tapes: Sequence[QuantumScript]) -> Sequence[Result]:
        decomposed_tapes, postprocess = _apply_tape_function(tuple(tapes), self._decompose_tape)
        return postprocess(self._execute_tapes(decomposed_tapes))

    def _execute_tapes(self, tapes: Sequence[QuantumScript]) -> Sequence[Result]:
        if not tapes:
            return ()
        batch = TapeBatch(
            tapes, self.backend, self.wires.labels if self.wires else (), partial(self._update_tracker, tapes)
        )
        frameworks = set(map(get_framework, batch.parameters))
        if "torch" in frameworks:
            from qnngp_pl.plugin.interfaces.with_torch import execute_batch
        elif "jax" in frameworks:
            from qnngp_pl.plugin.interfaces.with_jax import execute_batch
        else:
            from qnngp_pl.plugin.interfaces.with_autograd import execute_batch
        return batch.build_results(*execute_batch(batch))

    def _update_tracker(
        self, tapes: Sequence[QuantumScript], tasks: Sequence[ExecutionTask], is_derivative: bool
    ) -> None:
        """Update the tracker with the executions and shots of ``tasks``. PennyLane counts only ``tapes``."""
        if not self.tracker.active or not tasks:
            return
        execution_count = sum(len(task.angles) * len(task.specs) for task in tasks)
        shot_count = int(self.backend.count_executions(tasks))
        if is_derivative:
            self.tracker.update(executions=execution_count, **({"shots": shot_count} if shot_count else {}))
            self.tracker.record()
        elif uncounted_shots := shot_count - sum(get_num_shots_and_executions(tape)[1] for tape in tapes):
            self.tracker.update(shots=uncounted_shots)


def _create_simulator(name: str, chip: str | Chip | None, seed: Seed) -> Backend:
    return select.create_backend(name, None if chip is None else select.chip(chip), convert_seed(seed))


class LightConeDevice(_BackendDevice):
    """``qnngp.lightcone``: exact values, gradients and true joint shots at any width.

    Measurements that light cones do not support, such as the state or an entropy, fall back to default.qubit on up to
    24 wires. So does a circuit that starts from given amplitudes.

    Args:
        wires: The wire labels, or their number. By default, the wires that each circuit uses.
        shots: Deprecated by PennyLane in favor of ``qml.set_shots``.
        seed: An integer, "global" or a NumPy Generator.
        backend: A chip or its name, which adds that chip's layout and noise.

    Example:
        >>> @qml.qnode(qml.device("qnngp.lightcone"))
        ... def magnetization(angle):
        ...     for wire in range(100):
        ...         qml.RY(angle, wire)
        ...     return qml.expval(qml.sum(*(qml.Z(wire) for wire in range(100))))
        >>> round(float(magnetization(np.pi / 3)), 6)
        50.0
    """

    _is_supported = staticmethod(_is_simulated)

    def __init__(
        self,
        wires: WiresLike | None = None,
        shots: ShotsLike = None,
        seed: Seed = None,
        backend: str | Chip | None = None,
    ) -> None:
        super().__init__(_create_simulator("lightcone", backend, seed), wires, shots)

    @override
    def _is_exact_measurement(self, measurement: MeasurementProcess) -> bool:
        return isinstance(measurement, LOCAL_MEASUREMENTS if self.chip else StateMeasurement)

    def _has_pure_state(self, tape: QuantumScript) -> bool:
        return self.chip is None and not tape.shots and not any(type(op) in CHANNELS for op in tape.operations)

    @override
    def _decompose_tape(self, tape: QuantumScript) -> TransformResult:
        if not self._has_pure_state(tape):
            return super()._decompose_tape(tape)
        if _has_wide_state_preparation(tape):
            _check_state_size(tape, "")
            return [tape], preprocess.null_postprocessing
        if all(isinstance(measurement, LOCAL_MEASUREMENTS) for measurement in tape.measurements):
            try:
                return super()._decompose_tape(tape)
            except (StateVectorRequiredError, UnbatchableError) as reason:
                if isinstance(reason, UnbatchableError) and tape.batch_size is None:
                    raise  # default.qubit cannot broadcast an undeclared batch axis reliably
                _check_state_size(tape, str(reason))
        _check_state_size(tape, "At any width there are expval, var, and probs of a few wires")
        return [tape], preprocess.null_postprocessing

    @override
    def _execute_tapes(self, tapes: Sequence[QuantumScript]) -> Sequence[Result]:
        if all(_is_light_cone_compatible(tape) or not self._has_pure_state(tape) for tape in tapes):
            try:
                return super()._execute_tapes(tapes)
            except StateVectorRequiredError as reason:
                if len(tapes) == 1 and not self._has_pure_state(tapes[0]):
                    raise
                if len(tapes) == 1:
                    _check_state_size(tapes[0], str(reason))
        if len(tapes) > 1:
            return [self._execute_tapes([tape])[0] for tape in tapes]
        return [execute_state_vector(tapes[0])]


def _has_wide_state_preparation(tape: QuantumScript) -> bool:
    """Return whether ``tape`` starts with a StatePrep on at least half of at most ``limits.MAX_STATE_QUBITS`` wires.

    Simulating its decomposition would take far longer than simulating the state vector.
    """
    preparations = [op for op in tape.operations if isinstance(op, qml.StatePrep)]
    if not preparations or preparations[0] is not tape.operations[0] or len(tape.wires) > limits.MAX_STATE_QUBITS:
        return False
    return 2 * len(preparations[0].wires) >= len(tape.wires)


def _is_light_cone_compatible(tape: QuantumScript) -> bool:
    """Return whether light cones support ``tape``, which is false if preprocessing left it for default.qubit."""
    is_local = all(isinstance(measurement, LOCAL_MEASUREMENTS) for measurement in tape.measurements)
    return is_local and all(map(_is_accepted, tape.operations))


def _check_state_size(tape: QuantumScript, hint: str) -> None:
    """Raise an error if the state vector or a reduced density matrix of ``tape`` exceeds its limit."""
    if len(tape.wires) > limits.MAX_STATE_QUBITS:
        raise DeviceError(
            f"this circuit needs the state vector of {len(tape.wires)} wires, and the limit is "
            f"{limits.MAX_STATE_QUBITS}. {hint}"
        )
    for measurement in tape.measurements:
        if type(measurement) is not StateMP and not isinstance(measurement, LOCAL_MEASUREMENTS):
            wire_count = len(measurement.wires or tape.wires)
            limits.check_memory(
                f"a density matrix of {wire_count} wires", 16.0 * 4**wire_count * (tape.batch_size or 1)
            )


class AerDevice(_BackendDevice):
    """``qnngp.aer``: Qiskit Aer, as a state vector or a matrix product state.

    It takes the arguments of ``LightConeDevice``. ``backend`` adds Aer's noise model of the qubits in use.

    Example:
        >>> qml.device("qnngp.aer", seed=0).name
        'qnngp.aer'
    """

    def __init__(
        self,
        wires: WiresLike | None = None,
        shots: ShotsLike = None,
        seed: Seed = None,
        backend: str | Chip | None = None,
    ) -> None:
        super().__init__(_create_simulator("aer", backend, seed), wires, shots)


class IBMDevice(_BackendDevice):
    """``qnngp.ibm``: an IBM QPU, under a hard cap on its time.

    Args:
        wires: The wire labels, or their number.
        shots: Deprecated by PennyLane in favor of ``qml.set_shots``.
        seed: Distinguishes repeats of the same work. A different seed submits new jobs.
        backend: The QPU, such as "ibm_fez".
        max_qpu_seconds: The cap on the total QPU time of all jobs in ``record``.
        record: The job directory. It also stores the calibration that layouts were chosen from, so a restarted program
            finds its earlier jobs instead of paying for them again.
        mode: "job" or "batch".
        dynamical_decoupling: Whether to request dynamical decoupling.
        twirling: Whether to request gate and measurement twirling.
        account: The name of a saved IBM account, if not the default.
        accept_failed: Qubits such as 5, and couplers such as "3-4", to continue using after they have failed.
    """

    def __init__(
        self,
        wires: WiresLike | None = None,
        shots: ShotsLike = None,
        seed: Seed = None,
        backend: str | Chip | None = None,
        max_qpu_seconds: float | None = None,
        record: str | Path = "qnngp-jobs",
        mode: str = "job",
        dynamical_decoupling: bool = False,
        twirling: bool = False,
        account: str | None = None,
        accept_failed: Sequence[int | str] = (),
    ) -> None:
        if backend is None or max_qpu_seconds is None:
            raise InputError(
                "qnngp.ibm needs backend, such as 'ibm_fez', and max_qpu_seconds, the hard cap on QPU time; "
                f"got backend={backend!r} and max_qpu_seconds={max_qpu_seconds!r}"
            )
        calibration_path = Path(record) / "chips" / f"{files.compute_digest(str(backend))[:16]}.json"
        if isinstance(backend, str) and calibration_path.exists():
            chip = Chip.from_json(files.read_json(calibration_path))
        else:
            chip = select.chip(backend, account)
        ibm_backend = select.create_backend(
            "ibm",
            chip,
            convert_seed(seed),
            max_qpu_seconds=max_qpu_seconds,
            record=record,
            mode=mode,
            dynamical_decoupling=dynamical_decoupling,
            twirling=twirling,
            account=account,
            accept_failed=accept_failed,
        )
        super().__init__(ibm_backend, wires, shots)
        if isinstance(backend, str):
            files.write_json(calibration_path, chip.to_json())
