from datetime import timedelta

from chainflow.definitions.params import bind
from chainflow.engine.launch.identity import identify
from tests.engine.bench import NOON, chain_of

JOB = "jobs: {j: {schedule: '@hourly'}}"


def key(params, given=None, fired_at=None):
    chain = chain_of("a", "TRUE -> START a", f"params: {params}\n{JOB if fired_at else ''}")
    values = bind(chain.spec.params, given or {}, fired_at or NOON)
    return identify(chain, values, fired_at and ("j", fired_at)).key


def test_spellings_of_one_value_are_one_instance():
    assert key("{d: {type: date}}", {"d": "2026-03-02"}) == key("{d: {type: date}}", {"d": "2 Mar 2026"})
    moment = "{t: {type: datetime}}"
    assert key(moment, {"t": "2026-03-02T13:00+01:00"}) == key(moment, {"t": "2026-03-02 12:00"})


def test_only_identifying_parameters_count():
    params = "{a: {default: x}, b: {identifying: false}}"
    assert key(params, {"b": "1"}) == key(params, {"b": "2"}) != key(params, {"a": "y", "b": "1"})


def test_with_nothing_to_identify_it_each_manual_start_is_its_own_instance():
    assert key("{}") != key("{}")


def test_firings_differ_by_their_time_unless_a_parameter_derives_from_it():
    later = NOON + timedelta(hours=1)
    assert key("{a: {default: x}}", fired_at=NOON) != key("{a: {default: x}}", fired_at=later)
    daily = "{d: {type: date, default: '{{ planned.date() }}'}}"
    assert key(daily, fired_at=NOON) == key(daily, fired_at=later) == key(daily)
