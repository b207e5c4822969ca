"""The keys of a config. The docstrings of the sections and their fields become the JSON schema."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from qnngp_pl import limits
from qnngp_pl.backends.registry import BACKEND_REGISTRY, BackendCapabilities
from qnngp_pl.config.field_types import (
    BackendName,
    Budget,
    FilePath,
    NonNegativeInteger,
    NonNegativeNumber,
    NormalizeSpelling,
    PositiveInteger,
    PositiveNumber,
    PositiveOrAuto,
    WeightShape,
    WrapInList,
)
from qnngp_pl.training.shot_options import DEFAULT_TARGET_LOSS, DEFAULT_TOLERANCE, find_unused_options

_ENCODING_KEYS = {"frequency", "two_scale"}

FAMILY_KEYS: dict[str, tuple[set[str], set[str]]] = {
    "brick_wall": ({"qubits", "layers"}, {"ring", *_ENCODING_KEYS}),
    "grid": ({"rows", "columns", "layers"}, _ENCODING_KEYS),
    "coupling_graph": ({"edges", "layers"}, _ENCODING_KEYS),
    "heavy_hex": ({"qubits", "layers"}, _ENCODING_KEYS),
    "hardware_native": ({"layers"}, {"qubits", *_ENCODING_KEYS}),
    "hardware_chain": ({"qubits", "layers"}, _ENCODING_KEYS),
    "ladder": ({"qubits", "layers"}, {"frequency"}),
    "ghz": ({"qubits"}, set()),
    "python": ({"function", "weight_shape"}, {"inputs", "observables"}),
    "qasm": ({"file"}, {"inputs", "weight_shape", "observables"}),
}
"""The required and the optional keys of the ``ansatz`` section, by family."""

CHIP_FAMILIES = ("hardware_native", "hardware_chain")
"""The families that are built from a calibration."""


class ConfigSection(BaseModel):
    """A frozen section of a config that rejects unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True, defer_build=True
    )

    def get_changed_keys(self) -> set[str]:
        """Return the keys whose values differ from their defaults."""
        return set(self.model_dump(exclude_defaults=True))


class AnsatzConfig(ConfigSection):
    """The circuit."""

    family: Annotated[Literal[*FAMILY_KEYS], NormalizeSpelling] = "brick_wall"  # type: ignore[valid-type]
    """The kind of circuit. python is implied by function, and qasm by file."""
    qubits: Annotated[PositiveInteger, Field(le=limits.MAX_QUBITS)] | None = None
    """The width. hardware_native takes all working qubits if this is left out."""
    layers: Annotated[PositiveInteger, Field(le=limits.MAX_LAYERS)] | None = None
    """Trainable layers."""
    ring: bool = False
    """Close a brick_wall into a ring."""
    rows: PositiveInteger | None = None
    """Rows of a grid."""
    columns: PositiveInteger | None = None
    """Columns of a grid."""
    edges: list[tuple[NonNegativeInteger, NonNegativeInteger]] | None = None
    """Pairs of qubits of a coupling_graph."""
    frequency: PositiveOrAuto | None = None
    """Standard deviation of the encoding's random frequencies; 3 / features if left out. auto selects the one with the
    lowest leave-one-out error on the training rows.
    """
    two_scale: bool = False
    """Make a third of the qubits slow, so that the tangent kernel differs from the covariance."""
    function: FilePath | None = None
    """A PennyLane function of its weights and x, as file.py:name or module:name. It is run."""
    file: FilePath | None = None
    """An OpenQASM 3 file."""
    inputs: Annotated[list[str], WrapInList] | None = None
    """The OpenQASM inputs that hold the features, or the one argument of a function; known by their name if left
    out.
    """
    weight_shape: WeightShape | None = None
    """The shape of an imported circuit's weights. For a function's several arrays, a shape by name."""
    observables: str | None = None
    """One Pauli letter, summed over qubits. Or a Qiskit label for OpenQASM, and a letter per qubit for a function."""

    @model_validator(mode="before")
    @classmethod
    def _infer_family(cls, raw: object) -> object:
        """Infer an omitted ``family`` from the keys ``function`` and ``file``."""
        if not isinstance(raw, dict) or "family" in raw:
            return raw
        if "function" in raw:
            return raw | {"family": "python"}
        if "file" in raw:
            return raw | {"family": "qasm"}
        return raw | {"family": "brick_wall"}

    @model_validator(mode="after")
    def _check_family_keys(self) -> Self:
        required, optional = FAMILY_KEYS[self.family]
        changed_keys = self.get_changed_keys() - {"family"}
        if missing := required - changed_keys:
            raise ValueError(f"the {self.family} family needs {', '.join(sorted(missing))}")
        if extra := changed_keys - required - optional:
            raise ValueError(f"the {self.family} family takes no {', '.join(sorted(extra))}; remove it")
        return self


