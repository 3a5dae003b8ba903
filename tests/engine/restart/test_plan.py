import random

import pytest

from chainflow.analysis.checks.can_succeed import can_succeed
from chainflow.engine.restart.initial_steps import planned_steps
from chainflow.engine.restart.plan import Disposition, PreviousRun, plan_restart
from chainflow.protocols.records import RestartOverrides
from chainflow.protocols.states import RunState, StepState, StepStatus
from tests.engine.bench import Bench, chain_of

OK, FAILED, STOPPED = StepStatus.succeeded(), StepStatus.failed(7), StepStatus.stopped()
LINE = (
    "TRUE -> START a\na SUCCEEDED -> START b\nb SUCCEEDED -> START c\nc SUCCEEDED -> END\nOTHERWISE -> END 1"
)
PAYMENT = """
    TRUE -> START wire
    wire FAILED -> START cheque
    ANY(wire, cheque) SUCCEEDED -> START book
    book SUCCEEDED -> END
    OTHERWISE -> END 1
"""


def played(chain, **results):
    bench = Bench(chain)
    for name, status in results.items():
        bench.end(name, status)
    return bench


def restarted(bench, chain=None, **steering):
    """The plan, and the new run once it has replayed what was kept."""
    chain, steering = chain or bench.run.chain, RestartOverrides(**steering)
    for step in bench.run.steps.values():
        step.run_id = 1
    earlier = PreviousRun(1, bench.run.chain, list(bench.run.steps.values()))
    plan = plan_restart(
        chain, earlier, steering, (), lambda kept: can_succeed(chain.rule_set, kept, lambda: 10)
    )
    return plan, Bench(chain, planned_steps(chain, plan, earlier, steering, ()))


def fates(plan):
    return {name: entry.disposition.value for name, entry in plan.steps.items()}


@pytest.mark.parametrize("result", [FAILED, STOPPED, None])
def test_a_failed_stopped_or_interrupted_step_is_redone_from_its_saved_context(result):
    bench = played(chain_of("a b c", LINE), a=OK)
    bench.run.steps["b"].context = {"row": 40}
    if result:
        bench.end("b", result)
    plan, after = restarted(bench)
    assert fates(plan) == {"a": "kept", "b": "redone"}
    assert after.states == {"a": "SUCCEEDED", "b": "RUNNING", "c": "NOT_STARTED"}
    assert (after.run.steps["b"].context, after.run.steps["b"].epoch) == (
        {"row": 40},
        bench.run.steps["b"].epoch,
    )


def test_a_failure_that_the_run_handled_is_kept():
    bench = played(chain_of("wire cheque book", PAYMENT), wire=FAILED, cheque=OK, book=FAILED)
    plan, after = restarted(bench)
    assert plan.steps["wire"] == (
        Disposition.KEPT,
        "it failed with code 7, but cheque made up for that",
        False,
    )
    assert list(after.run.attempts) == ["book"]


def test_a_failure_whose_handler_failed_too_is_redone():
    plan, _ = restarted(played(chain_of("wire cheque book", PAYMENT), wire=FAILED, cheque=FAILED))
    assert fates(plan) == {"wire": "redone", "cheque": "forgotten"}


def test_a_failure_that_only_raised_an_alert_is_redone_and_alerts_anew():
    rules = "TRUE -> START a\na SUCCEEDED -> END\na FAILED -> START alert\nalert COMPLETED -> END 1"
    plan, after = restarted(played(chain_of("a alert", rules), a=FAILED, alert=OK))
    assert fates(plan) == {"a": "redone", "alert": "forgotten"}
    after.end("a", FAILED)
    assert list(after.run.attempts) == ["alert"]


def test_a_stop_is_kept_only_if_a_step_that_is_there_for_trouble_made_up_for_it():
    chain = chain_of("wire cheque book", PAYMENT.replace("wire FAILED", "wire STOPPED"))
    assert fates(restarted(played(chain, wire=STOPPED, cheque=OK, book=FAILED))[0])["wire"] == "kept"
    chain = chain_of("a b c", LINE.replace("a SUCCEEDED", "a COMPLETED"))
    assert fates(restarted(played(chain, a=STOPPED, b=OK, c=FAILED))[0])["a"] == "redone"


def test_what_followed_from_a_redone_step_is_forgotten_with_its_checkpoint():
    bench = played(chain_of("a b c", LINE), a=OK, b=OK)
    for step in bench.run.steps.values():
        step.context = {"row": 40}
    bench.end("c", FAILED)
    plan, after = restarted(bench, from_steps=["b"])
    assert fates(plan) == {"a": "kept", "b": "redone", "c": "forgotten"}
    assert (after.run.steps["b"].context, after.run.steps["c"].context, after.run.steps["c"].epoch) == (
        None,
    ) * 3


