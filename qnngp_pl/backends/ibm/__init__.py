"""IBM hardware.

``provider`` has the account and prices, and ``backend`` passes a request through the other modules:

1. ``partitioning`` splits it into jobs, by the ``job_resources`` that its rows take of the ``job_limits``. Of
   several partitions, the cheapest under the cost model is taken.
2. The job store says which jobs were already sent or finished. From its ``failures`` follow the ``splitting`` of jobs,
   how many are submitted together, and when to stop.
3. ``health`` checks today's ``calibration``, and the budget gives each job a time limit under the cap and the quota.
4. The job manager sends each job exactly once and collects its ``results``, through ``client`` and its ``transport``.

The cost model, job store, budget and job manager are in ``backends.remote``.
"""
