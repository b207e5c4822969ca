"""A fake IBM server on the loopback address, for use with the real client.

It validates each job against IBM's schema and limits and the backend's target, bills it by ``BillingRates``, and
samples it.
"""

import json
import re
import threading
import time
from collections import defaultdict, deque
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import jwt
import numpy as np
import pytest
from pydantic import ValidationError
from qiskit_ibm_runtime import QiskitRuntimeService, fake_provider
from qiskit_ibm_runtime.accounts import account

import qnngp_pl as qg
from qnngp_pl.backends.ibm import client
from qnngp_pl.backends.remote import timeouts
from tests.support.ibm.billing import UNITS_PER_SECOND, BillingRates
from tests.support.ibm.programs import Program, sample_random_bits, sample_with_aer, sample_with_light_cones

TOKEN = "dummy-token-0123456789-0123456789-0123456789"
CRN = "crn:v1:bluemix:public:quantum-computing:us-east:a/0000:1111::"
PAID_CRN = "crn:v1:bluemix:public:quantum-computing:us-east:a/0000:2222::"
PLANS = {CRN: ("open", "free"), PAID_CRN: ("pay-as-you-go", "paygo")}
"""The plan and pricing type of each instance."""
FREE_FAILURE_CODES = (1217, 9999)
"""A closed batch and a system fault. Any other failure is the user's error, and is charged."""
QPUS = ("fez", "kingston", "miami", "guadalupe")
RATE_WINDOW = 0.3
AER_ROWS = 400
"""A larger job is sampled by light cones."""


@cache
def load_backend_snapshot(name):
    kind = name.partition("_")[2]
    return getattr(fake_provider, f"Fake{kind.title()}{'V2' * (kind == 'guadalupe')}")()


class ErrorResponse(Exception):
    """An HTTP error response. A ``status`` of None closes the connection without a response."""

    def __init__(self, status, code=0, message="injected fault"):
        self.status, self.body = status, {"errors": [{"code": code, "message": message}]}


@dataclass
class FakeJob:
    id: str
    request: dict
    program: Program
    state: dict
    usage: float = 0
    listed_after: int = 0
    instance: str = CRN

    @property
    def executions(self):
        return self.program.rows * self.program.shots

    @property
    def is_dry_run(self):
        return self.request["backend"].startswith("mock_")

    def describe(self):
        request_fields = {key: self.request[key] for key in ("backend", "tags")}
        return request_fields | {"id": self.id, "state": self.state, "program": {"id": self.request["program_id"]}}