def test_on_restart_rerun_adds_to_the_redone_steps():
    plan, _ = restarted(
        played(chain_of({"a": "", "b": "on_restart: rerun", "c": ""}, LINE), a=OK, b=OK, c=FAILED)
    )
    assert fates(plan) == {"a": "kept", "b": "redone", "c": "forgotten"}


def test_kept_results_are_replayed_singly_in_their_order_and_with_their_outputs():
    rules = """
        TRUE -> START a, b, z
        b SUCCEEDED AND a NOT COMPLETED -> START b_won
        a SUCCEEDED AND b NOT COMPLETED -> START a_won
        OTHERWISE -> END 1
    """
    bench = Bench(chain_of("a b z a_won b_won", rules))
    bench.end("b", OK, output={"rows": 3})
    for name, result in (("a", OK), ("b_won", FAILED), ("z", OK)):
        bench.end(name, result)
    _, after = restarted(bench)
    assert list(after.run.attempts) == ["b_won"]
    assert (after.run.steps["b"].output, after.run.steps["b"].attempts) == ({"rows": 3}, 0)


def test_an_assumed_result_waits_for_its_rule_and_overrules_what_the_failure_led_to():
    bench = played(chain_of("wire cheque book", PAYMENT), wire=FAILED, cheque=FAILED)
    plan, after = restarted(bench, assume={"wire": "SUCCEEDED"})
    assert fates(plan) == {"wire": "assumed", "cheque": "forgotten"}
    assert list(after.run.attempts) == ["book"]
    _, after = restarted(played(chain_of("a b c", LINE), a=FAILED), assume={"b": "SUCCEEDED"})
    assert after.states["b"] == "NOT_STARTED"
    after.end("a", OK)
    assert list(after.run.attempts) == ["c"]


def test_a_result_behind_a_newly_added_step_is_not_kept():
    edited = chain_of(
        "A new b c",
        LINE.replace("a SUCCEEDED -> START b", "a SUCCEEDED -> START new\nnew SUCCEEDED -> START b"),
    )
    plan, after = restarted(played(chain_of("a b c", LINE), a=OK, b=OK, c=FAILED), edited)
    assert (fates(plan)["A"], fates(plan)["b"]) == ("kept", "forgotten")
    assert list(after.run.attempts) == ["new"]


def test_a_restart_does_not_slip_past_a_pause():
    _, after = restarted(played(chain_of({"a": "pause: true", "b": "", "c": ""}, LINE), a=OK))
    assert (after.states["a"], after.run.record.state) == ("PAUSED", RunState.CHAIN_STALLED)


def random_chain(rng):
    """Each step has one rule, so that its causes are plain to see."""
    names = [f"s{n}" for n in range(rng.randint(3, 7))]
    rules, reads = [], {}
    for index, name in enumerate(names):
        reads[name] = {
            s: rng.choice(["SUCCEEDED", "SUCCEEDED", "FAILED", "COMPLETED"])
            for s in rng.sample(names[:index], rng.randint(0, min(2, index)))
        }
        condition = rng.choice([" AND ", " OR "]).join(f"{s} {word}" for s, word in reads[name].items())
        rules.append(f"{condition or 'TRUE'} -> START {name}")
    rules += [f"{names[-1]} SUCCEEDED -> END", "OTHERWISE -> END 1"]
    return chain_of(" ".join(names), "\n".join(rules)), reads


@pytest.mark.parametrize("seed", range(4))
def test_a_restart_never_keeps_a_result_whose_cause_it_redoes(seed):
    rng, checked = random.Random(seed), 0
    for _ in range(25):
        chain, reads = random_chain(rng)
        bench, causes = Bench(chain), {}
        for _ in range(3):
            while bench.run.attempts and rng.random() > 0.05:
                for name in bench.run.attempts:
                    seen = {s: bench.states[s] for s in reads[name]}
                    causes.setdefault(name, {s for s, word in reads[name].items() if seen[s] == word or (word == "COMPLETED" and seen[s] in ("SUCCEEDED", "FAILED", "STOPPED"))})  # fmt: skip
                bench.end(rng.choice(list(bench.run.attempts)), rng.choice([OK, OK, OK, FAILED, STOPPED]))
            plan, bench = restarted(bench, from_steps=rng.sample(list(reads), rng.randint(0, 1)))
            kept = {name for name, entry in plan.steps.items() if entry.disposition is Disposition.KEPT}
            for name in kept:
                assert causes[name] <= kept, (chain.document.text, name, plan.steps)
                assert bench.run.steps[name].attempts == 0
                assert bench.run.steps[name].state is not StepState.NOT_STARTED
                checked += len(causes[name])
            causes = {name: causes[name] for name in kept}
    assert checked > 10
