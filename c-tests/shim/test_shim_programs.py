"""program.cpp on the simulated driver, without the shim and with it."""

import pytest
from shimtest import LINKED, PLAIN, RELINKED, STATIC, attempt, output_of, preloaded

WAYS_IN = {
    "linked": lambda scenario, **settings: attempt(LINKED, scenario, **settings),
    "preloaded": lambda scenario, **settings: preloaded(PLAIN, scenario, **settings),
    "relinked": lambda scenario, **settings: attempt(RELINKED, scenario, **settings),
}

# The scenario, when the driver registers its teardown, and the violation that the unprotected program commits.
HAZARDS = [
    *(
        (scenario, teardown, "teardown")
        for scenario in (
            "pool_in_a_static",
            "driver_memory_in_a_static",
            "handle_in_a_workers_thread_local",
            "destroy_in_progress",
        )
        for teardown in ("init", "late")
    ),
    ("destroy_in_progress", "load", "teardown"),
    ("destroy_in_progress", "fini", "teardown"),
    ("exit_on_a_thread_that_never_called", "init", "teardown"),
    ("live_thread_during_exit", "init", "teardown"),
    ("forked_worker", "init", "fork"),
    ("forked_worker_drops_what_it_inherited", "init", "fork"),
    ("forked_worker_tries_real_work", "init", "fork"),
]


@pytest.mark.parametrize(("scenario", "teardown", "violation"), HAZARDS)
def test_fails_without_the_shim(scenario, teardown, violation):
    assert f"cusim: violation: {violation}:" in attempt(PLAIN, scenario, CUSIM_TEARDOWN=teardown).stderr


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(("scenario", "teardown"), [hazard[:2] for hazard in HAZARDS])
def test_survives_with_it(scenario, teardown, way):
    assert output_of(WAYS_IN[way](scenario, CUSIM_TEARDOWN=teardown)) == ""


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize(
    "scenario",
    ["ordinary_life", "child_of_a_parent_that_only_loaded_cuda", "child_of_a_parent_that_failed_to_start_cuda"],
)
def test_releases_are_real_while_cuda_is(scenario, way):
    assert output_of(WAYS_IN[way](scenario)) == ""


@pytest.mark.parametrize(("scenario", "violation"), [("pool_in_a_static", "teardown"), ("forked_worker", "fork")])
def test_preloading_misses_a_static_runtime(scenario, violation):
    assert f"cusim: violation: {violation}:" in preloaded(STATIC, scenario).stderr


def test_exit_waits_only_so_long():
    assert output_of(preloaded(PLAIN, "call_that_never_returns", CUKEEP_WAIT_LIMIT_MS="50", timeout=30)) == ""


def test_the_benchmark_goes_through_the_shim():
    assert output_of(attempt(PLAIN.with_name("shim_bench"))).count("added by the shim") == 2
