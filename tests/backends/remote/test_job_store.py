"""The stored form of a job attempt."""

from dataclasses import fields

import pytest

from qnngp_pl.backends.remote.job_store import JobAttempt, JobStore
from qnngp_pl.backends.remote.states import AttemptState
from qnngp_pl.utils import files
from tests.support.runs import ROOT

RELEASED_PATH = min((ROOT / "tests/stored/release_0.1.0/hardware/jobs").glob("*.json"))


def test_job_store_keeps_every_field_of_attempt(tmp_path):
    attempt = JobAttempt("key", 1, "ibm_fez", "instance", 2.0, 3.0, 4, "owner", "tag", AttemptState.FAILED)
    for field in fields(JobAttempt)[10:]:
        setattr(attempt, field.name, [f"value of {field.name}"])
    attempt.reason = "reason"
    JobStore(tmp_path).save_attempt(attempt)
    assert JobStore(tmp_path).attempts == [attempt]


def test_attempt_keeps_keys_and_values_of_released_format():
    stored = files.read_json(RELEASED_PATH)
    assert stored.items() <= JobAttempt.from_json(stored).to_json().items()


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        ({"reason": "Ran too long (code 1305)"}, True),
        ({"reason": "Out of memory (code 1336)"}, False),
        ({"reason": "Ran too long", "failure_code": 1305}, True),
        ({"reason": "Quotes (code 1305)", "failure_code": None}, False),
    ],
)
def test_attempt_reads_failure_code_from_reason_only_in_old_formats(failure, expected):
    assert JobAttempt.from_json(files.read_json(RELEASED_PATH) | failure).has_reached_time_limit == expected
