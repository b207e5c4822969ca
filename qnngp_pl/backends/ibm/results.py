"""Decoding the text of a job's result. This needs no connection, so a saved text can be decoded later."""

from qiskit.primitives import PrimitiveResult

from qnngp_pl.backends.qiskit_circuits import REGISTER_NAME
from qnngp_pl.backends.remote.job_store import ChunkTiming, DecodedResult, RawResult
from qnngp_pl.backends.remote.service import DecodeError


def decode_result(raw_result: RawResult, shapes: list[tuple[int, int, int]]) -> DecodedResult:
    """Decode a result with the client's decoders, and check it against each PUB's (rows, shots, bits) in ``shapes``."""
    from qiskit_ibm_runtime.decoders.defaults import DEFAULT_DECODERS

    try:
        result = raw_result.text
        for decoder in DEFAULT_DECODERS[raw_result.program]:
            if decoder.is_applicable(result):
                result = decoder.decode(result)
        return _extract_result(result, shapes)
    except Exception as error:
        raise DecodeError(str(error)) from None


def _extract_result(result: PrimitiveResult, expected_shapes: list[tuple[int, int, int]]) -> DecodedResult:
    registers = [pub_result.data[REGISTER_NAME] for pub_result in result]
    received_shapes = [(register.size, register.num_shots, register.num_bits) for register in registers]
    if received_shapes != expected_shapes:
        raise ValueError(f"it has (rows, shots, bits) of {received_shapes}, where {expected_shapes} were sent")
    bits = [register.array.reshape(register.size, register.num_shots, -1) for register in registers]
    spans = result.metadata["executor"].chunk_timing if "executor" in result.metadata else []
    chunks = [
        ChunkTiming(
            start=span.start.timestamp(),
            stop=span.stop.timestamp(),
            parts=[[part.idx_item, part.size] for part in span.parts],
        )
        for span in spans
    ]
    return bits, chunks