RowFraction = Annotated[float, Field(gt=0, lt=1)]
"""A fraction of a file's rows."""


class DataConfig(ConfigSection):
    """The training and test rows."""

    file: FilePath
    """A CSV file or an .xlsx workbook with a header, relative to the config."""
    sheet: str | None = None
    """The sheet of a workbook, needed only if several have the columns."""
    test_file: FilePath | None = None
    """Another file with the same columns, from which the test rows come."""
    test_sheet: str | None = None
    """Its sheet."""
    features: Annotated[list[str], Field(min_length=1), WrapInList] | None = None
    """The input columns, of numbers, dates or categories; all the other named columns if left out."""
    categories: dict[str, list[str]] | Annotated[list[str], WrapInList] | None = None
    """The features whose numbers stand for categories, or each feature's list of categories. Text is categorical
    anyway.
    """
    target: str | Annotated[list[str], Field(min_length=1)]
    """The label column, of numbers or class names. A list of columns gives the network an output for each."""
    classes: bool | list[str] | None = None
    """true if the target's numbers stand for classes, or the list of classes. Names are taken as classes anyway."""
    drop_missing: bool = False
    """Drop the rows that have a missing value in a column in use."""
    train: Annotated[PositiveInteger, Field(le=limits.MAX_INPUTS)] | RowFraction | None = None
    """The number or fraction of rows to train on. If left out: all that are not test rows, or 0.8 if test and
    test_file are left out too.
    """
    test: Annotated[NonNegativeInteger, Field(le=limits.MAX_INPUTS)] | RowFraction | None = None
    """The number or fraction of test rows. If left out: all of a test_file, or the remaining rows, up to
    40 if train is a number.
    """
    grid: Annotated[NonNegativeInteger, Field(le=limits.MAX_INPUTS)] = 0
    """Evenly spaced inputs without labels to test as well, for one feature."""
    split: Annotated[Literal["auto", "spread", "random", "first"], NormalizeSpelling] = "auto"
    """Which rows: evenly along the first feature, at random, or in the file's order. auto spreads one feature
    and draws several. Classes are drawn in proportion.
    """
    scale: bool = True
    """Map each feature's training rows to [0, π]."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, needed only if the numbers allow both."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February, needed only if the dates allow both."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_values(cls, raw: object) -> object:
        """Unwrap a list of one target, and reject a row count of 1.0, which is ambiguous."""
        if not isinstance(raw, dict):
            return raw
        if isinstance(raw.get("target"), list) and len(raw["target"]) == 1:
            raw = raw | {"target": raw["target"][0]}
        for key in ("train", "test"):
            if isinstance(raw.get(key), float) and raw[key] == 1:
                raise ValueError(f"{key} is 1.0, which could be one row or all rows; expected 1 or a fraction below 1")
        return raw

    @property
    def targets(self) -> list[str]:
        """The label columns."""
        return [self.target] if isinstance(self.target, str) else self.target


class DeviceConfig(ConfigSection):
    """Where the circuits run, and what that may cost."""

    name: BackendName = "lightcone"
    """Where circuits run."""
    backend: Annotated[str, NormalizeSpelling] | None = None
    """A QPU (ibm_fez) or a bundled calibration (fake_fez). On a simulator it gives layout and noise."""
    max_qpu_seconds: PositiveNumber | None = None
    """The hard cap on QPU time, needed for ibm. 70% of it is the budget unless shots.budget is set."""
    price_per_minute: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 96.0
    """For the plan's price, in US dollars."""
    mode: Annotated[Literal["job", "batch"], NormalizeSpelling] = "job"
    """IBM's execution mode."""
    dynamical_decoupling: bool = False
    """Ask IBM for dynamical decoupling."""
    twirling: bool = False
    """Ask IBM for gate and measurement twirling. Shots then come in multiples of 64."""
    account: Annotated[str, Field(max_length=32)] | None = None
    """The name of a saved IBM account, if not the default. Never a token."""
    accept_failed: Annotated[list[NonNegativeInteger | Annotated[str, Field(pattern=r"^\d+(-\d+)?$")]], WrapInList] = []
    """Qubits such as 5, and couplers such as 3-4, to keep using after they have failed."""
    accept_bad_chip: bool = False
    """Continue to submit jobs after the audit has shown that the chip invalidates the run."""
    side_by_side: bool = False
    """Run as many networks in each shot as the chip has room for, with idle qubits between them."""

    @property
    def capabilities(self) -> BackendCapabilities:
        """The capabilities of the backend ``name``."""
        return BACKEND_REGISTRY[self.name].capabilities

    @model_validator(mode="after")
    def _check_hardware_keys(self) -> Self:
        if self.capabilities.is_paid and (self.backend is None or self.max_qpu_seconds is None):
            raise ValueError(
                f"the {self.name} device needs backend, such as ibm_fez, and max_qpu_seconds, the hard cap on QPU time"
            )
        return self


