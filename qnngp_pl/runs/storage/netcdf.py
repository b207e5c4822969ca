"""Labeled arrays in NetCDF files with an embedded checksum."""

import io
from pathlib import Path

import numpy as np
import xarray as xr

from qnngp_pl import limits
from qnngp_pl.utils import files


def _compute_checksum(arrays: xr.Dataset) -> str:
    names = sorted(map(str, arrays.variables))
    return files.compute_digest(names, *(np.asarray(arrays[name].values, float) for name in names))


def write_dataset(path: Path, arrays: xr.Dataset) -> None:
    """Write ``arrays`` atomically with a checksum, or raise ``LimitError`` if one exceeds the format's size limit."""
    for name, array in arrays.items():
        limits.check_memory(f"{name} in {path}", array.nbytes, limits.MAX_STORED_ARRAY_BYTES)
    files.write_atomically(path, arrays.assign_attrs(checksum=_compute_checksum(arrays)).to_netcdf(engine="scipy"))


def read_dataset(path: Path) -> xr.Dataset:
    """Return the dataset in ``path``, or raise ``CorruptFileError`` if it is unreadable or fails its checksum."""
    try:
        arrays = xr.load_dataset(io.BytesIO(path.read_bytes()), engine="scipy")
        is_intact = arrays.attrs.pop("checksum") == _compute_checksum(arrays)
    except Exception as error:  # the reader raises many exception types on a truncated file
        raise files.CorruptFileError(
            path, getattr(error, "strerror", None) or "it is not a whole NetCDF file"
        ) from None
    if not is_intact:
        raise files.CorruptFileError(path, "its checksum does not match")
    return arrays
