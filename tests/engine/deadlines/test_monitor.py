"""Real drivers on a real store, with a supplied clock. The steps wait for events, so they take as long as we say."""

from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from chainflow.api.context import Context
from chainflow.api.runs.outlook import Outlooks, outlook_of
from chainflow.api.serialize import to_json
from chainflow.engine.deadlines import alerts
from chainflow.engine.deadlines.fallbacks import starter
from chainflow.engine.deadlines.registration import register_firing_deadlines
from chainflow.engine.handlers.task_builder import TaskBuilder
from chainflow.engine.launch.open import RunRequest, open_run, prepare
from chainflow.engine.runtime.driver import Driver
from chainflow.notify.sender import OutboxSender
from chainflow.protocols.formats import read_duration
from chainflow.store.database import Store
from chainflow.store.queries import events, outbox, runs
from chainflow.workspace.files import Workspace
from tests.deadlines.histories import record
from tests.engine.bench import NOON
from tests.notify.receivers import Webhook

PLANNED = NOON.astimezone(ZoneInfo("UTC"))
TIERS = """
deadline:
  within: 4d
  alerts:
    - {after: 2h, level: info, to: ops}
    - {after: 6h, level: high, to: ops, message: Call the DBA.}
    - {before: 1d, level: critical, to: boss}
"""
BODY = """
params: {day: {type: date, default: "{{ planned.date() }}"}}
steps:
  a: {wait: {event: a}%s}
  b: {wait: {event: b}}
rules: [TRUE -> START a, a SUCCEEDED -> START b, b SUCCEEDED -> END%s]
jobs: {j: {schedule: "@daily"%s}}
"""
FALLBACK = "params: {day: {type: date}}\nsteps: {x: {wait: {event: x}}}\nrules: [TRUE -> START x, x COMPLETED -> END]"


class Night:
    def __init__(self, project, stack):
        self.project, self._stack, self.now = project, stack, NOON
        self.webhook = stack.enter_context(closing(Webhook()))
        project.write(
            "chainflow.yaml", f"channels: {{ops: '{self.webhook.url}', boss: '{self.webhook.url}'}}"
        )
        self.store = stack.enter_context(Store.open(project.folder.store))
        self.driver, self._told = self.new_driver(), 0

    def new_driver(self):
        folder = self.project.folder
        settings = Workspace(folder).settings.spec
        return self._stack.enter_context(
            Driver(self.store, TaskBuilder(folder, settings), role="run", capacity=2, now=self.now)
        )

    def define(self, head=TIERS, a="", rules=", OTHERWISE -> END 1", job=""):
        file = self.project.chain(head + BODY % (a, rules, job))
        self.chain = Workspace(self.project.folder).chain(file)

    def expect(self):
        with self.store.write() as tx:
            register_firing_deadlines(tx, self.chain, "j", PLANNED)

    def start(self, **more):
        launch = RunRequest(
            chain=self.chain, given={}, planned=PLANNED, user="oncall", job="j", is_firing=True
        )

        def begin(tick):
            run = open_run(tick.tx, prepare(tick.tx, replace(launch, **more), tick.now), tick.now)
            self.driver.adopt(run, tick, self.chain)

        self.driver.tick(self.now, begin)

    def due(self, driver):
        with self.store.read() as tx:
            return driver.due_alerts(tx, self.now)

    def at(self, span, *arrivals):
        """What is queued by then, as (channel, level, title), while a scheduler is running."""
        self.now = NOON + read_duration(span)
        with self.store.write() as tx:
            for name in arrivals:
                events.send(tx, name, "", None, "oncall", self.now)
        self.driver.tick(self.now)
        self.driver.tick(self.now, *self.due(self.driver))
        news, self._told = self.letters[self._told :], len(self.letters)
        return [(letter.channel, letter.level, letter.title) for letter in news]

    def titles_at(self, span, *arrivals):
        return list(dict.fromkeys(title for _, _, title in self.at(span, *arrivals)))

    @property
    def letters(self):
        with self.store.read() as tx:
            return sorted(outbox.undelivered(tx), key=lambda letter: letter.id)

    def outlook(self, run_id):
        with self.store.read() as tx:
            return to_json(outlook_of(tx, Context(self.project.folder), runs.get(tx, run_id), self.now))


@pytest.fixture
def night(project):
    with ExitStack() as stack:
        yield Night(project, stack)