class RehearsalConfig(ConfigSection):
    """Faults injected into a simulated chip, which its calibration does not report."""

    error_factor: PositiveNumber = 1.0
    """A factor on every calibrated error."""
    angles: Annotated[NonNegativeNumber, Field(le=1)] = 0.0
    """The standard deviation, in radians, of persistent Z and ZZ errors after each two-qubit gate."""
    drift: Annotated[NonNegativeNumber, Field(le=1)] = 0.0
    """The standard deviation of further such errors, which are redrawn for each step's measurement and gradient."""
    idle: Annotated[NonNegativeNumber, Field(le=1e-3)] = 0.0
    """Seconds of decay, by the calibration's T1 and T2, after each two-qubit gate and before readout."""
    correlated_readout: Annotated[NonNegativeNumber, Field(le=1)] = 0.0
    """The fraction of shots in which a fifth of the qubits all read the same random bit."""
    dead_qubits: NonNegativeInteger = 0
    """How many qubits return random bits."""
    dead_from: NonNegativeInteger = 0
    """The step from which they do."""
    missing_entanglers: NonNegativeInteger = 0
    """How many couplers do nothing."""
    weak_step: NonNegativeInteger | None = None
    """A step whose jobs have a weaker signal."""
    weak_signal: Annotated[NonNegativeNumber, Field(le=1)] = 0.9
    """The fraction of the signal that those jobs keep."""


class EnsembleConfig(ConfigSection):
    """The number of networks and their initialization."""

    networks: Annotated[PositiveInteger, Field(ge=4, le=limits.MAX_NETWORKS)] = 200
    """Independently initialised networks. May be raised later."""
    initial: Annotated[Literal["uniform", "normal", "binary"], NormalizeSpelling] | None = None
    """The distribution of initial weights; the family's own if left out. Only uniform can be trained."""
    initial_scale: PositiveNumber = 1.0
    """The standard deviation of normal weights."""


