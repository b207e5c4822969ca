"""IBM as a ``Provider``. Qiskit is imported only where it is needed, so a plan without a chip stays quick."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, override

from qnngp_pl.backends.base import ExecutionTask
from qnngp_pl.backends.ibm.job_limits import JOB_LIMITS, SHOTS_PER_RANDOMIZATION
from qnngp_pl.backends.registry import SNAPSHOT_PREFIX
from qnngp_pl.backends.remote.cost_model import DEFAULT_EXECUTION_SECONDS, CostEstimate, CostModel
from qnngp_pl.backends.remote.provider import Provider
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip

if TYPE_CHECKING:
    from qnngp_pl.backends.ibm.client import IBMClient


class IBMProvider(Provider["IBMClient"]):
    """An IBM QPU, or the snapshot of one that is bundled with IBM's client."""

    max_job_executions = JOB_LIMITS["executions"]

    @property
    @override
    def shot_multiple(self) -> int:
        return SHOTS_PER_RANDOMIZATION if self.is_twirled else 1

    @override
    def create_client(self, qpu_name: str, preferred_instance: str) -> IBMClient:
        from qnngp_pl.backends.ibm.client import IBMClient

        if qpu_name.startswith(SNAPSHOT_PREFIX):
            raise InputError(f"{qpu_name} is a calibration snapshot, not a QPU: rehearse it on the lightcone device")
        return IBMClient(qpu_name, self.account, preferred_instance)

    @override
    def fetch_chip(self) -> Chip:
        from qnngp_pl.backends.ibm.calibration import load_snapshot

        return load_snapshot(self.qpu_name) if self.qpu_name.startswith(SNAPSHOT_PREFIX) else super().fetch_chip()

    @override
    def estimate_cost(self, tasks: Sequence[ExecutionTask], chip: Chip, cost_model: CostModel) -> CostEstimate:
        from qnngp_pl.backends.ibm.partitioning import list_partitions, select_cheapest

        return select_cheapest(list_partitions(tasks, chip, self.shot_multiple), cost_model).cost

    @override
    def estimate_execution_seconds(self, circuit: Circuit, chip: Chip | None) -> float:
        if chip is None:
            return DEFAULT_EXECUTION_SECONDS
        from qnngp_pl.backends.ibm.job_resources import compute_circuit_resources

        return compute_circuit_resources(circuit, chip).execution_seconds
