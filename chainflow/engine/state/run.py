"""One run as a state machine: show each result to the rules, and do as they decide."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from chainflow.definitions.chain import Chain
from chainflow.definitions.params import read_stored
from chainflow.engine.state import blame, events
from chainflow.engine.state.exit_statuses import merged_exit_status, named_statuses, statuses_in_facts
from chainflow.engine.state.facts import FactEvaluator
from chainflow.engine.state.steps import RunSteps
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.errors import listing
from chainflow.protocols.masked import Masked
from chainflow.protocols.records import AttemptRecord, RuleError, RunRecord, StepRecord
from chainflow.protocols.secrets import MissingSecret, Revealer
from chainflow.protocols.states import (
    ACTIVE,
    CANNOT_EXECUTE,
    COMPLETED,
    STOPPED_CODE,
    RunState,
    StepState,
    StepStatus,
)
from chainflow.rules.decide import Decision, EndDecision, StartDecision, decide
from chainflow.rules.facts import Answers, FactContext, FactQuery
from chainflow.rules.syntax import Otherwise

# Stands where a step's name would, for a timer or a task that belongs to the rules.
RULES = ""
# An error in a rule or in a wait's query is reported at this failure in a row. The first few may be a passing outage.
FAILURES_TO_REPORT = 3
# Until then it is tried at least this often or, if its chain has no `evaluation_interval`, reported after this long.
ERROR_RETRY = timedelta(minutes=1)


class LiveRun(RunSteps):
    """A run in a driver's memory. Nothing follows from a change until `process_completions` is called."""

    def __init__(
        self,
        record: RunRecord,
        chain: Chain,
        steps: list[StepRecord],
        attempts: list[AttemptRecord],
        revealer: Revealer | None = None,
    ) -> None:
        super().__init__(record, chain, steps, attempts, revealer)
        self.parent: LiveRun | None = None
        self.children: dict[str, LiveRun] = {}
        # What the database must say before the rules can be evaluated. Until it has, results wait in line.
        self.pending_queries: list[FactQuery] = []
        self._has_unsent_queries = False
        completed = sorted((s for s in steps if s.sequence), key=lambda step: step.sequence or 0)
        self.run_context: dict[str, Any] = {k: v for s in completed for k, v in (s.run_context or {}).items()}
        self._sequence = (completed[-1].sequence or 0) if completed else 0
        self._facts = FactEvaluator(self._snapshot)
        self._evaluation_is_due = self._is_passing_over = False
        self._poll_at: datetime | None = None

    @property
    def root(self) -> "LiveRun":
        return self.parent.root if self.parent else self

    @property
    def awaits_operator(self) -> bool:
        """Tell whether the run has stalled on purpose, so that a parent's OTHERWISE must leave it alone."""
        on_purpose = self._snapshot.paused or self.chain.spec.on_stall == "wait"
        return bool(on_purpose) or any(child.awaits_operator for child in self.children.values())

    @property
    def is_idle(self) -> bool:
        """Tell whether the run and those nested in it only wait, so that they would lose nothing by changing hands."""
        tree = self.run_tree()
        return not any(
            run.pending_queries or run.record.pending_final_state or run.steps_in_processes() for run in tree
        )

    def run_tree(self) -> list["LiveRun"]:
        """Return this run and the live runs nested in it, each before its own children."""
        return [self, *(run for child in self.children.values() for run in child.run_tree())]

    def with_parents(self) -> list["LiveRun"]:
        """Return this run and those that it is nested in, the outermost last."""
        return [self, *(self.parent.with_parents() if self.parent else ())]

    def attach_child(self, step: str, child: "LiveRun") -> None:
        self.children[step], child.parent = child, self

    def culprits(self) -> list[StepRecord]:
        """Return the steps that are to blame, the first of them most of all."""
        return blame.culprits(self.record, self.steps.values(), lambda: self.chain)

    def fact_context(self, now: datetime) -> FactContext:
        """Return what the rules' outside facts are worked out from. Raises MissingSecret."""
        planned = self.record.planned
        params = read_stored(self.chain.spec.params, self.revealer.reveal(self.record.params))
        return FactContext(
            {**params, "planned": planned}, self._seen_by_facts, now.astimezone(planned.tzinfo)
        )

    def begin(self, now: datetime, *, was_ours: bool = False) -> None:
        """Begin a new run, or go on with one that was read back from the store.

        If it `was_ours` all along, its driver moves its timers with the clock, and has told of any stall.
        """
        record = self.record
        if record.started_at is None:
            record.started_at = now
            self._is_passing_over = bool(record.options.start_at) and not record.restart_of
            self.log(now, "CHAIN_START", user_name=record.user_name)
            self.changes.events.append(events.RunStarted())
        unseen = {
            step.name: result.order or len(self.steps) + 1
            for step in self.steps.values()
            if (result := step.pending_result) and step.state is not StepState.PAUSED
            if result.order or step.state in ACTIVE
        }
        for name in sorted(unseen, key=unseen.__getitem__):
            self.enqueue_completion(name)
        for step in self.steps.values():
            if step.due_at:
                if not was_ours:
                    self.limit_timer(step.name, now)
                self.timers.append((step.due_at, step.name))
            elif self.is_ready(step.name):
                self.to_begin.append(step.name)
        self.to_interrupt += [name for name in self.attempts if self.steps[name].stopping]
        if not (was_ours and record.state is RunState.CHAIN_STALLED):
            self.request_evaluation()

    def request_evaluation(self) -> None:
        """Have the rules evaluated, even if the run had stalled."""
        if self.record.pending_final_state is None:
            error = self.record.rule_error
            self.record.reason, self._evaluation_is_due = error.message if error else None, True
        self._enter(RunState.RUNNING)

    def on_timer(self, name: str, now: datetime) -> None:
        if name != RULES:
            super().on_timer(name, now)
        elif self._poll_at and self._poll_at <= now:
            if self.chain.spec.evaluation_interval:
                self._evaluation_is_due = True
            else:
                self._report_rule_error()

    def timer_ends(self) -> dict[str, datetime]:
        return super().timer_ends() | ({RULES: self._poll_at} if self._poll_at else {})

    def move_timer(self, name: str, due_at: datetime) -> None:
        if name != RULES:
            super().move_timer(name, due_at)
        else:
            self._poll_at = due_at
            self.timers.append((due_at, RULES))

    def stop(self, reason: str, now: datetime) -> None:
        """Stop the steps and end the run. No rule is evaluated after this, so nothing comes back to life."""
        if self.record.pending_final_state is None:
            self._close(RunState.STOPPED, STOPPED_CODE, reason, now)

    def fail(self, reason: str, now: datetime, code: int = CANNOT_EXECUTE) -> None:
        """End a run that cannot begin."""
        self._close(RunState.FAILED, code, reason, now)

    def record_recovery(self, now: datetime) -> None:
        """Record that another driver has taken the run over from a dead one."""
        self.log(now, "RECOVER", info=(reason := "its process had died"))
        self.changes.events.append(events.RunRecovered(reason))

    def release(self) -> None:
        """Leave the run without an owner, to wait for a person or a scheduler."""
        self.record.driver_id, self.changes.run = None, True

    def requeue(self) -> None:
        self._enter(RunState.QUEUED)

    def hand_back(self, now: datetime) -> None:
        """Queue the run again, because its scheduler is stopping."""
        if self.record.started_at:
            self.requeue()
            self.set_reason("handed back by a scheduler that was stopping")
            self.log(now, "HAND_BACK", info=(reason := "it only waits, so the next scheduler carries it on"))
            self.changes.events.append(events.RunHandedBack(reason))

    def set_reason(self, reason: str) -> None:
        self.record.reason, self.changes.run = reason, True

    def take_query_request(self) -> bool:
        """Tell the driver, once, that `pending_queries` are to be run."""
        is_wanted, self._has_unsent_queries = self._has_unsent_queries, False
        return is_wanted

    def receive_query_results(self, answers: Answers, problems: Sequence[str], now: datetime) -> None:
        """Evaluate the rules with the rows that their queries returned."""
        asked, self.pending_queries = self.pending_queries, []
        # An operator may have altered a step meanwhile, so that other facts matter. They are then asked for.
        if self._is_deciding and set(asked).issuperset(self._facts.queries()):
            self._record_facts([*problems, *self._facts.evaluate(self.fact_context(now), answers)], now)
            self._evaluate(now)

    def process_completions(self, now: datetime) -> None:
        """Show the rules each completion singly, do as they decide, and finish the run if it is over."""
        self._follow_stalled_parts()
        while not self.pending_queries:
            if self._evaluation_is_due and self._is_deciding:
                self._prepare_evaluation(now)
            elif self._completions:
                self._complete(self.mark_dirty(self._completions.popitem(last=False)[0]))
            else:
                break
        record = self.record
        if record.pending_final_state and not (self.attempts or self._snapshot.active or record.ended_at):
            self._finish(record.pending_final_state, now)

    def _follow_stalled_parts(self) -> None:
        """Have a partitioned `chain` step be STALLED for as long as none of its parts can go on."""
        for name, parts in self.parts.items():
            if (was := self.steps[name].state) is StepState.STALLED or (
                parts.stalled and was is StepState.RUNNING
            ):
                state = (
                    StepState.STALLED
                    if parts.have_stalled(self.most_parts_at_once(name))
                    else StepState.RUNNING
                )
                if state is not was:
                    self.set_state(name, state)
                    self._evaluation_is_due = True

    @property
    def _is_deciding(self) -> bool:
        return self.record.state is RunState.RUNNING and self.record.pending_final_state is None

    def _prepare_evaluation(self, now: datetime) -> None:
        if not self._snapshot.facts:
            self._evaluate(now)
        elif not self._can_read_facts(now):
            return
        elif queries := self._facts.queries():
            self.pending_queries, self._has_unsent_queries = queries, True
        else:
            self.receive_query_results({}, [], now)

    @cached_property
    def _statuses_in_facts(self) -> set[str]:
        return statuses_in_facts(self.chain)

    def _can_read_facts(self, now: datetime) -> bool:
        """Fail the run if its rules would have to compute with a value whose secret is gone."""
        try:
            self.revealer.reveal(self.record.params)
            for name in self._statuses_in_facts:
                self._seen_by_facts(name)
        except MissingSecret as error:
            self.fail(f"the rules cannot be evaluated: {error}", now)
            return False
        return True

    def _seen_by_facts(self, name: str) -> StepRecord:
        step = self.steps[name]
        status = step.exit_status
        if isinstance(status, Masked) and not status.named_as and name in self._statuses_in_facts:
            return replace(step, exit_status=self.revealer.reveal(status))
        return step

    def _recognised(self, exit_status: str | None) -> str | None:
        """Name a masked status, if the chain has been edited to mention it since the step reported it."""
        if isinstance(exit_status, Masked) and not exit_status.named_as:
            with suppress(MissingSecret):
                if (name := self.revealer.reveal(exit_status).upper()) in named_statuses(self.root.chain):
                    return Masked(str(exit_status), exit_status.pieces, name)
        return exit_status

    def _record_facts(self, problems: list[str], now: datetime) -> None:
        record, problem = self.record, self.revealer.revealed.mask(problems[0]) if problems else None
        facts = {str(fact): truth for fact, truth in self._snapshot.facts.items()}
        before = record.facts, record.reason, record.rule_error
        record.facts, record.reason = facts, problem
        if problem:
            self._count_rule_error(problem, now)
        else:
            record.rule_error = None
        self.changes.run |= before != (record.facts, record.reason, record.rule_error)

    def _count_rule_error(self, message: str, now: datetime) -> None:
        """Count a failed evaluation. Failures in a row are one error, even if their messages differ."""
        if error := self.record.rule_error:
            error = error._replace(message=message, failures=error.failures + (not error.is_reported))
        else:
            error = RuleError(message, since=now)
            self.log(now, "EVALUATION_ERROR", info=message)
            self.changes.events.append(events.FactUnreadable(message))
        self.record.rule_error = error
        if error.failures >= FAILURES_TO_REPORT:
            self._report_rule_error()

    def _report_rule_error(self) -> None:
        if (error := self.record.rule_error) and not error.is_reported:
            self.record.rule_error, self.changes.run = error._replace(is_reported=True), True
            self.changes.events.append(events.RuleKeepsFailing(error.message, error.since))

    def _time_to_next_poll(self) -> timedelta | None:
        interval, error = self.chain.spec.evaluation_interval, self.record.rule_error
        if error and not error.is_reported:
            return min(interval or ERROR_RETRY, ERROR_RETRY)
        return interval if interval and self._snapshot.polled_rules else None

    def _evaluate(self, now: datetime) -> None:
        self._evaluation_is_due, decision = False, decide(self._snapshot)
        if decision.stalled and self._failed_after_start_at():
            decision = decide(self._snapshot, despite_pauses=True)
        elif _is_last_resort(decision) and any(child.awaits_operator for child in self.children.values()):
            decision = Decision(stalled=True)
        if self._completions and _is_last_resort(decision):
            return
        if decision.end:
            self._end(decision.end, now)
        elif decision.stalled:
            self._stall(now)
        elif interval := self._time_to_next_poll():
            self._poll_at = now + interval
            self.timers.append((self._poll_at, RULES))
        for stopping in decision.stops:
            self.stop_step(stopping.step, f"stopped by the rule on line {stopping.rule.line}", now)
        for starting in decision.starts:
            self._start(starting, now)
        self._is_passing_over = False
        # If all that was started is paused, no completion will come to show that the run has stalled.
        self._evaluation_is_due = bool(decision.starts) and not self._snapshot.active

    def _failed_after_start_at(self) -> bool:
        """Tell whether a step has failed, and the only pauses are those of the steps that --start-at passed over."""
        passed_over = bool(self.record.options.start_at) and all(
            self.steps[s].skip for s in self._snapshot.paused
        )
        return passed_over and bool(self._list_steps(StepState.FAILED) or self._list_steps(StepState.STOPPED))

    def _start(self, starting: StartDecision, now: datetime) -> None:
        name, step = starting.step, self.mark_dirty(starting.step)
        step.started_after = self._sequence
        self.ensure_epoch(name)
        is_approval = name in self.chain.approvals
        if is_approval and not step.kept_from:
            # An edit may have made it one after it was assumed or skipped.
            step.pending_result, step.skip = None, False
        # --start-at passes over a pause, but never over an approval, which pauses instead.
        must_pause = is_approval if self._is_passing_over else step.pause_before
        if step.pending_result:
            self.set_state(name, StepState.RUNNING)
            self.enqueue_completion(name)
        elif must_pause:
            self.set_state(name, StepState.PAUSED)
        elif step.skip or self._is_passing_over:
            step.note = "passed over by --start-at" if self._is_passing_over else "skipped"
            step.skip, step.pause = True, step.pause or self._is_passing_over
            self.set_state(name, StepState.RUNNING)
            self.finish_without_attempt(name, Outcome(StepStatus.succeeded()), now)
        else:
            self.schedule(name, StepState.SCHEDULED, now + starting.delay if starting.delay else None)

    def _complete(self, step: StepRecord) -> None:
        result, self._evaluation_is_due = step.result, True
        if result is None:
            return
        if step.pause and not step.stopping and self.record.pending_final_state is None:
            self.set_state(step.name, StepState.PAUSED)
            return
        self._sequence += 1
        state, step.error_code, exit_status = result
        step.exit_status = self._recognised(exit_status)
        step.sequence, step.pending_result, step.stopping = self._sequence, None, False
        self.run_context |= step.run_context or {}
        self.set_state(step.name, state)

    def _stall(self, now: datetime) -> None:
        if paused := self._list_steps(StepState.PAUSED):
            cause = f"paused at {paused}"
        elif stalled := self._list_steps(StepState.STALLED):
            cause = f"the nested chain of {stalled} has stalled"
        else:
            cause = "no step is active, and no rule starts one or ends the run"
        self._enter(RunState.CHAIN_STALLED)
        self.record.reason, self.record.rule_error = self._with_problem(cause), None
        self.log(now, "CHAIN_STALLED", info=self.record.reason)
        self.changes.events.append(events.RunStalled(self.record.reason, now))

    def _end(self, ending: EndDecision, now: datetime) -> None:
        code, reason = ending.code, f"ended by the rule on line {ending.rule.line}: {ending.rule}"
        if not code and (lost := [s.name for s in self.steps.values() if s.interrupted and not s.part_of]):
            code, reason = STOPPED_CODE, f"{reason}, but a crash had cut off {listing(lost)}"
        self._close(RunState.FAILED if code else RunState.SUCCEEDED, code, self._with_problem(reason), now)

    def _close(self, state: RunState, code: int, reason: str, now: datetime) -> None:
        self.record.pending_final_state, self.record.error_code, self.record.reason = state, code, reason
        self.record.rule_error = None
        self.pending_queries, self._has_unsent_queries, self.changes.run = [], False, True
        note = "stopped with the run" if state is RunState.STOPPED else "cut off by END"
        for name in self.chain.steps:
            if (was := self.steps[name].state) not in (*COMPLETED, StepState.NOT_STARTED):
                self.stop_step(name, f"had stalled; {note}" if was is StepState.STALLED else note, now)

    def _finish(self, state: RunState, now: datetime) -> None:
        run = self.record
        self._enter(state)
        run.ended_at, run.pending_final_state, run.driver_id = now, None, None
        run.waits_for = run.wait_until = None
        run.exit_status = (
            merged_exit_status(self.steps.values(), self._sort_key)
            if state is RunState.SUCCEEDED
            else state.value
        )
        failed = self._list_steps(StepState.FAILED)
        reason = f"{run.reason}; failed: {failed}" if failed else str(run.reason)
        self.log(
            now,
            "CHAIN_RUN",
            status=state,
            error_code=run.error_code,
            exit_status=run.exit_status,
            started_at=run.started_at or now,
            info=reason,
        )
        self.changes.events.append(events.RunEnded(reason))
        if state is RunState.SUCCEEDED:
            self.changes.events.append(events.InstanceSucceeded())

    def _with_problem(self, reason: str) -> str:
        """Add the fact that could not be read, if there is one, since it may be the true cause."""
        return f"{reason}; {self.record.reason}" if self.record.reason else reason

    def _list_steps(self, state: StepState) -> str:
        return listing([name for name in self.chain.steps if self.steps[name].state is state])

    def _enter(self, state: RunState) -> None:
        self.record.state, self.changes.run = state, True


def _is_last_resort(decision: Decision) -> bool:
    """Tell whether the decision assumes that nothing more can happen, which is untrue while a result waits in line."""
    return decision.stalled or bool(decision.end and isinstance(decision.end.rule.condition, Otherwise))
