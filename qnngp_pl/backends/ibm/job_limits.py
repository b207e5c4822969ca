"""IBM's limits on a job, from its guide "Job limits"."""

JOB_LIMITS = {
    "executions": 10_000_000,
    "payload bytes": 50_000_000,
    "angles": 100_000_000,
    "two-qubit gates": 5_000_000,
    "rz gates": 30_000_000,
    "sx gates": 20_000_000,
    "instructions on one qubit": 26_800_000,
    "QPU seconds": 3600,
}
"""The maximum resources of one job, by the names that error messages use.

Gates are summed over rows, the strictest reading of IBM's guide. Two are not IBM's: "angles" bounds local memory, and
an hour of estimated time leaves a margin for overrun below ``MAX_JOB_SECONDS``.
"""

MAX_JOB_SECONDS = 10_800
"""IBM stops any job after three hours of QPU time."""

SHOTS_PER_RANDOMIZATION = 64
"""The shots of one randomization under twirling: the minimum that IBM's automatic choice takes."""
