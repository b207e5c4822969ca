"""A paid result stays retrievable, and only an instance that the user chose is billed."""

import pickle

import numpy as np
import pytest

import qnngp_pl as qg
from qnngp_pl.backends.remote import timeouts
from qnngp_pl.backends.remote.job_store import JobStore
from tests.support.ibm.devices import CONFIG, check_round_trip, create_device
from tests.support.ibm.fake_server import CRN, PAID_CRN, QPUS, TOKEN, ErrorResponse
from tests.support.runs import run_command

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]


def interrupt_polling(service, function, *arguments, **options):
    """Call ``function`` during an outage that starts once its first job is queued."""
    service.faults["poll"].extend([ErrorResponse(500)] * 4)
    with pytest.raises(qg.Stopped, match="500"):
        function(*arguments, **options)


@pytest.mark.parametrize("is_instance_named", [True, False])
def test_result_of_retired_qpu_is_collected(service, tmp_path, monkeypatch, is_instance_named):
    interrupt_polling(service, check_round_trip, create_device(tmp_path))
    service.instances = {PAID_CRN: ("fez",), CRN: ("fez",)}
    if not is_instance_named:
        monkeypatch.delenv("QISKIT_IBM_INSTANCE")
    device = create_device(tmp_path)
    check_round_trip(device)
    with pytest.raises(qg.Stopped, match="does not offer ibm_guadalupe"):
        check_round_trip(device)
    assert len(service.jobs) == 1


def test_run_on_retired_qpu_keeps_paid_step(service, tmp_path, capsys):
    interrupt_polling(service, qg.run, CONFIG, tmp_path, yes=True)
    service.instances = {CRN: ("fez",)}
    assert "job0 on ibm_guadalupe: running" in run_command(capsys, "status", tmp_path)[1]
    with pytest.raises(qg.Stopped, match="does not offer ibm_guadalupe"):
        qg.run(CONFIG, tmp_path, yes=True)
    assert "33% done" in run_command(capsys, "status", tmp_path)[1]


def test_failed_backend_listing_is_retried(service, tmp_path):
    device = create_device(tmp_path)
    service.faults["backends"].extend([None, ErrorResponse(400)])
    check_round_trip(device)
    assert not service.faults["backends"]


def test_unknown_schema_is_saved_and_decoded_later_offline(service, tmp_path, monkeypatch):
    service.result_schema = "v9.0"
    with pytest.raises(qg.Stopped, match=r"v9\.0.*saved in .*\.raw") as error:
        check_round_trip(create_device(tmp_path))
    assert "abandon" not in str(error.value)
    (path,) = tmp_path.glob("*.raw")
    path.write_text(path.read_text().replace("v9.0", "v2.0"))
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    check_round_trip(create_device(tmp_path))
    assert len(service.jobs) == 1


@pytest.mark.parametrize("options", [[], ["--abandon"]])
def test_job_that_finishes_during_cancel_is_not_paid_again(service, tmp_path, capsys, options):
    interrupt_polling(service, qg.run, CONFIG, tmp_path, yes=True)
    service.faults["cancel"].append("finishes")
    exit_code, output = run_command(capsys, "cancel", tmp_path, *options)
    assert exit_code == 0
    assert "could not be cancelled" in output
    assert qg.run(CONFIG, tmp_path, yes=True).summary["qpu_seconds"] == service.used_seconds
    assert len(service.jobs) == 3


def submit_duplicate(service):
    """Make job0 a duplicate of job1 that is listed late and stays queued."""
    poll = service._poll_job
    service._poll_job = lambda job: job.describe() if job.id == "job0" else poll(job)
    service.faults["stored"].append(ErrorResponse(504))
    service.faults["listing"].append(len(timeouts.SEARCH_DELAYS) + 1)


def test_finished_duplicate_replaces_failed_job(service, tmp_path):
    submit_duplicate(service)
    service.faults["cancel"].append("finishes")
    service.faults["outcome"].extend([None, 1517])
    device = create_device(tmp_path)
    with pytest.raises(qg.Stopped, match="1517"):
        check_round_trip(device)
    check_round_trip(device)
    assert len(service.jobs) == 2
    assert JobStore(tmp_path).committed_seconds == service.used_seconds == 5


def test_failed_cancellation_of_duplicate_is_repeated(service, tmp_path):
    submit_duplicate(service)
    service.faults["cancel"].append(ErrorResponse(500))
    check_round_trip(create_device(tmp_path))
    assert [job.state["status"] for job in service.jobs] == ["Cancelled", "Completed"]


def test_inconsistent_listing_stops_without_resubmitting(service, tmp_path):
    service.unlisted_count = 1
    service.faults["stored"].append(ErrorResponse(504))
    with pytest.raises(qg.Stopped, match="could not search"):
        check_round_trip(create_device(tmp_path))
    assert len(service.jobs) == 1


@pytest.mark.parametrize("instance", ["", "auto"])
def test_unnamed_instance_is_never_paid_one(service, tmp_path, monkeypatch, instance):
    service.instances = {PAID_CRN: QPUS, CRN: ("guadalupe",)}
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", instance)
    with pytest.raises(qg.InputError, match="pay-as-you-go.*QISKIT_IBM_INSTANCE"):
        create_device(tmp_path, backend="ibm_fez")
    check_round_trip(create_device(tmp_path))
    assert [job.instance for job in service.jobs] == [CRN]


@pytest.mark.parametrize(
    ("instance", "expected"), [(CRN, "open plan, at no charge"), (PAID_CRN, "pay-as-you-go plan")], ids=["free", "paid"]
)
def test_prompt_names_plan(service, tmp_path, monkeypatch, instance, expected):
    service.instances = {PAID_CRN: QPUS, CRN: QPUS}
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", instance)
    with pytest.raises(qg.InputError, match=f"{expected}.*--yes"):
        qg.run(CONFIG, tmp_path)


def test_device_pickles_without_credentials(service, tmp_path):
    device = create_device(tmp_path)
    check_round_trip(device)
    content = pickle.dumps(device)
    assert TOKEN.encode() not in content
    assert CRN.encode() not in content
    check_round_trip(pickle.loads(content))
    assert len(service.jobs) == 2


def test_fitted_estimator_pickles_without_credentials(service, tmp_path):
    X = np.linspace(0, 3, 4)[:, None]
    options = {"qubits": 2, "layers": 1, "steps": 1, "networks": 1, "shots": 64}
    model = qg.QNNRegressor(device=create_device(tmp_path), **options).fit(X, np.sin(X[:, 0]))
    content = pickle.dumps(model)
    assert TOKEN.encode() not in content
    restored = pickle.loads(content)
    np.testing.assert_array_equal(restored.weights_, model.weights_)
    job_count = len(service.jobs)
    assert np.isfinite(restored.predict(X)).all()
    assert len(service.jobs) == job_count + 1
