"""Every call to IBM's service, through qiskit-ibm-runtime. Written against 0.52, whose source the comments describe.

Two private attributes of the client are used: its HTTP session, for our transport, and its request for a job's state,
which alone has the numeric reason code.
"""

import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import metadata
from typing import Any, NamedTuple

from packaging.version import Version
from qiskit import qpy
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import Batch, QiskitRuntimeService, RuntimeJobV2, SamplerV2
from qiskit_ibm_runtime.accounts import AccountNotFoundError
from qiskit_ibm_runtime.exceptions import RuntimeInvalidStateError

from qnngp_pl.backends.ibm.calibration import find_non_operational_parts, read_chip
from qnngp_pl.backends.ibm.job_limits import SHOTS_PER_RANDOMIZATION
from qnngp_pl.backends.ibm.transport import SendOnceAdapter
from qnngp_pl.backends.qiskit_circuits import Pub
from qnngp_pl.backends.remote.job_store import RawResult
from qnngp_pl.backends.remote.service import (
    MAX_ERROR_LENGTH,
    InstanceQuota,
    JobUsage,
    NotSubmittedError,
    ServiceAccessError,
    ServiceError,
)
from qnngp_pl.backends.remote.states import JobState, JobStatus
from qnngp_pl.exceptions import InputError, QnngpError, Stopped
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils.files import compute_digest

JOB_STATUS_BY_NAME = {"completed": JobStatus.DONE, "error": JobStatus.FAILED}
"""The ``JobStatus`` for each of the service's status names that differs from its value."""

JOBS_PER_PAGE = 200
"""The service's maximum page size for a job listing, far more than can share a tag."""

INSTANCE_DIGEST_LENGTH = 12
"""The number of hexadecimal digits of an instance's digest in the job store. A stored format."""

MIN_CLIENT_VERSION = Version("0.52")
"""The first version whose ``SamplerV2`` runs on Executor. Those before 0.48 also request a retired API version."""

TESTED_QPY_VERSIONS = (17, 18)
"""The client sends the newest version that qiskit writes, and a job fails if the service cannot read it yet."""

FREE_PRICING_TYPES = ("free", "trial")
"""The pricing types of plans that cost no money."""

CRN_PATTERN = re.compile(r"crn(?::|%3A)v1[^\s'\")]*", re.IGNORECASE)
"""A CRN, plain or within a URL. It names the user's account, so it is kept out of logs and messages."""

MOCK_PREFIX = "mock_"
"""A plan that has dry runs lists a mock of each QPU under this name."""

type ExecutionMode = BackendV2 | Batch
"""The execution mode that a job is submitted through."""


class ErrorSuppression(NamedTuple):
    """The changes to circuits that are requested from IBM.

    Attributes:
        dynamical_decoupling: Whether pulses are added that protect idle qubits.
        twirling: Whether gates and measurements are twirled.
    """

    dynamical_decoupling: bool
    twirling: bool