def test_each_tier_comes_at_its_time_and_once(night):
    night.define()
    night.expect()
    night.start()
    late = "c is not done, {} before its deadline: run 1 is still running".format
    missed = "c has missed its deadline: run 1 is still running"
    assert night.at("1h59m") == []
    assert night.at("2h") == [("ops", "info", late("3d22h"))]
    assert night.at("5h") == []
    assert night.at("6h") == [("ops", "error", late("3d18h"))]
    assert night.letters[-1].body.startswith("Call the DBA.\n")
    assert night.at("3d") == [("boss", "critical", late("1d"))]
    assert night.at("4d") == [("ops", "critical", missed), ("boss", "critical", missed)]
    assert night.at("5d", "a") + night.at("6d", "b") == []
    assert night.outlook(1)["deadlines"][0]["standing"] == "met late"


def test_success_cancels_what_is_left(night):
    night.define()
    night.start()
    assert len(night.at("3h", "a") + night.at("4h", "b") + night.at("9d")) == 1
    (deadline,) = night.outlook(1)["deadlines"]
    assert (deadline["standing"], deadline["slack"]) == ("met", (96 - 4) * 3600)


def test_a_firing_that_never_starts_alerts_all_the_same(night):
    night.define()
    night.expect()
    night.expect()
    assert night.titles_at("2h") == ["c is not done, 3d22h before its deadline: no run has started"]
    with night.store.read() as tx:
        assert [
            due.run for due in Outlooks(tx, Context(night.project.folder), night.now).open_deadlines()
        ] == [None]
    assert len(night.at("5d")) == 4


@pytest.mark.parametrize(("rules", "state"), [(", OTHERWISE -> END 1", "failed"), ("", "has stalled")])
def test_a_failure_cancels_nothing_and_a_restart_keeps_the_deadline(night, rules, state):
    night.define(a=", timeout: 1h", rules=rules)
    night.start()
    night.at("1h")
    assert night.titles_at("2h") == [f"c is not done, 3d22h before its deadline: run 1 {state}"]
    night.define(TIERS.replace("4d", "9d"))
    night.start(is_firing=False, planned=night.now)
    assert night.titles_at("6h") == [
        "c is not done, 3d18h before its deadline: run 2, a restart of run 1, is still running"
    ]
    assert night.at("7h", "a") + night.at("8h", "b") + night.at("10d") == []


@pytest.mark.parametrize(("day", "alerts"), [("2026-03-02", 0), ("2026-03-01", 5)])
def test_a_start_by_hand_stands_in_for_the_firing_only_if_it_does_the_same_work(night, day, alerts):
    night.define()
    night.expect()
    night.at("1h")
    night.start(is_firing=False, job=None, given={"day": day}, planned=PLANNED + timedelta(hours=1))
    assert len(night.at("61m", "a") + night.at("62m", "b") + night.at("9d")) == alerts


def test_work_that_was_done_ahead_of_its_firing_is_not_late(night):
    night.define()
    night.start(is_firing=False)
    night.at("1m", "a")
    night.at("2m", "b")
    night.expect()
    assert night.at("9d") == []


def test_a_run_for_a_time_long_past_is_not_watched(night):
    night.define()
    night.start(planned=PLANNED - timedelta(days=30))
    assert night.at("9d") == []


def test_a_job_replaces_the_chains_deadline_and_a_step_has_its_own(night):
    night.define(a=", deadline: {at: '13:00'}", job=", deadline: {within: 3h, to: boss}")
    night.start()
    assert night.at("1h") == [
        ("boss", "critical", "Step a of c has missed its deadline: run 1 is still running")
    ]
    assert night.at("9d") == [("boss", "critical", "c has missed its deadline: run 1 is still running")]


def test_a_step_that_succeeds_in_time_meets_its_deadline_whatever_the_run_does(night):
    night.define("notify: {failed: ops}", a=", deadline: {within: 1h}")
    night.start()
    assert night.at("59m", "a") + night.at("2h") == []


def test_a_miss_is_told_even_if_success_comes_before_anybody_has_looked(night):
    night.define("notify: {failed: ops}\ndeadline: {within: 1h}")
    night.start()
    night.at("1m", "a")
    assert night.at("65m", "b") == [("ops", "critical", "c missed its deadline by 5m")]