class TrainingConfig(ConfigSection):
    """The loss function and gradient descent."""

    steps: Annotated[NonNegativeInteger, Field(le=limits.MAX_STEPS)] = 20
    """Steps of gradient descent. 0 tests the initial GP only."""
    eta0: PositiveOrAuto = "auto"
    """The learning rate in units of n / N_K. auto is 1 / (λ_min + λ_max)."""
    flow: bool = False
    """Follow gradient flow, one unit of time per step. Needs the exact policy."""
    track: bool = False
    """Record the tangent kernel, the linearised model and the weights' movement. Simulators only."""
    measure_at: Annotated[list[NonNegativeInteger], Field(max_length=20), WrapInList] = []
    """Earlier steps at which all outputs are measured, and tested. On a chip, step 0 measures the initial outputs."""
    loss: Annotated[Literal["squared", "regularised"], NormalizeSpelling] = "squared"
    """regularised is the loss of Du et al., which no GP predicts. It needs the exact policy."""
    penalty: PositiveNumber | None = None
    """λ of the regularised loss."""
    step_size: PositiveNumber | None = None
    """The step of the regularised loss; 1 / (1 + λ) if left out."""

    @model_validator(mode="after")
    def _check_measured_steps(self) -> Self:
        latest = max(self.measure_at, default=0)
        if latest > self.steps:
            raise ValueError(f"measure_at holds step {latest}, past the last one, {self.steps}")
        return self

    @model_validator(mode="after")
    def _check_loss_keys(self) -> Self:
        changed_keys = self.get_changed_keys()
        if self.loss == "squared" and changed_keys & {"penalty", "step_size"}:
            raise ValueError("penalty and step_size need loss: regularised")
        if self.loss == "regularised":
            is_incomplete = self.penalty is None or self.steps == 0
            if is_incomplete or changed_keys & {"eta0", "flow", "track"}:
                raise ValueError("the regularised loss needs a penalty and steps, and takes no eta0, flow or track")
        return self


class ShotsConfig(ConfigSection):
    """How many shots each measurement takes."""

    policy: Annotated[Literal["theorem", "fixed", "tolerance", "exact"], NormalizeSpelling] = "theorem"
    """How the shots of each step are chosen."""
    budget: Budget | None = None
    """Executions for the whole run, or QPU time such as "7 min". A quarter goes to the measurements that are tested."""
    delta: Annotated[PositiveNumber, Field(lt=1)] = 0.1
    """The theorem's probability of failure."""
    theorem: Annotated[Literal["5.6", "5.12"], BeforeValidator(str)] = "5.6"
    """Whose bound on the variance to follow."""
    target_loss: Annotated[PositiveNumber, Field(lt=limits.MAX_TARGET_LOSS)] = DEFAULT_TARGET_LOSS
    """The loss, in prior variances, at which the literal theorem stops a network. Below 1e-4."""
    residual: PositiveInteger | None = None
    """Shots per output, for the fixed policy."""
    jacobian: PositiveInteger | None = None
    """Shots per shifted circuit, for the fixed policy."""
    tolerance: PositiveNumber = DEFAULT_TOLERANCE
    """The variance that the tolerance policy may add to the predictions, as a fraction of the GP's own."""
    measurement: PositiveInteger | None = None
    """Shots per tested output; from the budget if there is one, else enough to add 0.5% of the prior variance."""

    @model_validator(mode="after")
    def _check_policy_keys(self) -> Self:
        if self.policy == "fixed" and None in (self.residual, self.jacobian):
            raise ValueError(
                "the fixed policy needs residual and jacobian, the shots per output and per shifted circuit"
            )
        return self


