"""The audit before each paid job, which stops a run whose results a chip fault has invalidated."""

from qnngp_pl.audit.findings import describe_findings
from qnngp_pl.exceptions import Stopped
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.storage.shot_files import ShotFiles

AUDITED_STEP_COUNT = 3
"""The number of latest steps audited in addition to the first, which bounds the audit time of a long run."""


def check_chip_health(shot_files: ShotFiles, experiment: Experiment) -> None:
    """Raise ``Stopped`` if the audit of the completed jobs has a finding with the effect "spoils".

    The check is skipped for a finalized run, and if ``device.accept_bad_chip`` is set.
    """
    steps = sorted({name.step for name in shot_files.file_names})
    if not steps or experiment.config.device.accept_bad_chip or experiment.original:
        return
    audit = experiment.audit_shots(shot_files.iter_records(steps={steps[0], *steps[-AUDITED_STEP_COUNT:]}))
    if blocking_findings := audit.with_effect("spoils"):
        raise Stopped(
            f"the chip has gone bad, and nothing more was sent: {describe_findings(blocking_findings)}. "
            "Everything so far is saved. Start again later in another directory, or end this run with `qnngp close`. "
            "To resume it, set device.accept_bad_chip to true; its verdict will be inconclusive"
        )