def test_a_nested_chain_that_begins_after_its_own_deadline_has_missed_it(night):
    night.project.chain("deadline: {within: 1h, to: ops}\n" + FALLBACK, "inner")
    file = night.project.chain((BODY % ("", "", "")).replace("{wait: {event: b}}", "{chain: inner}"))
    night.chain = Workspace(night.project.folder).chain(file)
    night.start()
    assert night.titles_at("2h", "a") == ["inner has missed its deadline: run 2 is still running"]


def with_fallback(night, fallback=FALLBACK):
    night.project.chain(fallback, "by_hand")
    night.define("deadline: {within: 4h, alerts: [{before: 1h, to: ops, start: by_hand}]}")
    night.expect()


def fallback_runs(night):
    with night.store.read() as tx:
        return [(run.params, run.planned_at) for run in runs.latest(tx, 9, chain_name="by_hand")]


def test_two_schedulers_raise_a_tier_once_and_start_one_fallback(night):
    with_fallback(night, FALLBACK.replace("date}", "date, identifying: false}"))
    night.now += timedelta(hours=3)
    drivers = [night.driver, night.new_driver()]
    for driver, actions in [(driver, night.due(driver)) for driver in drivers]:
        assert actions
        driver.tick(night.now, *actions)
    assert ["by_hand has been started, as run 1" in letter.body for letter in night.letters] == [True]
    assert fallback_runs(night) == [({"day": "2026-03-02"}, NOON)]


def test_a_fallback_that_cannot_start_does_not_silence_the_alert(night):
    with_fallback(night)
    night.project.chain("steps: [", "by_hand")
    night.at("3h")
    assert "The fallback by_hand could not be started" in night.letters[0].body


def test_fallbacks_do_not_go_in_a_circle(night):
    with_fallback(night, "deadline: {within: 9h, alerts: [{after: 4h, to: ops, start: c}]}\n" + FALLBACK)
    night.at("3h")
    night.at("4h")
    assert any("c -> by_hand -> c" in letter.body for letter in night.letters)


def test_a_crash_before_the_commit_or_before_the_sending_loses_and_doubles_nothing(night, monkeypatch):
    def crash(_):
        raise SystemExit

    monkeypatch.setenv("no_proxy", "*")
    with_fallback(night)
    night.now += timedelta(hours=3)
    with pytest.raises(SystemExit):
        night.driver.tick(night.now, *night.due(night.driver), crash)
    assert (night.letters, fallback_runs(night)) == ([], [])
    for _ in range(2):
        night.driver = night.new_driver()
        night.at("3h")
    night.webhook.come_up()
    channels = Workspace(night.project.folder).settings.spec.channels
    for courier in map(partial(OutboxSender, night.store, night.project.folder), [channels] * 2):
        courier.deliver(night.now)
    assert (len(night.webhook.posts), len(fallback_runs(night))) == (1, 1)


def define_work(night, head, a="run: sleep 60", b="run: sleep 60"):
    body = (
        (BODY % ("", ", OTHERWISE -> END 1", ""))
        .replace("wait: {event: a}", a)
        .replace("wait: {event: b}", b)
    )
    night.chain = Workspace(night.project.folder).chain(night.project.chain(head + body))


def test_the_prediction_alerts_before_any_tier_and_once(night):
    define_work(night, "deadline: {within: 10h, alerts: [{before: 1h, to: ops}]}")
    record_past(night, {"a": 3 * 3600, "b": 6 * 3600})
    night.start()
    assert night.at("1h") == []
    outlook = night.outlook(4)
    assert (outlook["slack"], outlook["critical_path"]) == (pytest.approx(3600), ["a", "b"])
    assert night.at("4h") == [("ops", "error", "c is likely to miss its deadline by 30m (run 4)")]
    assert "Critical path: a -> b" in night.letters[0].body
    assert night.at("5h") == []
    assert night.outlook(4)["deadlines"][0]["standing"] == "likely late"


@pytest.mark.parametrize(
    ("step", "why"),
    [("wait: {event: a}", "waits for the event a at a"), ("wait: {file: nothing}", "waits for a file at a")],
)
def test_a_wait_has_no_finish_but_a_time_by_which_it_must_end(night, step, why):
    define_work(night, "deadline: {within: 10h, to: ops}", a=step)
    record_past(night, {"a": 60, "b": 6 * 3600})
    night.start()
    assert night.at("3h59m") == []
    outlook = night.outlook(4)
    (deadline,) = outlook["deadlines"]
    assert (outlook["prediction"]["likely"], deadline["slack"], deadline["standing"]) == (None, None, "open")
    assert (deadline["go_on_by"] - NOON).total_seconds() == pytest.approx(4 * 3600)
    assert night.titles_at("4h1m") == [f"c is likely to miss its deadline (run 4): it {why}"]
    assert "That had to go on by 2026-03-02 16:00:00 UTC." in night.letters[0].body
    assert night.at("5h") == []


