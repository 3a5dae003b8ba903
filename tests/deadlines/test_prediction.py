import math
import random
from itertools import pairwise

import pytest

from chainflow.deadlines.history import ChainHistory, PastInstance
from chainflow.deadlines.prediction import RunPredictor
from chainflow.deadlines.projection import ParallelLimits
from chainflow.deadlines.step_statistics import StepSample
from chainflow.protocols.attempts import ProgressUpdate
from chainflow.protocols.states import StepStatus
from tests.deadlines.histories import DAY, history_of
from tests.engine.bench import NOON, Bench, chain_of

DONE = StepStatus.succeeded()
DIAMOND = """
    TRUE -> START a
    a SUCCEEDED -> START b, c
    ALL(b, c) SUCCEEDED -> START d
    d SUCCEEDED -> END
    ANY(a, b, c, d) FAILED -> START alert
    OTHERWISE -> END 1
"""
LINE = "TRUE -> START a\na SUCCEEDED -> START b\nb SUCCEEDED -> END"
USUAL = history_of(*[{"a": 10, "b": 100, "c": 40, "d": 5}] * 4)
USUAL_LINE = history_of(*[{"a": 10, "b": 100}] * 4)


def predictor(bench, history, **limits):
    run = bench.run
    return RunPredictor(run.chain, run.record, run.steps, history, ParallelLimits(**limits), bench.now)


def finish(bench, history, step=None, **limits):
    return pytest.approx(
        (predictor(bench, history, **limits).predict(step).finish.likely - NOON).total_seconds(), rel=0.01
    )


def diamond(**keys):
    return Bench(chain_of(dict.fromkeys(["a", "b", "c", "d", "alert"], "") | keys, DIAMOND))


def test_the_finish_follows_the_critical_path_and_leaves_out_what_only_a_failure_starts():
    prediction = predictor(diamond(), USUAL).predict()
    assert (prediction.critical_path, prediction.caveat, prediction.runs) == (["a", "b", "d"], None, 4)
    assert prediction.finish.earliest < prediction.finish.likely < prediction.finish.latest
    assert (finish(diamond(), USUAL), finish(diamond(), USUAL, "c")) == (115, 50)


def test_steps_queue_for_places_and_for_pools():
    assert finish(diamond(), USUAL, max_parallel=1) == 155
    assert predictor(diamond(), USUAL, max_parallel=1).predict().critical_path == ["a", "b", "c", "d"]
    assert finish(diamond(), USUAL, pools={"db": 1}) == 115
    pooled = diamond()
    for name in "bc":
        pooled.run.chain.steps[name] = pooled.run.chain.steps[name].model_copy(update={"pool": "db"})
    assert finish(pooled, USUAL, pools={"db": 1}) == 155


def test_what_has_happened_replaces_what_was_expected():
    bench = diamond()
    bench.pass_time(30)
    bench.end("a", DONE)
    bench.pass_time(20)
    assert finish(bench, USUAL) == 135
    bench.end("b", DONE)
    assert predictor(bench, USUAL).predict().critical_path == ["c", "d"]


def test_an_overdue_step_is_never_expected_to_have_ended_already():
    bench = diamond()
    bench.pass_time(50)
    assert finish(bench, USUAL) == 50 + 20 + 105


def test_delays_count_and_skipped_steps_do_not():
    assert finish(diamond(b="skip: true"), USUAL) == 55
    bench = Bench(chain_of("a b", LINE.replace("START b", "AFTER 00:01:00 START b")))
    assert finish(bench, history_of({"a": 10, "b": 100})) == 170
    bench.end("a", DONE)
    bench.pass_time(15)
    assert finish(bench, history_of({"a": 10, "b": 100})) == 160