class Config(ConfigSection):
    """An experiment, or with sweep a series of them."""

    title: str = ""
    """Shown in the report."""
    seed: NonNegativeInteger = 0
    """Sets the encoding, the split, the weights and all simulated shots."""
    ansatz: AnsatzConfig
    data: DataConfig
    device: DeviceConfig = Field(default_factory=DeviceConfig)
    rehearsal: RehearsalConfig = Field(default_factory=RehearsalConfig)
    ensemble: EnsembleConfig = Field(default_factory=EnsembleConfig)
    training: TrainingConfig = Field(default_factory=TrainingConfig)
    shots: ShotsConfig = Field(default_factory=ShotsConfig)
    scheduler: str | None = None
    """The address of a Dask scheduler to spread a simulation over."""
    sweep: dict[str, list[Any]] | list[dict[str, Any]] | None = None
    """Lists of values by dotted key, for every combination; or a list of points, each a set of dotted keys."""

    @model_validator(mode="after")
    def _check_section_compatibility(self) -> Self:
        is_exact = self.shots.policy == "exact"
        if self.ansatz.family in CHIP_FAMILIES and self.device.backend is None:
            raise ValueError(f"the {self.ansatz.family} family needs device.backend, such as fake_fez")
        if (self.training.flow or self.training.loss == "regularised") and not is_exact:
            raise ValueError("gradient flow and the regularised loss need exact gradients: set shots.policy to exact")
        if self.device.capabilities.is_paid and (is_exact or self.training.track or self.scheduler):
            raise ValueError(
                "the exact policy, training.track and a scheduler are for simulators, "
                f"not the {self.device.name} device"
            )
        return self

    @model_validator(mode="after")
    def _check_chip_features(self) -> Self:
        has_chip_shots = self.device.backend is not None and self.shots.policy != "exact"
        if self.rehearsal.get_changed_keys() and not (has_chip_shots and self.device.name == "lightcone"):
            raise ValueError("rehearsal needs the lightcone device, device.backend and shots; otherwise remove it")
        if self.device.side_by_side and not has_chip_shots:
            raise ValueError("device.side_by_side needs device.backend and shots")
        return self

    def _find_unused_rehearsal_keys(self) -> dict[str, str]:
        rehearsal = self.rehearsal
        prerequisites = {"dead_from": "dead_qubits", "weak_signal": "weak_step"}
        changed = rehearsal.get_changed_keys()
        reasons = {
            key: f"{key} needs {required}"
            for key, required in prerequisites.items()
            if key in changed and required not in changed
        }
        for key in ("dead_from", "weak_step"):
            if (getattr(rehearsal, key) or 0) > self.training.steps:
                reasons[key] = f"{key} is past the last step, {self.training.steps}"
        return {f"rehearsal.{key}": reason for key, reason in reasons.items()}

    def find_unused_keys(self) -> dict[str, str]:
        """Return the dotted keys that were set but have no effect, each with the reason.

        A new config with such keys is rejected. A stored one is not, since earlier releases accepted some.
        """
        shot_options = self.shots.model_dump(exclude_unset=True)
        unused_shot_options = find_unused_options(shot_options.get("policy"), shot_options)
        reasons = {f"shots.{key}": reason for key, reason in unused_shot_options.items()}
        if "initial_scale" in self.ensemble.get_changed_keys() and self.ensemble.initial != "normal":
            reasons["ensemble.initial_scale"] = "initial_scale needs initial: normal"
        if self.data.sheet is not None and not self.data.file.lower().endswith((".xlsx", ".xlsm")):
            reasons["data.sheet"] = "sheet needs an .xlsx workbook"
        if self.data.test_sheet is not None and not (self.data.test_file or "").lower().endswith((".xlsx", ".xlsm")):
            reasons["data.test_sheet"] = "test_sheet needs an .xlsx workbook as test_file"
        for key in sorted(self._find_unused_device_keys()):
            reasons[f"device.{key}"] = f"{key} does nothing without device.backend"
        return reasons | self._find_unused_rehearsal_keys()

    def _find_unused_device_keys(self) -> set[str]:
        """Return the keys of ``device`` that were set but have an effect only on hardware."""
        if self.device.backend is not None:
            # With a backend, a simulator rehearses a config for hardware, which keeps all its keys.
            return set()
        hardware_keys = {"mode", "dynamical_decoupling", "account", "accept_failed", "accept_bad_chip"}
        # Twirling rounds the shots on any device, so it is unused only if there are none.
        if self.shots.policy == "exact":
            hardware_keys.add("twirling")
        # Likewise the cap gives the theorem policy a budget, unless that has one already.
        if self.shots.policy != "theorem" or self.shots.budget is not None:
            hardware_keys.add("max_qpu_seconds")
        return self.device.get_changed_keys() & hardware_keys

    def reset_unused_keys(self) -> Config:
        """Return a copy with each key from ``find_unused_keys`` reset to its default."""
        raw = self.model_dump()
        for dotted_key in self.find_unused_keys():
            section, key = dotted_key.split(".")
            del raw[section][key]
        return Config.model_validate(raw)

    def to_dotted_values(self) -> dict[str, Any]:
        """Return every value except ``sweep``, by dotted key."""
        values: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json", exclude={"sweep"}).items():
            if isinstance(value, dict):
                values |= {f"{name}.{key}": item for key, item in value.items()}
            else:
                values[name] = value
        return values
