"""Status and job cancellation of a run or sweep.

Neither takes the run directory's lock, so both work while a run is in progress. Abandoning jobs locks the job store.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from qnngp_pl.backends.remote.job_store import JobAttempt, JobStore
from qnngp_pl.backends.remote.states import OPEN_STATES, AttemptState
from qnngp_pl.backends.select import create_provider
from qnngp_pl.exceptions import QnngpError, Stopped
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.manifest import JOBS_DIRECTORY, SWEEP_MANIFEST, find_manifest_name, read_manifest
from qnngp_pl.utils import files


def _format_progress(directory: RunDirectory) -> str:
    """Return a line with the progress of the run in ``directory``."""
    if not directory.exists:
        return f"{directory.path}: not started"
    experiment = directory.load_experiment()
    network_count = experiment.config.ensemble.networks
    step_count = experiment.plan.steps
    # A network has a stage for each step, and one more for its last measurement.
    completed_stage_count = sum(
        arrays.sizes["network"] * int(arrays["stage"]) for arrays in directory.iter_shard_arrays(experiment)
    )
    completed_fraction = completed_stage_count / network_count / (step_count + 1)
    state = "finished" if completed_fraction == 1 else f"{completed_fraction:.0%} done"
    return f"{directory.path}: {state} ({network_count} networks, {step_count} steps)"


class RunStatus:
    """A view of a run or sweep directory and its jobs at the provider.

    Its methods are generators of output lines, and take effect only when iterated.

    Attributes:
        device_config: The ``device`` section of the stored config.
        run_directories: The directory of the run, or of each point of the sweep.
        job_store: The job store, as read at construction. The points of a sweep share one.
    """

    def __init__(self, directory: Path) -> None:
        manifest_file = find_manifest_name(directory)
        manifest = read_manifest(directory / manifest_file)
        self.device_config = manifest["config"]["device"]
        if manifest_file == SWEEP_MANIFEST:
            self.run_directories = [directory / point_name for point_name in manifest["folders"]]
            self.job_store = JobStore(directory / JOBS_DIRECTORY)
            self._owner = None
        else:
            RunDirectory(directory).check_jobs_present()
            self.run_directories = [directory]
            self.job_store = JobStore(RunDirectory(directory).job_store_location.directory)
            self._owner = manifest["owner"]
        self._provider = create_provider(self.device_config, self.job_store.directory)

    def _describe_state(self, attempt: JobAttempt) -> str:
        """Return the state of ``attempt``: from the service if it can still change, otherwise from the job store."""
        if not attempt.is_unsettled:
            return attempt.state
        try:
            states = self._provider.fetch_job_states(attempt)
        except QnngpError as error:
            return f"{attempt.state}, as last seen ({error})"
        return ", ".join(state.status for state in states.values()) or "not listed by the service"

    def _format_job(self, attempt: JobAttempt) -> str:
        """Return a line with the state of ``attempt``, and its usage and failure reason if known."""
        line = f"job {attempt.job_id or attempt.tag} on {attempt.qpu_name}: {self._describe_state(attempt)}"
        if attempt.usage is not None:
            line += f", {attempt.usage:g} QPU seconds{' in a free dry run' if attempt.is_dry_run else ''}"
        if attempt.reason:
            line += f" ({attempt.reason})"
        return line

    def format_lines(self) -> Iterator[str]:
        """Yield a progress line per run, a line per job, and the QPU time used if there are jobs."""
        for run_directory in self.run_directories:
            yield _format_progress(RunDirectory(run_directory))
        for attempt in self.job_store.attempts:
            yield self._format_job(attempt)
        if self.job_store.attempts:
            yield (
                f"{self.job_store.reported_seconds:g} QPU seconds used of the cap of "
                f"{self.device_config['max_qpu_seconds']:g}"
            )

    def cancel_jobs(self) -> Iterator[str]:
        """Cancel every open job, and yield a line for each.

        Raises:
            Stopped: If the service could not be reached for some job, after all other jobs are processed.
        """
        failures = []
        for attempt in self._provider.list_open_jobs(self._owner):
            try:
                for job_id, state in self._provider.fetch_job_states(attempt).items():
                    if state.is_final:
                        continue
                    if self._provider.cancel_job(attempt, job_id):
                        yield f"Cancelled job {job_id}."
                    else:
                        yield f"Job {job_id} could not be cancelled. If it has a result, the next run collects it."
            except Stopped as error:
                failures.append(str(error))
        if failures:
            raise Stopped("; ".join(failures))

    def abandon_jobs(self) -> Iterator[str]:
        """Abandon every job with an uncollected result. Each counts at its time limit until its usage is known."""
        with suppress(Stopped):
            yield from self.cancel_jobs()
        with files.lock_directory(self.job_store.directory):
            # Read again under the lock, since a running process may have changed the job store.
            job_store = JobStore(self.job_store.directory)
            for attempt in job_store.attempts:
                is_result_missing = (
                    attempt.state == AttemptState.DONE
                    and not attempt.is_dry_run
                    and job_store.read_result(attempt) is None
                )
                if (attempt.state in OPEN_STATES or is_result_missing) and self._owner in (None, attempt.owner):
                    attempt.state = AttemptState.ABANDONED
                    job_store.save_attempt(attempt)
                    yield f"Gave up job {attempt.job_id or attempt.tag}."
