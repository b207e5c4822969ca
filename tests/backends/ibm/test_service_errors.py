"""Each fault ends with no duplicate job and the weights of an uninterrupted run, or with a resumable stop."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import qnngp_pl as qg
from qnngp_pl.backends.remote import timeouts
from qnngp_pl.backends.remote.job_store import JobStore
from tests.support.ibm.billing import BillingRates
from tests.support.ibm.fake_server import ErrorResponse, run_fake_server
from tests.support.runs import ROOT, TINY_CONFIG, run_command, write_config

pytestmark = pytest.mark.usefixtures("no_report")
CONFIG = TINY_CONFIG | {"device": {"name": "ibm", "backend": "ibm_guadalupe", "max_qpu_seconds": 100}}
SUPPRESSED_CONFIG = CONFIG | {
    "device": CONFIG["device"] | {"twirling": True, "dynamical_decoupling": True},
    "shots": {"policy": "fixed", "residual": 128, "jacobian": 64, "measurement": 128},
    "ansatz": {"qubits": 3, "layers": 2},
}


@pytest.fixture(scope="module", params=[CONFIG, SUPPRESSED_CONFIG] if os.environ.get("QNNGP_SUPPRESSED") else [CONFIG])
def config(request):
    """QNNGP_SUPPRESSED=1 repeats every test with twirling and decoupling, which takes too long for each commit."""
    return request.param


@pytest.fixture(scope="module")
def reference_run(config, tmp_path_factory):
    with run_fake_server() as service:
        run = qg.run(config, tmp_path_factory.mktemp("unbroken"), yes=True)
    assert len(service.jobs) == 3
    return run, service.completed_fingerprints


@pytest.fixture
def check_run(config, service, reference_run, tmp_path):
    def check(job_count=3, **overrides):
        run = qg.run(config, tmp_path / "run", overrides, yes=True)
        assert (len(service.jobs), service.completed_fingerprints) == (job_count, reference_run[1])
        assert np.array_equal(run.weights, reference_run[0].weights)
        assert np.array_equal(run.samples, reference_run[0].samples)
        assert run.summary["qpu_seconds"] == service.used_seconds

    return check


@pytest.mark.slow
@pytest.mark.parametrize(
    "faults",
    [
        {"stored": [None, ErrorResponse(500)]},
        {"stored": [ErrorResponse(504)], "listing": [2]},
        {"stored": [ErrorResponse(None), ErrorResponse(503)]},
        {"refuse": [ErrorResponse(502), None, ErrorResponse(None)]},
        {"refuse": [None, ErrorResponse(429), ErrorResponse(429)]},
        {"poll": ["stall", ErrorResponse(500), None, ErrorResponse(None)]},
        {"result": ["empty", "cut", None, "shape"]},
        {"usage": ["late", "zero"]},
        {"usage": [None, None, "zero", "late"]},
    ],
    ids=repr,
)
def test_run_retries_transient_service_errors(service, check_run, faults, monkeypatch):
    monkeypatch.setattr(timeouts, "READ_TIMEOUT", 3.0)
    for stage, queue in faults.items():
        service.faults[stage].extend(queue)
    check_run()
    assert not any(service.faults.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "faults", "message", "job_count"),
    [
        ("result", [None, *["empty"] * 4], "empty or cut short", 3),
        ("result", ["shape"] * 2, r"\(rows, shots, bits\) of", 3),
        ("poll", [ErrorResponse(500)] * 4, "No job will be sent twice", 3),
        ("refuse", [None, ErrorResponse(409, message="usage limit reached")], "usage limit reached", 3),
        ("refuse", [ErrorResponse(429)] * 3, "429", 3),
        ("refuse", [ErrorResponse(500)] * 3, "500", 3),
        ("outcome", [None, 9999], "injected failure.*sends this job again", 4),
    ],
)
def test_run_stops_on_persistent_service_errors_and_resumes(service, check_run, stage, faults, message, job_count):
    service.faults[stage].extend(faults)
    with pytest.raises(qg.Stopped, match=message):
        check_run()
    check_run(job_count)


@pytest.mark.slow
@pytest.mark.parametrize("extra_search_count", [0, 2])
def test_run_cancels_duplicate_of_job_listed_late(service, check_run, extra_search_count):
    service.faults["stored"].append(ErrorResponse(504))
    service.faults["listing"].append(len(timeouts.SEARCH_DELAYS) + 1 + extra_search_count)
    poll = service._poll_job
    service._poll_job = lambda job: job.describe() if job.id == "job0" else poll(job)
    check_run(job_count=4)
    assert service.jobs[0].state["status"] == "Cancelled"


def test_cancel_abandons_job_with_unavailable_result(service, tmp_path, capsys):
    service.faults["result"].extend(["empty"] * 4)
    with pytest.raises(qg.Stopped, match="--abandon"):
        qg.run(CONFIG, tmp_path, yes=True)
    assert "Gave up job job0" in run_command(capsys, "cancel", tmp_path, "--abandon")[1]
    service.faults["result"].append("empty")
    assert qg.run(CONFIG, tmp_path, yes=True).summary["qpu_seconds"] == service.used_seconds == 12


@pytest.mark.slow
def test_run_recovers_from_ensemble_over_cap_and_deleted_shards_without_charge(config, service, check_run, tmp_path):
    check_run()
    with pytest.raises(qg.InputError, match="over the cap"):
        check_run(**{"ensemble.networks": 4000})
    check_run()
    enlarged_weights = qg.run(config, tmp_path / "run", {"ensemble.networks": 6}, yes=True).weights
    shutil.rmtree(tmp_path / "run/networks")
    assert np.array_equal(
        qg.run(config, tmp_path / "run", {"ensemble.networks": 6}, yes=True).weights, enlarged_weights
    )
    assert len(service.jobs) == 6


@pytest.mark.slow
def test_run_replaces_closed_batch_without_opening_session(service, check_run):
    service.faults["outcome"].extend([None, 1217])
    check_run(job_count=4, **{"device.mode": "batch"})
    assert [request.get("mode") for request in service.sessions] == ["batch", None] * 4
    assert all(job.request["session_id"] for job in service.jobs)


@pytest.mark.slow
def test_run_raises_for_insufficient_quota_but_not_allocation(service, check_run):
    service.quota = 5
    with pytest.raises(qg.InputError, match="quota has 5 left"):
        check_run()
    assert not service.jobs
    service.is_allocation = True
    check_run()


@pytest.mark.slow
def test_run_stops_on_exhausted_quota_and_resumes(service, check_run):
    service.faults["refuse"].extend([None, ErrorResponse(409)])
    with pytest.raises(qg.Stopped):
        check_run()
    service.quota = service.used_seconds + 2
    with pytest.raises(qg.Stopped, match="quota has 2 QPU seconds left"):
        check_run()
    service.quota = 600
    check_run()


@pytest.mark.slow
def test_run_stops_after_first_job_and_reports_sufficient_cap(service, check_run):
    service.rates = BillingRates(factor=3)
    with pytest.raises(qg.Stopped, match="raise max_qpu_seconds to at least") as error:
        check_run(**{"device.max_qpu_seconds": 16})
    assert len(service.jobs) == 1
    check_run(**{"device.max_qpu_seconds": int(str(error.value).split()[-1])})


@pytest.mark.slow
@pytest.mark.parametrize("lateness", [0, 3])
def test_budget_counts_charged_seconds_of_job_over_time_limit(service, check_run, lateness):
    service.rates = BillingRates(factor=10)
    service.overrun_seconds = lateness
    service.faults["usage"].append("zero")
    with pytest.raises(qg.Stopped, match="reached its limit of 14 QPU seconds"):
        check_run(**{"device.max_qpu_seconds": 14})
    with pytest.raises(qg.Stopped, match=f"{14 + lateness} of the cap of 14 are spent"):
        check_run(**{"device.max_qpu_seconds": 14})
    assert service.used_seconds == 14 + lateness
    check_run(job_count=4, **{"device.max_qpu_seconds": 200})


@pytest.mark.slow
@pytest.mark.parametrize("qubit_count", [1, 2])
def test_run_stops_on_failed_qubit_or_coupler_until_accepted(service, check_run, reference_run, tmp_path, qubit_count):
    service.faults["refuse"].extend([None, ErrorResponse(409)])
    with pytest.raises(qg.Stopped):
        check_run()
    service.dead_components = [sorted(reference_run[0].ansatz.circuit.layout[:qubit_count])]
    part = "-".join(map(str, service.dead_components[0]))
    with pytest.raises(qg.Stopped, match=rf"of the layout is down.*accept_failed to \[{part}\]"):
        check_run()
    assert len(service.jobs) == 1
    check_run(**{"device.accept_failed": [part]})
    assert f" {part}." in qg.load(tmp_path / "run").summary["findings"][0]
    calibrations = [
        attempt.calibration for attempt in JobStore(tmp_path / "run/jobs").attempts if attempt.state == "done"
    ]
    assert calibrations[0] != calibrations[1] == calibrations[2]
    assert all((tmp_path / "run/jobs/chips" / name).exists() for name in calibrations)


@pytest.mark.slow
def test_run_downloads_corrupt_result_again_without_new_job(service, check_run, tmp_path):
    check_run()
    for path in (tmp_path / "run/jobs").glob("*.npz"):
        path.write_bytes(path.read_bytes()[:-9])
    (tmp_path / "run/networks/0000000.nc").unlink()
    check_run()


def start_process(config, service, tmp_path, kill_point):
    arguments = [service.url, kill_point, "run", write_config(tmp_path, config), "--out", tmp_path / "run", "--yes"]
    return subprocess.Popen(
        [sys.executable, "-m", "tests.support.ibm.command", *arguments], cwd=ROOT, stderr=subprocess.PIPE, text=True
    )


# The writes are: 1 the intent, 2 the job's id, 3 its raw result, 4 its program, 5 its bits, 6 its end, 7 its usage,
# 8 the shard.
@pytest.mark.slow
@pytest.mark.parametrize("kill_point", ["before:1", "after:1", "before:2", "after:2", "after:3", "after:6", "before:8"])
def test_run_resumes_after_kill_at_each_write(config, service, check_run, tmp_path, kill_point):
    process = start_process(config, service, tmp_path, kill_point)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert len(service.jobs) == (not kill_point.endswith("1"))
    check_run()


@pytest.mark.slow
def test_run_with_queued_job_supports_lock_interrupt_status_and_cancel(config, service, check_run, tmp_path, capsys):
    service.is_queue_paused = True
    process = start_process(config, service, tmp_path, "never")
    while "is queued" not in (line := process.stderr.readline()):
        assert line
    with pytest.raises(qg.Stopped, match="another process"):
        check_run()
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert "still running at IBM" in process.communicate()[1]
    assert (process.returncode, service.jobs[0].state["status"]) == (130, "Queued")
    assert "job job0 on ibm_guadalupe: queued" in run_command(capsys, "status", tmp_path / "run")[1]
    assert "Cancelled job job0" in run_command(capsys, "cancel", tmp_path / "run")[1]
    service.is_queue_paused = False
    check_run(job_count=4)
    assert "finished" in run_command(capsys, "status", tmp_path / "run")[1]