class IBMClient:
    """A ``JobClient`` for one instance, with the client's own saved account or environment variables.

    No method retries a call. One that fails raises ``ServiceError``, with the token and the instance removed from
    its message. The QPU is opened only to read its calibration or to submit, so a retired one's jobs stay readable.

    Args:
        qpu_name: The QPU's name, such as "ibm_fez".
        account: The name of a saved account, or None for the default.
        previous_instance: The digest of the instance to use if the account names none.
    """

    def __init__(self, qpu_name: str, account: str | None = None, previous_instance: str = "") -> None:
        """Log in, select the instance and mount the transport that sends each request once."""
        self._token = ""
        self._qpu_name = qpu_name
        self._adapter = SendOnceAdapter()
        self._jobs: dict[str, RuntimeJobV2] = {}
        _check_client_version()
        for name in logging.root.manager.loggerDict:
            if name.startswith(("qiskit_ibm_runtime", "ibm-cloud-sdk-core")):
                logging.getLogger(name).addFilter(_redact_instances)
        with self._translate_errors(f"open {qpu_name}"):
            service = _open_service(account)
            credentials = service.active_account()
            self._token = credentials["token"]
            # The client hides why a listing fails, such as a refused API version. This request raises the reason.
            service.usage()
            instances = {instance["crn"]: instance for instance in service.instances()}
            self._is_instance_named = bool(credentials.get("instance"))
            crn = credentials.get("instance") or _select_instance(service, qpu_name, previous_instance)
            # With several instances, a service switches between them unless it was opened with a CRN.
            self._service = service if self._is_instance_named and len(instances) == 1 else _open_service(account, crn)
        self.instance = _digest_instance(crn)
        self.plan_name = instances[crn]["plan"]
        self.is_free = instances[crn]["pricing_type"] in FREE_PRICING_TYPES
        self._api = self._service._active_api_client
        for scheme in ("http://", "https://"):
            self._api._session.mount(scheme, self._adapter)

    @cached_property
    def _backend(self) -> BackendV2:
        """The QPU, if the instance has access to it and may be billed."""
        if not self._is_instance_named and not self.is_free:
            raise ServiceAccessError(
                f"the IBM account names no instance, and {self._qpu_name} would run on the {self.plan_name} plan, "
                "which is not free. Name an instance with QiskitRuntimeService.save_account(token=..., instance=...), "
                "or set both QISKIT_IBM_TOKEN and QISKIT_IBM_INSTANCE"
            )
        with self._translate_errors(f"open {self._qpu_name}"):
            backends = self._service.backends(self._qpu_name)
        if backends:
            return backends[0]
        if self._adapter.has_failed:
            raise ServiceError(f"could not open {self._qpu_name}: a request for the list of QPUs failed")
        raise _create_missing_backend_error(self._qpu_name)

    @cached_property
    def has_dry_runs(self) -> bool:
        """Whether the plan supports dry runs, which report a job's usage at no charge."""
        with self._translate_errors("list the mock QPUs"):
            return bool(self._service.backends(MOCK_PREFIX + self._qpu_name.partition("_")[2], include_mocks=True))

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        """Convert any exception of IBM's client to a redacted ``ServiceError`` that says "could not ``action``"."""
        self._adapter.start_call()
        try:
            with warnings.catch_warnings():
                # A warning about the quota holds the instance's name, and we read the quota ourselves.
                warnings.filterwarnings("ignore", ".*instances/crn")
                yield
        except QnngpError:
            raise
        except Exception as error:
            text = CRN_PATTERN.sub("<instance>", str(error))
            if self._token:
                text = text.replace(self._token, "<token>")
            status = _parse_http_status(error)
            if status is not None and re.search(r"api[ _-]version", text, re.IGNORECASE):
                action += ", because IBM refuses this client's API version; upgrade qnngp_pl and qiskit-ibm-runtime"
            raise ServiceError(f"could not {action}: {text[:MAX_ERROR_LENGTH]}", status) from None

    def fetch_chip(self) -> Chip:
        """Fetch the QPU's latest calibration."""
        with self._translate_errors("read the calibration"):
            self._backend.refresh()
            return read_chip(self._backend)

    def get_non_operational_parts(self) -> set[str]:
        """Return the qubits and couplers that the calibration of the last ``fetch_chip`` flags as not operational."""
        with self._translate_errors("read the calibration"):
            return find_non_operational_parts(self._backend)

    def fetch_quota(self) -> InstanceQuota:
        """Fetch the instance's remaining quota."""
        with self._translate_errors("read the instance's quota"):
            usage = self._service.usage()
        if usage.get("usage_limit_reached"):
            return InstanceQuota(0.0, 0.0)

        def get_remaining(unit: str) -> float | None:
            limit = usage.get(f"usage_limit_{unit}")
            return max(limit - (usage.get(f"usage_consumed_{unit}") or 0), 0) if limit else None

        return InstanceQuota(get_remaining("seconds"), get_remaining("ru"))

    @contextmanager
    def open_execution_mode(self, batch: bool) -> Iterator[ExecutionMode]:
        """Yield the mode for ``submit_job``: the backend, or a batch that is closed once its jobs are queued."""
        if not batch:
            yield self._backend
            return
        with self._translate_errors("open a batch"):
            open_batch = Batch(self._backend)
        try:
            yield open_batch
        finally:
            with suppress(ServiceError), self._translate_errors("close the batch"):
                open_batch.close()

    def submit_job(
        self,
        mode: ExecutionMode,
        pubs: Sequence[Pub],
        shots: int,
        suppression: ErrorSuppression,
        tag: str,
        time_limit: int,
        dry_run: bool = False,
    ) -> str:
        """Submit a sampler job, and return its id.

        Args:
            mode: The mode from ``open_execution_mode``.
            pubs: The circuits, in native gates, with their parameters' values.
            shots: The shots of each row. Under twirling, a multiple of ``SHOTS_PER_RANDOMIZATION``.
            suppression: The changes that IBM is to make to the circuits.
            tag: The label that ``find_jobs`` searches for.
            time_limit: The QPU seconds after which the service stops the job.
            dry_run: Whether to request only the usage. This requires ``has_dry_runs``.

        Raises:
            InputError: If the client cannot prepare the job. It twirls and decouples before its first request.
            NotSubmittedError: If a request before the submission fails.
            ServiceError: If the submission fails.
        """
        _check_qpy_version()
        twirling: dict[str, int] = {"enable_gates": suppression.twirling, "enable_measure": suppression.twirling}
        if suppression.twirling:
            twirling["shots_per_randomization"] = SHOTS_PER_RANDOMIZATION
            twirling["num_randomizations"] = shots // SHOTS_PER_RANDOMIZATION
        options = {
            "environment": {"job_tags": ["qnngp", tag]},
            "max_execution_time": time_limit,
            "dynamical_decoupling": {"enable": suppression.dynamical_decoupling},
            "twirling": twirling,
        }
        sampler = SamplerV2(mode, options)
        if sampler.mode is not None and sampler.mode is not mode:
            raise InputError(
                "a Qiskit Session or Batch is open, and the job would join it and its billing. Close it first"
            )
        try:
            with self._translate_errors("submit the job"):
                job = sampler.run(pubs, shots=shots, dry_run=dry_run)
        except ServiceError as error:
            if self._adapter.has_posted:
                raise
            if self._adapter.has_failed:
                raise NotSubmittedError(str(error), error.status) from None
            raise InputError(f"IBM's client failed to prepare a job, and nothing was sent: {error}") from None
        return str(job.job_id())

    def find_jobs(self, tag: str) -> list[str]:
        """Return the ids of the jobs and dry runs that carry ``tag``, oldest first."""
        with self._translate_errors("search for the job"):
            newest_first = self._service.jobs(limit=JOBS_PER_PAGE, job_tags=[tag], include_mocks=True)
            return [job.job_id() for job in reversed(newest_first)]

    def _get_job(self, job_id: str) -> RuntimeJobV2:
        if job_id not in self._jobs:
            self._jobs[job_id] = self._service.job(job_id)
        return self._jobs[job_id]

    def fetch_state(self, job_id: str) -> JobState:
        """Fetch the state of a job."""
        with self._translate_errors(f"read the state of job {job_id}"):
            state = self._api.job_get(job_id, exclude_params=True)["state"]
            code = state.get("reason_code") or state.get("reasonCode")
            reason = " ".join(filter(None, [state.get("reason"), state.get("reason_solution")]))
            return JobState(
                status=_parse_job_status(state["status"]),
                reason=reason,
                failure_code=int(code) if code else None,
            )

    def fetch_usage(self, job_id: str) -> JobUsage | None:
        """Fetch the charge for a job, or None while the service has no final figure."""
        with self._translate_errors(f"read the usage of job {job_id}"):
            return _parse_usage(self._get_job(job_id).metrics().get("usage") or {})

    def download_result(self, job_id: str) -> RawResult:
        """Download the result of a job that is done."""
        from qiskit_ibm_runtime.decoders.result_decoder import ResultDecoder

        class TextDecoder(ResultDecoder):
            @classmethod
            def decode(cls, data: str) -> str:
                return data

        with self._translate_errors(f"read the result of job {job_id}"):
            job = self._get_job(job_id)
            text = job.result(timeout=0, decoder=TextDecoder) or ""
            if not text.rstrip().endswith("}"):
                raise ValueError("it is empty or cut short")
            return RawResult(text, job.primitive_id)

    def cancel_job(self, job_id: str) -> bool:
        """Cancel a job, or return False if its state no longer allows that. The time that it has used is charged."""
        with self._translate_errors(f"cancel job {job_id}"):
            try:
                # Not the cached object: once cancelled, it keeps that status even if the job then finishes.
                self._service.job(job_id).cancel()
            except RuntimeInvalidStateError:
                return False
            return True


