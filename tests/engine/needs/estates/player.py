"""Do random things to a random estate, and show the model everything that follows."""

from collections import Counter
from contextlib import suppress
from datetime import date, timedelta

from sqlalchemy import select

from chainflow.api.context import Context
from chainflow.api.corrections.backfill import BackfillScope, run_queued_backfill
from chainflow.api.corrections.downstream import plan_downstream, run_downstream
from chainflow.api.runs.control import stop_run
from chainflow.api.runs.needs import waive_needs
from chainflow.api.runs.start import ExecutionOptions, StartOptions, build_run_request, start_run
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, Refused
from chainflow.store.queries import events, run_needs
from chainflow.store.schema.history import attempts, instances, log, runs
from tests.engine.needs.estates import random_estate
from tests.engine.needs.estates.model import Model, Run

DETACHED = ExecutionOptions(warn=lambda _: None, detach=True)
OPENINGS = ("REQUEST", "RESTART", "AGAIN")


class Player:
    def __init__(self, project, store, schedulers, random):
        self._store, self._schedulers, self._random = store, schedulers, random
        self._chains = random_estate.draw(random, schedulers.first_day)
        random_estate.write(project, self._chains, schedulers.first_day)
        self._context = Context(project.folder, "oncall")
        self._model = Model(self._chains)
        self._log_id = 0
        # The runs that have been told how to end.
        self._told = set()
        self.happened = Counter()

    def play(self, moves):
        deeds = {
            self._let_time_pass: 8,
            self._let_runs_end: 12,
            self._run_by_hand: 3,
            self._restart_a_failure: 3,
            self._waive: 2,
            self._stop_a_waiting_run: 1,
            self._redo: 3,
            self._correct: 3,
            self._backfill: 3,
            self._kill: 2,
            self._settle: 3,
        }
        with self._schedulers.running():
            self._since = utc_now()
            if self._schedulers.first_day < self._since.date():
                self._queue_first_dates()
            for deed in self._random.choices(list(deeds), list(deeds.values()), k=moves):
                with suppress(Refused):
                    deed()
                self._observe()
                self._move(self._random.randrange(5))
            self._schedulers.pass_time(timedelta(random_estate.DAYS))
            self._finish_everything()
            self._correct_and_see_it_through()
        with self._store.read() as tx:
            paid = (
                select(runs.c.chain_name, runs.c.instance_id)
                .join(attempts)
                .where(attempts.c.step_name == "pay")
            )
            payments = Counter(row for row in tx.execute(paid) if self._chains[row.chain_name].pays_once)
        assert set(payments.values()) <= {1}
        return self.happened

    def _queue_first_dates(self):
        """Give schedulers something to do whose jobs have all ended."""
        for chain in self._chains.values():
            scope = BackfillScope(
                job=f"{chain.name}_job", first=str(chain.dates[0]), last=str(chain.dates[0]), upstream=True
            )
            run_queued_backfill(self._context, scope, StartOptions(), DETACHED)
        self._observe()

    def _let_time_pass(self):
        self._schedulers.pass_time(timedelta(hours=self._random.randrange(4, 40)))
        self._move(6)

    def _let_runs_end(self, failure_rate=0.15, share=0.8):
        with self._store.write() as tx:
            for run in self._model.live():
                if run.id not in self._told and self._random.random() < share:
                    self._told.add(run.id)
                    fails = self._random.random() < failure_rate
                    self.happened["failure"] += fails
                    for name in ["fail"] if fails else ["succeed", "pay"]:
                        events.send(tx, name, str(run.id), None, "oncall", utc_now())
        self._move(6)

    def _run_by_hand(self):
        chain = self._random.choice(list(self._chains.values()))
        self._start((chain.name, self._random.choice(chain.dates)))

    def _restart_a_failure(self):
        if failed := [each for each, run in self._model.latest.items() if run.state in ("FAILED", "STOPPED")]:
            self._start(self._random.choice(failed))

    def _waive(self):
        if waiting := self._waiting_for_needs():
            run = self._random.choice(waiting)
            chain, day = self._random.choice(self._model.missing(run.instance, run.waivers))
            self._waive_need(run, chain, self._random.choice([day, None]))

    def _stop_a_waiting_run(self):
        if waiting := self._waiting_for_needs():
            stop_run(
                self._context,
                self._random.choice(waiting).id,
                [],
                reason=None,
                warn=DETACHED.warn,
                wait_seconds=0,
            )
            self.happened["stop"] += 1

    def _redo(self):
        if instance := self._some_success():
            self._start(instance, again=True)
            self.happened["redo"] += 1

    def _correct(self):
        """However things stand, it opens at most one run of each instance, and only below the root."""
        if instance := self._some_success():
            opened = self._opened_by(
                run_downstream(self._context, self._request(instance, again=True), DETACHED)
            )
            self._observe()
            assert len(opened) == len(set(opened))
            assert set(opened) <= self._model.below(instance)
            self.happened["correction"] += 1

    def _backfill(self):
        chain = self._random.choice(list(self._chains.values()))
        first, last = sorted(self._random.choices(chain.dates, k=2))
        flags = self._random.sample(["stale", "upstream", "upstream", "downstream"], 2)
        scope = BackfillScope(
            job=f"{chain.name}_job", first=str(first), last=str(last), **dict.fromkeys(flags, True)
        )
        try:
            result = run_queued_backfill(self._context, scope, StartOptions(), DETACHED)
        except BadInput as error:
            if "has no past" not in str(error):
                raise
        else:
            self.happened["backfilled run"] += len(self._opened_by(result))

    def _kill(self):
        self._schedulers.kill_one()
        self.happened["kill"] += 1

    def _finish_everything(self):
        """Have every instance succeed, with waivers for what nothing is going to meet."""
        model = self._model
        for _ in range(500):
            self._settle()
            unfinished = [run for run in model.latest.values() if run.state != "SUCCEEDED"]
            if not unfinished:
                return
            for run in unfinished:
                with suppress(Refused):  # A real scheduler may have been quicker.
                    if not run.is_live:
                        self._start(run.instance)
                    for need in model.missing(run.instance, run.waivers) if run.state == "QUEUED" else ():
                        if need not in model.latest:
                            self._waive_need(run, *need)
            self._observe()
            self._let_runs_end(failure_rate=0, share=1)
        raise AssertionError(f"these never finish: {unfinished}")

    def _correct_and_see_it_through(self):
        """Through failures and a kill, and with only the command that it prints, each dependent is redone once."""
        model = self._model
        if not (roots := [each for each in model.success if not model.has_paid(each)]):
            return
        roots = [each for each in roots if not model.missing(each)] or roots
        # One with much below it, and if possible something that has paid.
        below = {each: model.below(each) for each in self._random.choices(roots, k=6)}
        root = max(below, key=lambda each: len(below[each]) + 5 * any(map(model.has_paid, below[each])))
        if model.missing(root):
            return
        expected, before = model.correction_of(root), Counter(model.successes)
        request = self._request(root, again=True)
        planned = self._opened_by(plan_downstream(self._context, request))
        assert planned == self._opened_by(run_downstream(self._context, request, DETACHED))
        assert sorted(planned) == sorted(expected), f"{root}: {expected.symmetric_difference(planned)}"
        self._observe()
        self._kill()
        while not all(map(model.is_met, expected)):
            self._let_runs_end(share=1)
            self._settle()
            if any(model.latest[each].state == "FAILED" for each in expected):
                run_downstream(self._context, self._request(root), DETACHED)
                self._observe()
                self.happened["correction carried on"] += 1
            else:
                assert model.live("RUNNING") or not model.live(), f"these wait for ever: {model.live()}"
        assert model.successes - before == Counter(expected)
        self.happened["instance corrected"] += len(expected)
        self.happened["instance left stale"] += len(model.stale())

    def _settle(self):
        """Let the schedulers go on until they owe nothing."""
        model = self._model
        for moves in range(self._schedulers.patience):
            ending = [f"{run} has not ended" for run in model.live("RUNNING") if run.id in self._told]
            if not (overdue := [*ending, *model.overdue(utc_now(), since=self._since)]):
                return
            self._move(1)
            if moves == 40:  # A rerun that was refused is tried again after a minute.
                self._schedulers.pass_time(timedelta(minutes=1))
        raise AssertionError(overdue)

    def _move(self, times):
        for _ in range(times):
            self._schedulers.move()
            self._observe()

    def _observe(self):
        """Show the model what has happened, in order, and compare what is stale."""
        model = self._model
        with self._store.read() as tx:
            entries = tx.execute(select(log).where(log.c.id > self._log_id).order_by(log.c.id)).all()
            new = {
                row.id: row for row in tx.execute(select(runs).where(runs.c.id > max(model.runs, default=0)))
            }
            is_stale = instances.c.stale.is_not(None) & (instances.c.outcome == "SUCCEEDED")
            stale = set(
                map(
                    tuple,
                    tx.execute(select(instances.c.chain_name, instances.c.business_date).where(is_stale)),
                )
            )
        # Only the first firing of a schedule is not logged.
        for run_id in sorted(new.keys() - {entry.run_id for entry in entries if entry.operation in OPENINGS}):
            self._note_opening(new[run_id])
        for entry in entries:
            self._log_id, run = entry.id, model.runs.get(entry.run_id)
            if entry.operation in OPENINGS:
                self._note_opening(new[entry.run_id], entry)
            elif entry.operation == "WAIVE":
                chain, _, day = entry.info.partition(";")[0].partition(":")
                run.waivers.add((chain, date.fromisoformat(day) if day else None))
            elif entry.operation == "CHAIN_START":
                self._note_start(run, entry.at)
            elif entry.operation == "CHAIN_RUN":
                model.end(run, entry.status, entry.at)
        assert stale == model.stale()

    def _note_start(self, run, at):
        with self._store.read() as tx:
            needs = run_needs.of_run(tx, run.id)
        recorded = {need.needed[:2]: need.met_by for need in needs if need.met_by}
        for need in self._model.start(run, at):
            if need not in recorded:
                del run.used[need]
        assert recorded == run.used
        self.happened["start"] += 1

    def _note_opening(self, row, entry=None):
        model, instance = self._model, (row.chain_name, date.fromisoformat(row.params["day"]))
        run, before = Run(row.id, instance, has_job=bool(row.job_name)), model.latest.get(instance)
        if entry and entry.operation == "RESTART":
            run.waivers = set(before.waivers)
        # A correction lets it go without what it went without before, but only where that is still missing.
        for text in row.options.get("waivers", ()) if before and row.options.get("untimed") else ():
            chain, _, day = text.partition(":")
            if day and {(chain, None), need := (chain, date.fromisoformat(day))} & before.waivers:
                run.waivers.add(need)
        model.open(run, by_scheduler=row.user_name == "scheduler")
        self.happened["rerun"] += bool(entry and entry.info == "on_stale: rerun")

    def _request(self, instance, again=False):
        options = StartOptions(params={"day": instance[1]}, again=again, reason="by hand")
        return build_run_request(self._context, instance[0], options)

    def _start(self, instance, again=False):
        start_run(self._context, self._request(instance, again), DETACHED)

    def _waive_need(self, run, chain, day):
        waive_needs(self._context, run.id, [f"{chain}:{day}" if day else chain], "it is lost")
        self.happened["waiver"] += 1

    def _waiting_for_needs(self):
        return [run for run in self._model.live("QUEUED") if self._model.missing(run.instance, run.waivers)]

    def _some_success(self):
        found = list(filter(self._model.is_met, self._model.success))
        return self._random.choice(found) if found else None

    @staticmethod
    def _opened_by(result):
        return [
            (each.chain, each.date) for each in result.instances if each.plan in ("run", "restart", "redo")
        ]