class FakeService:
    """The service's state, which tests read and set.

    Attributes:
        faults: by stage, a queue of faults that are each used once; None lets one request pass
        quota: the instance's limit in seconds, or with ``is_allocation`` an allocation that may be exceeded
        reports_seconds: whether the fields in seconds are still given, beside those in resource units
        overrun_seconds: the seconds that a job runs past its time limit before it is cancelled
        is_queue_paused: whether jobs stay queued
        dead_components: the qubits, as [5], and couplers, as [3, 4], whose calibrated error rate is 1
        memory_rows: a job with more rows is accepted, and then fails for memory
        is_noisy: whether small jobs are also sampled by light cones with the chip's noise, instead of by Aer
        instances: the QPUs of each of the account's instances, by CRN. A QPU that is in none is retired
        non_operational: the qubits and couplers, as in ``dead_components``, with that flag. A job on one fails
        failure_code: the reason code with which every job fails, if any
        max_chunk_rows: the most rows in one chunk. A job fails if its items' proportions do not fit into one
        max_qpy_version: a job in a newer QPY version fails
        result_schema: the schema version that results declare
        unlisted_count: jobs that a listing counts but never returns
        rejected: the error message of each request that failed validation
    """

    def __init__(self):
        self.jobs = []
        self.sessions = []
        self.posts = []
        self.rejected = []
        self.stored_jobs = {}
        self.faults = defaultdict(deque)
        self.limits = {"executions": 10_000_000, "payload": 50_000_000, "cz": 5e6, "rz": 3e7, "sx": 2e7}
        self.api_version = "2026-04-15"
        self.rates = BillingRates()
        self.quota = 600
        self.is_allocation = False
        self.reports_seconds = True
        self.has_dry_runs = False
        self.overrun_seconds = 0
        self.is_queue_paused = False
        self.dead_components = []
        self.memory_rows = 10**9
        self.is_noisy = False
        self.instances = {CRN: QPUS}
        self.non_operational = []
        self.failure_code = None
        self.max_chunk_rows = 1000
        self.max_qpy_version = 18
        self.result_schema = "v2.0"
        self.unlisted_count = 0

    def add_stored_job(self, job):
        """Store a completed ``job`` that an earlier release submitted, with its result in the format of that time."""
        self.stored_jobs[job["id"]] = job

    def _get_stored_job(self, job, part):
        if part == "results":
            return job["result"]
        if part == "metrics":
            return self._get_metrics(job["usage"])
        program = {"id": job.get("program", "sampler")}
        return {"id": job["id"], "state": {"status": "Completed"}, "tags": job["tags"], "program": program}

    def _inject_fault(self, stage):
        fault = self.faults[stage].popleft() if self.faults[stage] else None
        if isinstance(fault, ErrorResponse):
            raise fault
        if fault == "stall":
            time.sleep(1.5 * timeouts.READ_TIMEOUT)
            raise ErrorResponse(None)
        return fault

    def _check_request(self, is_valid, code, message, status=400):
        if not is_valid:
            self.rejected.append(message)
            raise ErrorResponse(status, code, message)

    def _parse_program(self, request, payload_bytes):
        now = time.time()
        self._check_request(
            sum(now - post_time < RATE_WINDOW for post_time in self.posts) < 5, 1, "over five jobs a minute", 429
        )
        self.posts.append(now)
        self._check_request(payload_bytes <= self.limits["payload"], 1520, "payload too large", 413)
        self._check_request(request["program_id"] == "executor", 1211, "the program has been retired", 404)
        self._check_request(len(request["tags"]) <= 5 and max(map(len, request["tags"])) <= 86, 1520, "bad tags")
        self._check_request(0 < request["cost"] <= 10_800 and not request.get("private"), 1520, "bad time limit")
        try:
            program = Program(request["params"])
        except ValidationError as error:
            self._check_request(False, 3211, str(error))
        self._check_request(program.rows * program.shots <= self.limits["executions"], 1520, "too many executions")
        for names in (("cz", "cx"), ("rz",), ("sx",)):
            counts = [
                len(item.values) * item.circuit.count_ops().get(name, 0) for item in program.items for name in names
            ]
            self._check_request(sum(counts) <= self.limits[names[0]], 1520, "too many gates")
        target = load_backend_snapshot(request["backend"]).target
        for item in program.items:
            gates = [gate for gate in item.circuit.data if gate.name != "barrier"]
            instructions = {
                (gate.name, tuple(item.circuit.find_bit(qubit).index for qubit in gate.qubits)) for gate in gates
            }
            self._check_request(
                all(target.instruction_supported(*instruction) for instruction in instructions),
                1517,
                "not an ISA circuit",
            )
            self._check_request(np.isfinite(item.values).all(), 1520, "angles are not finite")
        return program

    def _submit_job(self, body, instance):
        self._inject_fault("refuse")
        request = json.loads(body)
        program = self._parse_program(request, len(body))
        job_id = f"job{len(self.jobs) + len(self.stored_jobs) * 100}"
        job = FakeJob(job_id, request | {"params": None}, program, {"status": "Queued"})
        job.listed_after = self._inject_fault("listing") or 0
        job.instance = instance
        self.jobs.append(job)
        self._inject_fault("stored")
        return job.describe()

    def _uses_non_operational_part(self, program):
        return bool(self.non_operational) and any(
            sorted(item.circuit.find_bit(qubit).index for qubit in gate.qubits) in self.non_operational
            for item in program.items
            for gate in item.circuit.data
        )

    def _find_failure(self, program):
        """Return the reason code and the reason why a job fails, or None."""
        if code := self._inject_fault("outcome") or self.failure_code:
            return code, "injected failure"
        if program.qpy_version > self.max_qpy_version:
            return 3211, "The QPY version is not supported."
        if self._uses_non_operational_part(program):
            return 1517, "An instruction is not supported by the target."
        if program.rows > self.memory_rows:
            return 1336, "Out of memory."
        if not program.get_chunk_sizes(self.max_chunk_rows).all():
            return 1520, "The smallest chunk exceeds the system's limits."
        return None

    def _run_job(self, job):
        if failure := self._find_failure(job.program):
            code, reason = failure
            job.state = {"status": "Failed", "reason": reason, "reason_code": code, "reason_solution": "See the guide."}
            job.usage = 0 if code in FREE_FAILURE_CODES else self.rates.per_failure
            return
        required_seconds = self.rates.compute_job_seconds(
            job.program.rows, job.executions, job.program.count_chunks(self.max_chunk_rows)
        )
        allowed_seconds = job.request["cost"] + self.overrun_seconds
        if required_seconds > allowed_seconds:
            job.state = {"status": "Cancelled", "reason": "RAN TOO LONG", "reason_code": 1305}
            job.usage = allowed_seconds
        else:
            job.state = {"status": "Completed"}
            job.usage = required_seconds

    def _poll_job(self, job):
        self._inject_fault("poll")
        if job.state["status"] == "Queued" and not self.is_queue_paused:
            job.state = {"status": "Running"}
        elif job.state["status"] == "Running" and not self.is_queue_paused:
            self._run_job(job)
        return job.describe()

    def _cancel_job(self, job):
        if self._inject_fault("cancel") == "finishes":
            self._run_job(job)
        if job.state["status"] not in ("Queued", "Running"):
            raise ErrorResponse(409, message="the job is in a final state")
        job.usage = self.rates.per_failure if job.state["status"] == "Running" else 0
        job.state = {"status": "Cancelled"}
        return ""

    def _get_result(self, job):
        fault = self._inject_fault("result")
        if fault == "empty":
            return ""
        simulate = sample_with_aer
        if self.is_noisy or job.program.rows > AER_ROWS:
            simulate = partial(
                sample_with_light_cones, chip=qg.chip(load_backend_snapshot(job.request["backend"]).name)
            )
        if fault == "coins":
            simulate = sample_random_bits
        chunk_count = job.program.count_chunks(self.max_chunk_rows)
        seconds = self.rates.get_chunk_seconds(job.program.rows, job.executions, chunk_count)
        timing = job.program.build_chunk_timing(self.max_chunk_rows, seconds)
        text = job.program.build_result_json(simulate, timing, shots=1 if fault == "shape" else None)
        text = text.replace('"schema_version":"v2.0"', f'"schema_version":"{self.result_schema}"')
        return text[:200] if fault == "cut" else text

    def _get_metrics(self, seconds):
        fault = self._inject_fault("usage")
        seconds = 0 if fault else seconds
        units = {"value": seconds * UNITS_PER_SECOND, "unit": "resource_units"}
        usage = units | {"status": "pending" if fault == "late" else "complete"}
        usage["details"] = [units | {"metric": {"id": "qpu", "value": seconds}}] if seconds else []
        return {"usage": usage | ({"qpu_charge_time_seconds": seconds} if self.reports_seconds else {})}

    def _get_instance_usage(self):
        self._inject_fault("quota")
        seconds = {
            "usage_allocation" if self.is_allocation else "usage_limit": self.quota,
            "usage_consumed": self.used_seconds,
        }
        usage = {f"{name}_ru": value * UNITS_PER_SECOND for name, value in seconds.items()}
        usage |= {f"{name}_seconds": value for name, value in seconds.items() if self.reports_seconds}
        return usage | {"usage_limit_reached": not self.is_allocation and self.used_seconds >= self.quota}

    def _list_jobs(self, query, instance):
        tagged = [
            job
            for job in reversed(self.jobs)
            if set(query["tags"]) <= set(job.request["tags"])
            and job.instance == instance
            and ("include_mocks" in query or not job.is_dry_run)
        ]
        for job in tagged:
            job.listed_after -= 1
        listed = [job.describe() for job in tagged if job.listed_after < 0]
        return {"jobs": listed[int(query.get("offset", [0])[0]) :], "count": len(listed) + self.unlisted_count}

    def _list_backends(self, query, instance):
        self._inject_fault("backends")
        common_fields = {"status": {"name": "online"}, "qubits": 1, "queue_length": 0}
        names = self.instances[instance]
        devices = [common_fields | {"name": f"ibm_{name}"} for name in names]
        mocks = [common_fields | {"name": f"mock_{name}", "class": "mock"} for name in names if self.has_dry_runs]
        return {"devices": devices + (mocks if "include_mocks" in query else [])}

    def _get_backend(self, name, part):
        if not any(name.partition("_")[2] in names for names in self.instances.values()):
            raise ErrorResponse(404, message="the backend is not found")
        if part == "status":
            return {"state": True, "status": "active", "length_queue": 0, "backend_version": "1"}
        fake = load_backend_snapshot(name)
        file = fake.conf_filename if part == "configuration" else fake.props_filename
        content = json.loads(Path(fake.dirname, file).read_text())
        if part == "properties":
            self._mark_faulty_components(content)
        return content | {"backend_name": name}

    def _mark_faulty_components(self, content):
        """Write ``dead_components`` and ``non_operational`` into the backend properties ``content``."""
        for gate in content["gates"]:
            if sorted(gate["qubits"]) in self.dead_components and gate["gate"] in ("sx", "cz", "cx"):
                gate["parameters"][0]["value"] = 1
        for qubits in self.non_operational:
            flag = {"date": content["last_update_date"], "name": "operational", "unit": "", "value": 0}
            if len(qubits) == 1:
                content["qubits"][qubits[0]].append(flag)
            for gate in content["gates"]:
                if len(qubits) == 2 and sorted(gate["qubits"]) == qubits:
                    gate["parameters"].append(flag)

    def _authenticate(self, path):
        if path == "/identity/token":
            claims = {"iat": int(time.time()), "exp": int(time.time()) + 3600}
            return {"access_token": jwt.encode(claims, jwt.Key.load("k" * 32, "HS256"), "HS256")}
        for plan, pricing_type in PLANS.values():
            if path == f"/{plan}":
                return {"overview_ui": {"en": {"display_name": plan}}, "metadata": {"pricing": {"type": pricing_type}}}
        common = {"tags": [], "doc": {"extensions": {"a": 1}}}
        plans = {crn: PLANS[crn][0] for crn in self.instances}
        return {
            "items": [
                common | {"crn": crn, "name": plan, "service_plan_unique_id": plan} for crn, plan in plans.items()
            ]
        }

    def _handle_job_request(self, job_id, part):
        if job_id in self.stored_jobs:
            return self._get_stored_job(self.stored_jobs[job_id], part)
        (job,) = [job for job in self.jobs if job.id == job_id]
        if part == "cancel":
            return self._cancel_job(job)
        if part == "metrics":
            return self._get_metrics(job.usage)
        return self._get_result(job) if part == "results" else self._poll_job(job)

    def handle_request(self, method, url, body, headers):
        address = urlparse(url)
        query = parse_qs(address.query)
        version, instance = headers["IBM-API-Version"], headers["Service-CRN"]
        if not address.path.startswith("/api/v1"):
            return self._authenticate(address.path)
        if version != self.api_version:
            raise ErrorResponse(400, 1, f"IBM-API-Version {version} is not supported for {CRN}")
        path = address.path.removeprefix("/api/v1")
        if path == "/backends":
            return self._list_backends(query, instance)
        if match := re.fullmatch(r"/backends/(\w+)/(\w+)", path):
            return self._get_backend(*match.groups())
        if path == "/instances/usage":
            return self._get_instance_usage()
        if path.startswith("/sessions"):
            self.sessions.append(json.loads(body))
            return {"id": f"batch{len(self.sessions)}"}
        if path == "/jobs":
            return self._submit_job(body, instance) if method == "POST" else self._list_jobs(query, instance)
        return self._handle_job_request(*re.fullmatch(r"/jobs/(\w+)/?(\w*)", path).groups())

    @property
    def used_seconds(self):
        return float(sum(job.usage for job in self.jobs if not job.is_dry_run))

    @property
    def completed_fingerprints(self):
        return [
            job.program.fingerprint for job in self.jobs if job.state["status"] == "Completed" and not job.is_dry_run
        ]


