"""Memory stays flat."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import QUICK
from toys import Churn, Noisy

import pettingtimat as pt
from pettingtimat.train.curve import draw_curve
from pettingtimat.train.metrics import Metrics, read_metrics


@pytest.mark.parametrize("env", ["smacsim/3m", Churn, "offline"])
def test_a_row_of_metrics_is_all_that_a_run_keeps(tmp_path, env, request):
    request.addfinalizer(tracemalloc.stop)
    sizes, rows = [], iter(range(1, 999))

    def measure(row):
        number = next(rows)
        if number == 10:
            tracemalloc.start()
        if number in (20, 50):
            gc.collect()
            sys._clear_type_cache()  # it holds up to thousands of attributes' names
            sizes.append(tracemalloc.get_traced_memory()[0])

    kept = {"out": tmp_path / "run", "save_seconds": 1000, "callback": measure, "progress": False}
    if env == "offline":
        data = pt.collect("random", Noisy, 20, out=tmp_path / "a.h5")
        pt.Offline(pt.TIMAT(Noisy, width=8), data, batch=16, **kept).learn(20 * 50)
    else:
        settings = QUICK | kept | {"epochs": 1, "evals": 5, "eval_episodes": 1, "teams": "all"}
        pt.HAPPO(pt.TIMAT(env, width=8), env, **settings).learn(64 * 50)
    assert (sizes[1] - sizes[0]) / 30 < 1000  # bytes a row; a rollout has tens of thousands


def test_the_plots_of_earlier_checkpoints_are_freed(tmp_path):
    def count(row):
        figures.append(sum(type(each) is Figure for each in gc.get_objects()))

    figures = []
    pt.HAPPO(pt.TIMAT(Noisy, width=8), Noisy, **QUICK, out=tmp_path, save_seconds=0, callback=count).learn(64 * 4)
    assert figures == figures[:1] * 4


@pytest.mark.parametrize("seed", range(3))
def test_metrics_survive_their_csv_and_any_number_of_rows_is_drawn(tmp_path, seed):
    rng, metrics = np.random.default_rng(seed), Metrics(["step", "mean_return", "eval_win_rate"])
    rows = [
        metrics.add({"step": 10**9 + step, "mean_return": round(rng.normal(), 3)} | {"eval_win_rate": step % 2 or None})
        for step in range(rng.integers(1, 9000))
    ]
    (tmp_path / "metrics.csv").write_bytes(metrics.as_csv())
    assert list(metrics) == rows == list(read_metrics(tmp_path))
    assert draw_curve(metrics.series(), "long").startswith(b"\x89PNG")