def test_a_watchdog_that_the_end_usually_cuts_off_does_not_count():
    rules = "TRUE -> START a, dog\na SUCCEEDED -> END\ndog SUCCEEDED -> END 1"
    history = ChainHistory(
        [PastInstance(NOON, {"a": StepSample(50), "dog": StepSample(1, None, StepStatus.stopped())})]
    )
    assert finish(Bench(chain_of("a dog", rules)), history) == 50


def test_the_usual_exit_status_chooses_the_branch():
    rules = (
        "TRUE -> START a\na EXIT_STATUS = 'FULL' -> START b\na EXIT_STATUS != 'FULL' OR b SUCCEEDED -> END"
    )
    history = ChainHistory(
        [PastInstance(NOON, {"a": StepSample(5, None, StepStatus.succeeded("FULL")), "b": StepSample(60)})]
    )
    assert finish(Bench(chain_of("a b", rules)), history) == 65


def report(bench, step, read, total, seconds):
    bench.run.update(step, ProgressUpdate({"read": 0}, (0, total)), bench.now)
    bench.pass_time(seconds)
    bench.run.update(step, ProgressUpdate({"read": read}, (read, total)), bench.now)


def test_the_live_rate_outweighs_history_as_a_step_goes_on():
    bench = Bench(chain_of("a b", LINE))
    report(bench, "a", 600, 1000, 180)
    likely = predictor(bench, history_of(*[{"a": (100, 1000), "b": 10}] * 3)).predict().finish.likely
    assert (likely - NOON).total_seconds() == pytest.approx(310, rel=0.03)


def in_two_parts():
    bench = Bench(chain_of({"a": "partition: {values: [x, y]}"}, "TRUE -> START a\na SUCCEEDED -> END"))
    bench.run.split("a", [("x", "x"), ("y", "y")], bench.now)
    bench.begin_ready()
    return bench


@pytest.mark.parametrize(("began", "expected"), [(0, 10_000), (95, 198)])
def test_a_straggler_sets_the_pace_unless_it_has_only_just_got_its_turn(began, expected):
    bench = in_two_parts()
    bench.pass_time(began)
    report(bench, "a[y]", 10, 1000, 100 - began)
    bench.end("a[x]", DONE)
    assert finish(bench, history_of()) == expected


def test_the_time_that_parts_take_to_start_up_is_not_taken_for_their_pace():
    bench = in_two_parts()
    bench.pass_time(60)
    for done in (0, 25):
        bench.pass_time(done)
        for part in ("a[x]", "a[y]"):
            bench.run.update(part, ProgressUpdate(None, (done, 100)), bench.now)
    assert finish(bench, history_of()) == 160


def test_more_volume_in_one_step_lengthens_the_steps_after_it():
    history = history_of(*({"a": (n / 100, n), "b": n**2 / 1e5} for n in (1000, 2000, 3000, 4000)))
    bench = Bench(chain_of("a b", LINE))
    report(bench, "a", 2000, 8000, 20)
    assert finish(bench, history) == 80 + 640


def test_with_no_history_it_says_so_until_a_rate_gives_a_bound():
    bench = Bench(chain_of("a b", LINE))
    prediction = predictor(bench, history_of()).predict()
    assert (prediction.finish, prediction.caveat) == (None, "c has no successful run to go by")
    report(bench, "a", 100, 1000, 10)
    assert finish(bench, history_of()) == 100
    assert (
        predictor(bench, history_of()).predict().caveat
        == "at the earliest, since it is unknown how long b will take"
    )


def test_a_step_with_no_history_clouds_only_what_comes_after_it():
    found = predictor(Bench(chain_of("a b", LINE)), history_of({"a": 10}))
    assert (found.predict("a").caveat, bool(found.predict("b").caveat)) == (None, True)


def test_a_chunk_step_that_resumes_is_not_expected_to_start_over():
    bench, history = Bench(chain_of("a b", LINE)), history_of({"a": (1000, 1000), "b": 10})
    bench.run.chain.steps["a"] = bench.run.chain.steps["a"].model_copy(update={"run": None, "chunk": "any"})
    bench.run.record.restart_of, bench.run.steps["a"].context = 7, {"checkpoint": 900}
    assert finish(bench, history) == 10
    bench.run.update("a", ProgressUpdate({"read": 900}, (900, 1000)), bench.now)
    assert finish(bench, history) == 110


