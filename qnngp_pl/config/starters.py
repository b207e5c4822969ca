"""Copying a starter config, with the data that it reads, out of the package."""

import re
from pathlib import Path

from qnngp_pl.exceptions import InputError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_WHEEL_STARTER_DIRECTORY = _PACKAGE_DIRECTORY / "starters"

STARTER_DIRECTORY = (
    _WHEEL_STARTER_DIRECTORY if _WHEEL_STARTER_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent / "configs"
)
"""The directory of starter configs: inside the package in a wheel, and ``configs/`` in an editable install."""

DATA_FILE_PATTERN = re.compile(rb"data/\w+\.csv")
CREDITS_FILE = "data/README.md"


def write_starter(name: str, output_directory: Path) -> Path:
    """Write the starter ``name`` and its data files to ``output_directory``, and return the config's path.

    An unknown ``name`` gets the quickstart. No file is overwritten.
    """
    config_path = output_directory / f"{name.removesuffix('.yaml')}.yaml"
    is_starter = f"{name.removesuffix('.yaml')}.yaml" in (file.name for file in STARTER_DIRECTORY.iterdir())
    starter_name = config_path.name if is_starter else "quickstart.yaml"
    contents = {config_path: (STARTER_DIRECTORY / starter_name).read_bytes()}
    data_files = [*map(bytes.decode, DATA_FILE_PATTERN.findall(contents[config_path])), CREDITS_FILE]
    contents |= {
        config_path.parent / data_file: (STARTER_DIRECTORY / data_file).read_bytes() for data_file in data_files
    }
    for path, content in contents.items():
        if path.exists() and path.suffix != ".md" and path.read_bytes() != content:
            raise InputError(f"{path} already exists with different content; choose another name or directory")
    for path, content in contents.items():
        if not path.exists(follow_symlinks=False):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return config_path
