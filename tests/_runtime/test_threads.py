import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import scanpy as sc

import scimpeller as si
from scimpeller._runtime.workers import n_threads, run, use_threads


def test_threads_do_not_change_the_result(tissue, imputed):
    for n_jobs in (1, 3):
        found = si.tl.impute(tissue, n_jobs=n_jobs, copy=True)
        np.testing.assert_array_equal(found.layers["imputed"], imputed.layers["imputed"])


@pytest.mark.parametrize(
    ("settings", "n_jobs", "expected"),
    [
        ({"n_jobs": 3}, None, 3),
        ({"n_jobs": 3}, 2, 2),
        ({"n_jobs": 3}, -1, 8),
        ({"n_jobs": 1}, None, 8),
        ({"n_jobs": 4, "model_fields_set": set()}, None, 8),
        ({"n_jobs": 1, "model_fields_set": {"n_jobs"}}, None, 1),
    ],
)
def test_scanpys_thread_setting_is_respected(monkeypatch, settings, n_jobs, expected):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 8)
    monkeypatch.setattr(sc, "settings", SimpleNamespace(**settings))
    with use_threads(n_jobs):
        assert n_threads() == expected


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
def test_nested_tasks_keep_their_order_and_to_the_threads_given(n_jobs):
    used, before = set(), threading.active_count()

    def leaf(number):
        used.add(threading.get_ident())
        time.sleep(0.001)
        return number

    def branch(first):
        return run(leaf, range(first, first + 20))

    with use_threads(n_jobs):
        found = run(branch, range(0, 220, 20))
    np.testing.assert_array_equal(np.ravel(found), np.arange(220))
    assert len(used) == n_jobs
    assert threading.active_count() <= before


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_arrives_and_ends_the_other_work(error):
    done, before = [], threading.active_count()

    def step(number):
        time.sleep(0.01)
        if number == 5:
            raise error
        done.append(number)

    with pytest.raises(error), use_threads(3):
        run(step, range(3000))
    assert 5 <= len(done) < 30
    assert threading.active_count() <= before
