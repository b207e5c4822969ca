"""The estimators on large datasets, against scikit-learn's Gaussian process. Each fit runs in a separate process."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from threadpoolctl import threadpool_limits

import qnngp_pl as qg
from benchmarks.timing import format_duration, format_ratio, get_peak_gigabytes, limit_cores

FEATURE_COUNT = 10
TEST_ROW_COUNT = 5_000
ROW_COUNTS = (500, 5_000, 50_000, 500_000)
MAX_PEER_ROW_COUNT = 5_000
"""The largest training set for scikit-learn. Ten times as many rows would need 20 GB per matrix."""


class FitMeasurement(NamedTuple):
    """The wall times, peak memory and test R² of one model."""

    fit_seconds: float
    predict_seconds: float
    gigabytes: float
    score: float


def _measure_fit(model: BaseEstimator, row_count: int) -> FitMeasurement:
    X, y = make_friedman1(row_count + TEST_ROW_COUNT, FEATURE_COUNT, noise=1.0, random_state=0)
    with threadpool_limits(1):
        start_time = time.perf_counter()
        model.fit(X[:row_count], y[:row_count])
        fit_end_time = time.perf_counter()
        mean, _ = model.predict(X[row_count:], return_std=True)
        predict_end_time = time.perf_counter()
    score = 1 - ((mean - y[row_count:]) ** 2).mean() / y[row_count:].var()
    return FitMeasurement(fit_end_time - start_time, predict_end_time - fit_end_time, get_peak_gigabytes(), score)


def _measure_in_subprocess(model: BaseEstimator, row_count: int) -> FitMeasurement:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure_fit, model, row_count).result()


def _build_row(row_count: int) -> dict[str, str]:
    qnn = _measure_in_subprocess(qg.QNNRegressor(), row_count)
    row = {
        "Rows": f"{row_count:,}",
        "Our fit": f"{format_duration(qnn.fit_seconds)}, {qnn.gigabytes:.2f} GB",
        "Our prediction": format_duration(qnn.predict_seconds),
        "Our R²": f"{qnn.score:.3f}",
    }
    if row_count > MAX_PEER_ROW_COUNT:
        return row
    peer = _measure_in_subprocess(
        GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(), normalize_y=True), row_count
    )
    fit_time_ratio = format_ratio(peer.fit_seconds / qnn.fit_seconds)
    predict_time_ratio = format_ratio(peer.predict_seconds / qnn.predict_seconds)
    return row | {
        "scikit-learn's fit": f"{format_duration(peer.fit_seconds)} ({fit_time_ratio}), {peer.gigabytes:.2f} GB",
        "Its prediction": f"{format_duration(peer.predict_seconds)} ({predict_time_ratio})",
        "Its R²": f"{peer.score:.3f}",
    }


def measure() -> pd.DataFrame:
    """Tabulate time, memory and R² for each of ``ROW_COUNTS``, on one core."""
    with limit_cores(1):
        return pd.DataFrame(map(_build_row, ROW_COUNTS)).fillna("")
