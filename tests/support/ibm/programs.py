"""Parsing of a submitted Executor program with IBM's schema, and its simulation."""

import math
import zlib
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor.version_2_0 import models
from qiskit_aer.primitives import SamplerV2

from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import Gate, build_fixed_kind, get_rotation_kind
from qnngp_pl.circuits.noise import add_chip_noise
from qnngp_pl.simulation.sampling.sampler import get_sampler
from qnngp_pl.utils.rng import RandomStream

AER_OPTIONS = {
    "backend_options": {"method": "matrix_product_state", "mps_sample_measure_algorithm": "mps_probabilities"}
}
CHUNK_ROWS = 2000
START_TIME = datetime(2027, 1, 1, 12)


def sample_with_aer(circuit, values, shots, seed):
    """Return noiseless bits of shape (rows, shots, bits)."""
    (result,) = SamplerV2(seed=seed, options=AER_OPTIONS).run([(circuit, values, shots)]).result()
    return result.data.bits.to_bool_array(order="little").reshape(len(values), shots, -1)


def sample_random_bits(circuit, values, shots, seed):
    """Return uniformly random bits of shape (rows, shots, bits), as from a failed chip."""
    return np.random.default_rng(seed).random((len(values), shots, circuit.num_clbits)) < 0.5


def sample_with_light_cones(circuit, values, shots, seed, chip):
    """Return bits of the submitted native gates with the noise of ``chip``. Aer would take an hour for a study."""
    measured_qubits = {
        circuit.find_bit(op.clbits[0]).index: op.qubits[0] for op in circuit.data if op.name == "measure"
    }
    physical_qubits = [measured_qubits[bit] for bit in range(len(measured_qubits))]
    qubit_indices = {physical_qubit: index for index, physical_qubit in enumerate(physical_qubits)}
    parameter_columns = {parameter: index for index, parameter in enumerate(circuit.parameters)}
    gates, affine_maps = [], []
    for op in circuit.data:
        qubits = tuple(qubit_indices.get(qubit) for qubit in op.qubits)
        if op.name == "rz" and getattr(op.params[0], "parameters", None):
            (parameter,) = op.params[0].parameters
            offset, angle_at_one = (float(op.params[0].bind({parameter: value})) for value in (0, 1))
            gates.append(Gate(get_rotation_kind("Z"), qubits, len(affine_maps)))
            affine_maps.append((parameter_columns[parameter], angle_at_one - offset, offset))
        elif op.name not in ("measure", "barrier", "delay"):
            gates.append(Gate(build_fixed_kind("CNOT" if op.name == "cx" else op.operation.to_matrix()), qubits))
    layout = tuple(circuit.find_bit(physical_qubit).index for physical_qubit in physical_qubits)
    sample_bits = get_sampler(
        add_chip_noise(Circuit(len(physical_qubits), tuple(gates), len(affine_maps), layout=layout), chip)
    ).sample_bits
    columns, coefficients, offsets = np.transpose(affine_maps)
    chunks = []
    for first_row in range(0, len(values), CHUNK_ROWS):
        angles = np.ascontiguousarray(
            values[first_row : first_row + CHUNK_ROWS, columns.astype(int)] * coefficients + offsets
        )
        chunks.append(sample_bits(angles, RandomStream(seed).generate_row_keys(first_row, len(angles)), shots))
    return np.concatenate(chunks).astype(bool)


class ProgramItem:
    """One circuit of a program, with the rows of ``values`` that the QPU would run. Twirling multiplies them."""

    def __init__(self, circuit, model):
        self.circuit = circuit
        self.flips = {}
        self.is_twirled = model.item_type == "samplex"
        if not self.is_twirled:
            arguments = model.circuit_arguments.to_numpy()
            self.shape = arguments.shape[:-1]
            self.values = arguments.reshape(int(np.prod(self.shape)), -1)
            return
        self.shape = tuple(model.shape)
        samplex = model.samplex.to_samplex()
        samplex.finalize()
        parameter_values = model.samplex_arguments.get("parameter_values")
        inputs = (
            [{"parameter_values": row} for row in np.atleast_2d(parameter_values.to_numpy())]
            if parameter_values
            else [{}]
        )
        draws = [
            samplex.sample(samplex_input, num_randomizations=self.shape[0], rng=seed)
            for seed, samplex_input in enumerate(inputs)
        ]
        self.values = np.stack([draw["parameter_values"] for draw in draws], axis=1).reshape(np.prod(self.shape), -1)
        flips = np.stack([draw["measurement_flips.bits"] for draw in draws], axis=1)
        self.flips = {"measurement_flips.bits": flips.reshape(*self.shape, 1, -1)}


class Program:
    """The parameters of a job. Pydantic's ValidationError means that IBM would reject them."""

    def __init__(self, params):
        self._model = models.ParamsModel.model_validate(params).quantum_program
        self.items = list(map(ProgramItem, self._model.circuits.to_python(), self._model.items, strict=True))
        self.shots = self._model.shots
        self.sizes = np.array([len(item.values) for item in self.items])
        self.rows = int(self.sizes.sum())
        self.qpy_version = self._model.circuits.qpy_version

    def get_chunk_sizes(self, max_chunk_rows):
        """Return each item's rows per chunk: the largest multiple of their proportions that fits, which may be 0."""
        proportions = self.sizes // self.sizes.min()
        return proportions * (max_chunk_rows // proportions.sum())

    def count_chunks(self, max_chunk_rows):
        return math.ceil(max(self.sizes / self.get_chunk_sizes(max_chunk_rows)))

    def build_chunk_timing(self, max_chunk_rows, seconds):
        """Return consecutive chunks that take ``seconds`` in total."""
        chunk_count = self.count_chunks(max_chunk_rows)
        duration = timedelta(seconds=seconds / chunk_count)
        spans = []
        for chunk_index in range(chunk_count):
            parts = []
            for index, (item, size) in enumerate(zip(self.items, self.get_chunk_sizes(max_chunk_rows), strict=True)):
                rows = range(len(item.values))[chunk_index * size : (chunk_index + 1) * size]
                if rows:
                    axes = list(range(len(item.shape)))
                    elements = (rows.start, rows.stop, 1)
                    parts.append(
                        models.ChunkPart(idx_item=index, size=len(rows), permutation=axes, element_range=elements)
                    )
            start = START_TIME + chunk_index * duration
            spans.append(models.ChunkSpan(start=start, stop=start + duration, parts=parts))
        return spans

    @cached_property
    def fingerprint(self):
        """A checksum of the angles and shots. It seeds sampling, so a resumed run matches an uninterrupted one."""
        return zlib.crc32(b"".join(item.values.tobytes() + str(self.shots).encode() for item in self.items))

    def build_result_json(self, simulate, chunk_timing, shots=None):
        """Return the job's result as JSON, with bits from ``simulate``."""
        shots = shots or self.shots
        data = []
        for index, item in enumerate(self.items):
            bits = simulate(item.circuit, item.values.astype(float), shots, self.fingerprint + index)
            arrays = {"bits": bits.reshape(*item.shape, shots, -1)} | item.flips
            tensors = {name: CompressedTensorModel.from_numpy(array) for name, array in arrays.items()}
            data.append(models.QuantumProgramResultItemModel(results=tensors, metadata=models.ItemMetadataModel()))
        return models.QuantumProgramResultModel(
            data=data,
            metadata=models.MetadataModel(chunk_timing=chunk_timing),
            passthrough_data=self._model.passthrough_data,
            semantic_role=self._model.semantic_role,
        ).model_dump_json()
