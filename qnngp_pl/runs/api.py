"""Entry points that plan, execute and load runs. Heavy libraries are imported only after config validation."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qnngp_pl.config import loader
from qnngp_pl.config.loader import ConfigLike, Overrides, expand_path

if TYPE_CHECKING:
    from qnngp_pl.runs.results.run import Run
    from qnngp_pl.runs.results.sweep import Sweep


def plan(config: ConfigLike, overrides: Overrides = ()) -> dict[str, Any]:
    """Return a config's cost and statistical power, as ``qnngp plan --json`` prints them, without side effects.

    Args:
        config: the path of a YAML file, or an equivalent mapping
        overrides: values by dotted key

    Example:
        >>> qg.plan("quickstart.yaml", {"ansatz.qubits": 16})["circuits_per_gradient"]
        14
    """
    source, points = loader.read_config(config, overrides)
    from qnngp_pl.runs.planning.summary import describe_config

    return dict(describe_config(source, points))


def get_default_output_directory(config: ConfigLike) -> Path:
    """Return runs/NAME, or the run directory itself if ``config`` is the config.yaml stored in it."""
    if not isinstance(config, str | Path):
        return Path("runs", "run")
    path = expand_path(config)
    if loader.is_run_config(path):
        return path.parent
    return Path("runs", path.resolve().parent.name if path.stem == "config" else path.stem)


def _build_confirm_callback(yes: bool | Callable[[str], bool]) -> Callable[[str], bool]:
    """Return ``yes`` if it is callable, otherwise a callback that confirms only if ``yes is True``."""
    return yes if callable(yes) else lambda _: yes is True


def run(
    config: ConfigLike,
    out: str | Path | None = None,
    overrides: Overrides = (),
    yes: bool | Callable[[str], bool] = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> Run | Sweep:
    """Train and evaluate a config's ensemble, or resume an interrupted run.

    Args:
        config: the path of a YAML file, or an equivalent mapping
        out: the run directory; runs/NAME by default
        overrides: values by dotted key
        yes: required to spend QPU time: True, or a callback that receives the cost message and returns a bool
        progress: a callback that receives a name, the completed work and the total; by default progress is logged

    Example:
        >>> small = {"ansatz.qubits": 8, "ensemble.networks": 4, "training": {"steps": 1}}
        >>> qg.run("quickstart.yaml", "runs/example", small).weights.shape
        (4, 3, 8)
    """
    source, points = loader.read_config(config, overrides)
    from qnngp_pl.runs.execution.launch import launch_points

    return launch_points(
        source, points, expand_path(out or get_default_output_directory(config)), _build_confirm_callback(yes), progress
    )


def close(path: str | Path, yes: bool | Callable[[str], bool] = False) -> Run:
    """Finalize an unfinished run: measure the networks with the most completed steps, and train no further.

    Args:
        path: the output directory of the run
        yes: needed to spend QPU time on that measurement, as for ``run``

    Example:
        >>> qg.close("runs/example").summary["steps"]
        1
    """
    from qnngp_pl.runs.execution import finalize

    return finalize.finalize_run(expand_path(path), _build_confirm_callback(yes))


def twin(path: str | Path, out: str | Path | None = None, noise: str = "learned") -> Run:
    """Simulate a stored run with the same circuit, initial weights, step size and shots.

    No account is required. Use ``Run.compare`` to compare the run with its twin.

    Args:
        path: the run's directory
        out: the twin's directory; by default the run's with ``-twin-NOISE`` added to its name
        noise: the chip's noise as the run's audit has "learned" it, as in its "calibration", or "none"

    Example:
        >>> run, twin = qg.load("runs/example"), qg.twin("runs/example", noise="none")
        >>> run.compare(twin)["step"].tolist()
        [1]
    """
    from qnngp_pl.runs.execution.twin import simulate_twin

    run_directory = expand_path(path).resolve()
    return simulate_twin(
        expand_path(path), expand_path(out or run_directory.with_name(f"{run_directory.name}-twin-{noise}")), noise
    )


def load(path: str | Path) -> Run | Sweep:
    """Load the results of a run or sweep, without executing stored code or reading outside its directory.

    Args:
        path: the output directory of the run

    Example:
        >>> qg.load("runs/example").samples.shape[0]
        4
    """
    from qnngp_pl.runs.storage.manifest import SWEEP_MANIFEST, find_manifest_name

    is_sweep = find_manifest_name(expand_path(path)) == SWEEP_MANIFEST
    from qnngp_pl.runs.results.run import Run
    from qnngp_pl.runs.results.sweep import Sweep

    return Sweep(expand_path(path)) if is_sweep else Run(expand_path(path))