def _parse_usage(usage: dict[str, Any]) -> JobUsage | None:
    """Parse the ``usage`` of a job's metrics. IBM will drop its field in seconds."""
    if usage.get("status") == "pending":
        return None
    seconds = usage.get("qpu_charge_time_seconds")
    if seconds is None and usage.get("details"):
        # A job's only metric is its QPU time, in seconds.
        seconds = sum(detail["metric"]["value"] for detail in usage["details"])
    if seconds is None and usage and not usage.get("value"):
        seconds = 0
    return None if seconds is None else JobUsage(float(seconds), usage.get("value"))


def _digest_instance(crn: str) -> str:
    return compute_digest(crn)[:INSTANCE_DIGEST_LENGTH]


def _select_instance(service: QiskitRuntimeService, qpu_name: str, previous_instance: str) -> str:
    """Return the CRN of ``previous_instance``, or else the client's choice, which prefers free instances."""
    for instance in service.instances():
        if _digest_instance(instance["crn"]) == previous_instance:
            return str(instance["crn"])
    if not service.backends(qpu_name):
        raise _create_missing_backend_error(qpu_name)
    return str(service.active_instance())


def _create_missing_backend_error(qpu_name: str) -> Stopped:
    return Stopped(
        f"the IBM instance does not offer {qpu_name}: the name is wrong, or the QPU is retired or in another plan. "
        "Results that were already collected are saved"
    )


