"""Runs on a Dask cluster match local runs."""

import os

import pytest

import qnngp_pl as qg
from qnngp_pl.runs.storage.directory import RunDirectory
from tests.support.runs import TINY_CONFIG, assert_runs_equal

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]


def test_cluster_run_matches_local_run_after_worker_failure(tmp_path):
    distributed = pytest.importorskip("distributed")
    config, killed_pids = TINY_CONFIG | {"ensemble": {"networks": 10}, "sweep": {"seed": [0, 1]}}, []
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:

        def kill_worker_once(name, completed_count, total_count):
            if completed_count > total_count // 3 and not killed_pids:
                killed_pids.append(cluster.workers[0].pid)
                os.kill(killed_pids[0], 9)

        cluster_sweep = qg.run(
            config, tmp_path / "cluster", {"scheduler": cluster.scheduler_address}, progress=kill_worker_once
        )
    assert killed_pids
    for local_run, cluster_run in zip(qg.run(config, tmp_path / "alone").runs, cluster_sweep.runs, strict=True):
        assert_runs_equal(local_run, cluster_run)


def test_cluster_run_schedules_shards_on_added_workers(tmp_path, no_report):
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    config = TINY_CONFIG | {"ensemble": {"networks": 32}}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **options
    ) as cluster:
        active_shard_counts = []

        def scale_cluster(name, completed_count, total_count):
            if completed_count and len(cluster.workers) == 1:
                cluster.scale(5)
                cluster.wait_for_workers(5)
            unfinished = [
                shard for shard in directory.iter_shard_arrays(directory.load_experiment()) if shard["stage"] <= 2
            ]
            active_shard_counts.append(len(unfinished))

        directory = RunDirectory(tmp_path)
        qg.run(config, tmp_path, {"scheduler": cluster.scheduler_address}, progress=scale_cluster)
    assert max(active_shard_counts) >= 2 * 5 > active_shard_counts[1]
