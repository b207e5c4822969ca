"""The billing model of the fake IBM server.

The package does not know these rates, and its cost model cannot represent all of them.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class BillingRates:
    """Seconds per sub-job of ``sub_job_rows``, per chunk, row and shot, and per job that fails by the user's error."""

    per_sub_job: float = 2.0
    per_row: float = 0.0
    per_shot: float = 0.00035
    sub_job_rows: int = 10**9
    factor: float = 1.0
    per_chunk: float = 0.0
    per_failure: float = 2.0

    def get_chunk_seconds(self, row_count, execution_count, chunk_count):
        return self.factor * (self.per_chunk * chunk_count + self.per_row * row_count + self.per_shot * execution_count)

    def compute_job_seconds(self, row_count, execution_count, chunk_count=1):
        overhead = self.factor * self.per_sub_job * math.ceil(row_count / self.sub_job_rows)
        return math.ceil(overhead + self.get_chunk_seconds(row_count, execution_count, chunk_count))


SCENARIOS = {
    "nominal": {},
    "0.57 ms a shot": {"rates": BillingRates(per_shot=0.00057)},
    "2 ms a row": {"rates": BillingRates(per_row=0.002)},
    "5 ms a row": {"rates": BillingRates(per_row=0.005)},
    "2 s per 300 rows": {"rates": BillingRates(sub_job_rows=300)},
    "resource units only": {"reports_seconds": False},
    "resource units only, 300 s left": {"reports_seconds": False, "quota": 300},
    "200 s of quota left": {"quota": 200},
}
"""Settings of the service, by name."""

UNITS_PER_SECOND = 0.0231