def _check_qpy_version() -> None:
    if qpy.QPY_VERSION not in TESTED_QPY_VERSIONS:
        raise InputError(
            f"qiskit {metadata.version('qiskit')} would send circuits in QPY version {qpy.QPY_VERSION}, and only "
            f"{TESTED_QPY_VERSIONS} are tested. Nothing was sent. Run: pip install 'qiskit>=2.3,<2.7'"
        )


def _check_client_version() -> None:
    installed = metadata.version("qiskit-ibm-runtime")
    if Version(installed) < MIN_CLIENT_VERSION:
        raise ServiceAccessError(
            f"IBM's service needs qiskit-ibm-runtime {MIN_CLIENT_VERSION} or later, and this is {installed}, which "
            "pennylane-qiskit pins. Use an environment without it, or run: pip uninstall pennylane-qiskit && "
            "pip install --upgrade qiskit qiskit-aer 'qiskit-ibm-runtime<0.53'"
        )


def _redact_instances(record: logging.LogRecord) -> bool:
    """Redact every CRN in ``record``, and return True so that the logging filter drops nothing."""
    record.msg = CRN_PATTERN.sub("<instance>", record.getMessage())
    record.args = None
    return True


def _open_service(account: str | None, crn: str | None = None) -> QiskitRuntimeService:
    """Log in with the saved account of this name, or with the default credentials."""
    try:
        return QiskitRuntimeService(name=account, instance=crn)
    except AccountNotFoundError:
        name_clause = f" named {account!r}" if account else ""
        raise ServiceAccessError(
            f"no IBM account{name_clause} was found. Save one with "
            "QiskitRuntimeService.save_account(token=..., instance=...), or set QISKIT_IBM_TOKEN and "
            "QISKIT_IBM_INSTANCE"
        ) from None


def _parse_http_status(error: Exception) -> int | None:
    """Return the HTTP status of one of the client's errors, which only its message contains."""
    match = re.search(r"\b([45]\d\d) (?:Client|Server) Error", str(error))
    return int(match[1]) if match else None


def _parse_job_status(status: str) -> JobStatus:
    """Return the ``JobStatus`` for one of the service's status names."""
    name = status.lower()
    if name.startswith("cancelled"):
        return JobStatus.CANCELLED
    return JobStatus(name) if name in JobStatus else JOB_STATUS_BY_NAME.get(name, JobStatus.PENDING)
