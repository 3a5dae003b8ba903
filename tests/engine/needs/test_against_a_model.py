"""Random estates do what a simple model says, through failures, redos, waivers and kills. `tests.soak` plays more."""

import pytest

from tests.engine.needs.estates.play import play_in_process, play_with_real_schedulers


@pytest.mark.parametrize(
    ("store", "seed", "moves"), [("sqlite", 11, 70), pytest.param("postgres", 2, 25, marks=pytest.mark.slow)]
)
def test_with_time_passed_in(project, request, store, seed, moves):
    location = request.getfixturevalue("postgres_store") if store == "postgres" else None
    happened = play_in_process(project, seed, moves, location)
    assert all(happened[event] for event in ("failure", "waiver", "kill", "instance corrected")), happened


@pytest.mark.slow
def test_with_real_schedulers_and_real_kills(project):
    happened = play_with_real_schedulers(project, 5, 8)
    assert all(happened[event] for event in ("kill", "instance corrected")), happened