class RequestHandler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, response = (
                200,
                self.server.service.handle_request(self.command, self.path, body, self.headers),
            )
        except ErrorResponse as error:
            status, response = error.status, error.body
        if status is not None:
            content = (response if isinstance(response, str) else json.dumps(response)).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


def redirect_client(patch, url):
    """Point all five of the client's URLs at ``url`` before it is built, and shorten polling and retry delays."""
    for name in ("get_iam_api_url", "get_global_search_api_url", "get_global_catalog_api_url"):
        patch.setattr(account, name, lambda _: url)
    patch.setenv("IAM_URL", url)
    patch.setattr(
        client, "QiskitRuntimeService", partial(QiskitRuntimeService, url_resolver=lambda *_: f"{url}/api/v1")
    )
    patch.setenv("QISKIT_IBM_TOKEN", TOKEN)
    patch.setenv("QISKIT_IBM_INSTANCE", CRN)
    patch.setenv("USAGE_DATA_OPT_OUT", "True")
    patch.setattr(timeouts, "MIN_POLL_INTERVAL", 0.01)
    patch.setattr(timeouts, "MAX_POLL_INTERVAL", 0.05)
    patch.setattr(timeouts, "RETRY_DELAYS", (0.01,) * 3)
    patch.setattr(timeouts, "SEARCH_DELAYS", (0.0,) * 2)
    patch.setattr(timeouts, "RATE_LIMIT_WINDOW", RATE_WINDOW + 0.2)


@contextmanager
def run_fake_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server, pytest.MonkeyPatch.context() as patch:
        server.service = FakeService()
        server.service.url = f"http://127.0.0.1:{server.server_port}"
        redirect_client(patch, server.service.url)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.service
        finally:
            server.shutdown()