def test_a_rule_that_polls_has_no_finish_however_it_went_before(night):
    rules = "rules: [\"SYSDATE > DATE '2100-01-01' -> START b\", b SUCCEEDED -> END]"
    head = "evaluation_interval: 1h\ndeadline: {within: 10h, to: ops}\njobs: {j: {schedule: '@daily'}}"
    file = night.project.chain(f"{head}\nsteps: {{b: {{run: 'true', takes: 6h}}}}\n{rules}")
    night.chain = Workspace(night.project.folder).chain(file)
    night.start()
    assert night.at("3h59m") == []
    assert night.outlook(1)["prediction"]["caveat"].startswith("it polls until SYSDATE > DATE")
    assert len(night.at("4h1m")) == 1


@pytest.mark.parametrize(("takes", "warnings"), [("6h", 0), ("11h", 1)])
def test_a_failure_that_leaves_too_little_time_is_told_with_no_scheduler(night, takes, warnings):
    head = "deadline: {within: 10h, to: ops}"
    define_work(night, head, a="run: 'echo {{ 1 // 0 }}'", b=f"run: 'true', takes: {takes}")
    night.start()
    assert night.titles_at("1s") == ["c is likely to miss its deadline (run 1): it FAILED"][:warnings]


def test_overdue_alerts_each_have_a_title_of_their_own(night):
    night.define()
    night.expect()
    missed = "c has missed its deadline: no run has started"
    times = "02 14:00", "02 18:00", "05 12:00"
    assert night.titles_at("5d") == [
        *(f"Overdue alert of 2026-03-{t}:00 UTC: {missed}" for t in times),
        missed,
    ]


@pytest.mark.parametrize("head", ["notify: {slow: ops}", "deadline: {within: 9d, to: ops}"])
def test_a_slow_step_is_noticed_once_and_a_long_wait_never(night, head):
    steps = "steps: {a: {run: sleep 60}, b: {wait: {event: b}}}\njobs: {j: {schedule: '@daily'}}"
    file = night.project.chain(
        f"{head}\n{steps}\nrules: ['TRUE -> START a, b', 'ALL(a, b) SUCCEEDED -> END']"
    )
    night.chain = Workspace(night.project.folder).chain(file)
    record_past(night, {"a": 3600, "b": 60})
    night.start()
    assert night.at("110m") == []
    assert night.at("130m") == [("ops", "warning", "c: step a is slow (run 4)")]
    assert night.at("5h", "b") + night.at("301m") == []


def record_past(night, past):
    record(night.project, *[past] * 3, until=NOON - timedelta(days=1))


def test_a_foreground_run_watches_its_own_deadline(night, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    night.webhook.come_up()
    night.project.chain(
        "steps: {x: {run: touch go}}\nrules: [TRUE -> START x, x COMPLETED -> END]", "by_hand"
    )
    night.project.one_step(
        {"wait": {"file": "go"}}, "deadline: {within: 1h, alerts: [{after: 0.5s, to: ops, start: by_hand}]}"
    )
    assert night.project.json("run", "c")["state"] == "SUCCEEDED"
    assert ["run 1 is still running" in title for title in night.webhook.titles] == [True]


def test_the_fallback_must_exist(project):
    project.one_step({"run": "true"}, "deadline: {within: 1h, alerts: [{start: by_hnad}]}")
    project.chain(FALLBACK, "by_hand")
    assert "Did you mean 'by_hand'?" in project.cli("run", "c", code=2).stderr


def test_an_error_in_a_fallback_costs_only_the_fallback_and_one_in_an_alert_puts_it_off(night, monkeypatch):
    with_fallback(night)
    monkeypatch.setattr(starter, "_prepare", lambda *_: 1 / 0)
    with monkeypatch.context() as patch:
        patch.setattr(alerts, "send_notice", lambda *_: 1 / 0)
        assert night.at("3h") == night.due(night.driver) == []
    assert len(night.at("3h1m")) == 1
    assert "could not be started, after an error" in night.letters[0].body
