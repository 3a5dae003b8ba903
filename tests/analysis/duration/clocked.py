"""Play a chain through the engine's own run state, with a clock, slots and steps that take random times."""

import heapq
import itertools
import math
from collections import Counter
from datetime import timedelta
from functools import partial

from chainflow.engine.restart.initial_steps import fresh_steps
from chainflow.engine.state.outcomes import finish_parent_step, record_outcome
from chainflow.engine.state.run import LiveRun
from chainflow.protocols.attempts import Outcome, timed_out
from chainflow.protocols.records import RunRecord
from chainflow.protocols.states import StepStatus
from tests.engine.bench import NOON

# What stands for "any time" where a step has no timeout.
LONG = timedelta(days=1)
MOST_POLLS = 400
CODES, EXIT_STATUSES = [1, 2, 3, 124], [None, None, "EMPTY", "OTHER"]


class ClockedRuns:
    """`seconds` is how long the outermost run took. Slots go to waiting steps in any order."""

    def __init__(self, chain, pools, rng):
        self.rng, self.pools, self.now = rng, pools, NOON
        self.failure_rate, self.truth_rate = rng.choice([0, 0.2, 0.5, 0.9]), rng.choice([0, 0.5, 1])
        self.events, self.numbers, self.runs, self.waiting = [], itertools.count(), [], []
        # For each attempt in a process: its slots, and when it has been or will be told to end.
        self.working, self.taken, self.polls = {}, Counter(), 0
        root = self.open(chain)
        self.settle()
        while self.events and not root.record.ended_at and self.polls < MOST_POLLS:
            self.now, _, _, event = heapq.heappop(self.events)
            event()
            self.settle()
        self.has_ended = bool(root.record.ended_at)
        self.seconds = (self.now - NOON).total_seconds() if self.events or self.has_ended else math.inf

    def at(self, moment, event):
        heapq.heappush(self.events, (moment, self.rng.random(), next(self.numbers), event))

    def up_to(self, longest):
        return longest * self.rng.choice([1, 1, 1, 1, 0, self.rng.randrange(1000) / 1000])

    def open(self, chain, parent=None, step=None):
        record = RunRecord(
            id=len(self.runs) + 1, instance_id=1, generation="g", chain_name="c", digest="d", parent_step=step,
            params={"mode": self.rng.choice("12")} if chain.spec.params else {},
            planned_at=NOON, timezone="UTC", user_name="oncall", created_at=NOON,
        )  # fmt: skip
        self.runs.append(run := LiveRun(record, chain, fresh_steps(chain), []))
        if parent:
            parent.attach_child(step, run)
        run.begin(self.now)
        return run

    def settle(self):
        while any([self.advance(run) for run in reversed(self.runs)]) or self.give_slot():  # noqa: C419
            pass

    def advance(self, run):
        """Do one thing that the run asks for, as a driver would. Return whether there was any."""
        run.process_completions(self.now)
        while run.timers:
            due_at, name = run.timers.popleft()
            self.at(due_at, partial(self.on_timer, run, name))
        if run.pending_queries:
            answers = {query: [1] * (self.rng.random() < self.truth_rate) for query in run.pending_queries}
            run.receive_query_results(answers, [], self.now)
        elif run.to_interrupt:
            self.interrupt(run, run.to_interrupt.popleft())
        elif run.to_begin:
            self.begin(run, run.to_begin.popleft())
        elif run.record.ended_at and run.parent and run in run.parent.children.values():
            finish_parent_step(run, run.parent, self.now)
        else:
            return False
        return True

    def on_timer(self, run, name):
        self.polls += not name
        run.on_timer(name, self.now)

    def begin(self, run, name):
        if not run.is_ready(name):
            return
        step = run.definition(name)
        if run.is_partitioned(name) and step.partition.values:
            run.begin_attempt(name, self.now)
            run.split(name, [(value, value) for value in step.partition.values], self.now)
        elif step.needs_process:
            self.waiting.append((run, name))
        else:
            run.begin_attempt(name, self.now, limit=step.timeout)
            if step.chain:
                self.open(run.chain.children[name], run, name)
            elif not step.timeout or self.rng.random() >= self.failure_rate:
                self.end_at(
                    self.now + self.up_to(step.timeout or LONG), run, name, Outcome(StepStatus.succeeded())
                )

    def slots(self, run, name):
        step, part_of = run.definition(name), run.steps[name].part_of
        sizes = {run: run.chain.spec.max_parallel, step.pool: self.pools.get(step.pool)}
        return sizes | {(run, part_of): part_of and step.partition.max_parallel}

    def give_slot(self):
        self.waiting = [(run, name) for run, name in self.waiting if run.is_ready(name)]
        self.rng.shuffle(self.waiting)
        for run, name in self.waiting:
            if all(not size or self.taken[slot] < size for slot, size in self.slots(run, name).items()):
                self.work(run, name)
                return True
        return False

    def work(self, run, name):
        step, rng = run.definition(name), self.rng
        run.begin_attempt(name, self.now)
        self.taken.update(self.slots(run, name).keys())
        self.working[run, name] = self.now + (step.timeout or LONG)
        if step.timeout and rng.random() < self.failure_rate / 2:
            self.end_at(
                self.now + step.timeout + self.up_to(step.stop_grace), run, name, timed_out(step.timeout)
            )
        else:
            self.end_at(self.now + self.up_to(step.timeout or LONG), run, name, self.any_outcome(run, name))

    def any_outcome(self, run, name):
        exit_status = self.rng.choice(EXIT_STATUSES)
        if self.rng.random() < self.failure_rate / 2:
            return Outcome(StepStatus.failed(self.rng.choice(CODES), exit_status))
        ranges = run.is_partitioned(name) and run.definition(name).partition.ranges
        parts = ranges and [(str(number), number) for number in range(ranges.parts)]
        return Outcome(StepStatus.succeeded(exit_status), output=parts or None)

    def interrupt(self, run, name):
        step = run.definition(name)
        if name in run.children:
            run.children[name].stop("told to", self.now)
        elif name in run.attempts and not step.needs_process:
            stopped = Outcome(StepStatus.stopped())
            run.end_attempt(name, stopped if run.steps[name].stopping else timed_out(step.timeout), self.now)
        elif name in run.attempts and self.now <= self.working[run, name]:
            outcome = self.rng.choice([Outcome(StepStatus.stopped()), self.any_outcome(run, name)])
            self.end_at(self.now + self.up_to(step.stop_grace), run, name, outcome)

    def end_at(self, moment, run, name, outcome):
        attempt = run.attempts[name]

        def end():
            if run.attempts.get(name) is attempt:
                if self.working.pop((run, name), None):
                    self.taken.subtract(self.slots(run, name).keys())
                record_outcome(run, name, outcome, self.now)

        self.at(moment, end)