def spans(bench, history):
    return [(moment - bench.now).total_seconds() for moment in predictor(bench, history).predict().finish]


def with_luck(names, own, shared):
    chance = random.Random(1)
    luck = (chance.lognormvariate(0, shared) for _ in range(60))
    return history_of(*({s: 100 * n * chance.lognormvariate(0, own) for s in names} for n in luck), every=DAY)


@pytest.mark.parametrize(("own", "shared", "margin"), [(0.2, 0, 0.11), (0, 0.2, 0.33)])
def test_luck_cancels_out_along_a_line_only_if_it_has_done_so_before(own, shared, margin):
    names = [f"s{number}" for number in range(9)]
    rules = [f"{a} SUCCEEDED -> START {b}" for a, b in pairwise(names)]
    bench = Bench(chain_of(" ".join(names), "\n".join(["TRUE -> START s0", *rules, "s8 SUCCEEDED -> END"])))
    low, _, high = spans(bench, with_luck(names, own, shared))
    assert math.log(high / low) / 2 == pytest.approx(margin, rel=0.4)


def test_the_slowest_of_many_parallel_steps_is_slower_than_each():
    names = [f"s{number}" for number in range(8)]
    everyone = ", ".join(names)
    bench = Bench(chain_of(" ".join(names), f"TRUE -> START {everyone}\nALL({everyone}) SUCCEEDED -> END"))
    assert spans(bench, with_luck(names, 0.2, 0))[1] == pytest.approx(132, rel=0.1)


@pytest.mark.parametrize("elapsed", [90, 100, 110, 130])
def test_the_range_stays_open_around_a_steps_usual_end(elapsed):
    bench = Bench(chain_of("a", "TRUE -> START a\na SUCCEEDED -> END"))
    bench.pass_time(elapsed)
    low, likely, high = spans(bench, with_luck("a", 0.05, 0))
    assert 0 < low < likely < high - 5


def test_a_step_at_its_last_item_may_still_take_a_while():
    bench = Bench(chain_of("a", "TRUE -> START a\na SUCCEEDED -> END"))
    report(bench, "a", 1000, 1000, 100)
    assert spans(bench, history_of())[2] > 4


def test_parts_that_have_not_begun_are_taken_to_have_the_volume_of_the_others():
    history, bench = history_of(*({"a": (n / 100, n)} for n in (1000, 2000, 3000))), in_two_parts()
    bench.run.update("a[x]", ProgressUpdate({"volume": 4000}), bench.now)
    assert finish(bench, history) == 80


@pytest.mark.parametrize(("kind", "slow"), [({}, ["a"]), ({"run": None, "wait": "any"}, [])])
def test_a_wait_is_never_slow(kind, slow):
    bench = Bench(chain_of("a b", LINE))
    bench.pass_time(1000)
    bench.run.chain.steps["a"] = bench.run.chain.steps["a"].model_copy(update=kind)
    assert [found.step for found in predictor(bench, USUAL_LINE).slow_steps()] == slow


def test_a_run_that_is_bound_to_fail_has_no_finish():
    bench = diamond()
    bench.end("a", StepStatus.failed())
    assert predictor(bench, USUAL).predict().finish is None


@pytest.mark.parametrize(("volume", "slow"), [(1000, ["a"]), (4000, [])])
def test_a_step_is_slow_only_for_its_volume(volume, slow):
    history = history_of(*({"a": (n / 100, n)} for n in (1000, 2000, 3000)))
    bench = Bench(chain_of("a b", LINE))
    report(bench, "a", volume * 9 // 10, volume, 38)
    assert [found.step for found in predictor(bench, history).slow_steps()] == slow
