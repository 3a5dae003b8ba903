"""Two schedulers work through a stream of runs, while one fault after another is done to them and their store.

None of the faults may cost a healthy run anything. The steps keep their own ledger, so the store is not its own judge.
"""

import os
import random
import signal
import time
from collections import Counter
from datetime import timedelta

from tests.project import eventually

SETTINGS = "pools: {narrow: 2}\nconnections: {db: 'sqlite://'}"
NOTE = 'echo "$CHAINFLOW_RUN $CHAINFLOW_STEP$CHAINFLOW_PARTITION" >> ledger'
TRIGGERED = """
params: {{n: {{type: int}}}}
jobs: {{{0}_job: {{trigger: {{event: {0}}}, overlap: allow, params: {{n: '{{{{ trigger.key }}}}'}}}}}}
"""
ORDER = f"""
connection: db
steps:
  take: {{shell: '{NOTE}', once: true}}
  long: {{shell: '{NOTE}; sleep $((CHAINFLOW_PARAM_N % LONGEST)).3', once: true, timeout: 1h}}
  pack: {{shell: '{NOTE}; sleep 0.1', partition: {{values: [1, 2]}}, pool: narrow}}
  bill: {{chain: invoice}}
  paid: {{wait: {{event: paid, key: '{{{{ n }}}}'}}, timeout: 1d}}
  ship: {{shell: '{NOTE}', once: true}}
rules: |
  TRUE -> START take
  take SUCCEEDED -> START long, pack, bill, paid
  ALL(long, pack, bill, paid) SUCCEEDED -> AFTER 00:00:01 START ship
  ship SUCCEEDED AND EXISTS (SELECT 1) -> END
  OTHERWISE -> END 1
"""
INVOICE = """
params: {n: {type: int}}
steps:
  signed: {wait: {file: 'signed/{{ n }}', steady: 0s, poll: 0.2s}, timeout: 1d}
  write: {python: 'saving:work', once: true}
rules: [TRUE -> START write, write SUCCEEDED -> START signed, signed SUCCEEDED -> END, OTHERWISE -> END 1]
"""
SAVING = """
import time

def work(context):
    with open("ledger", "a") as ledger:
        print(context.run_id, context.step, file=ledger)
    for page in range(3):
        context.step_context["page"] = page
        context.save()
        time.sleep(0.1)
"""
ONE_STEP = f"steps: {{s: {{shell: '{NOTE}'}}}}\nrules: [TRUE -> START s, s COMPLETED -> END s.ERROR_CODE]\n"
A_THEN_B = "rules: [TRUE -> START a, a COMPLETED -> START b, b COMPLETED -> END b.ERROR_CODE]"
POISONED = f"""
steps:
  a: {{wait: {{file: 'odd/*', steady: 0s}}}}
  b: {{run: 'echo {{{{ steps.a.output.path }}}}', partition: {{values: ['{"é" * 4000}', '{{{{ steps.a.output.path }}}}']}}}}
{A_THEN_B}
"""
PLANTED = f"steps: {{a: {{run: 'true'}}, b: {{run: 'true'}}}}\n{A_THEN_B}"
CHAINS = {
    "order": TRIGGERED.format("order") + ORDER,
    "invoice": INVOICE,
    "thanks": ONE_STEP + "jobs: {follower: {trigger: {job: order_job}}}",
    "pulse": ONE_STEP + "jobs: {pulse_job: {schedule: 'FREQ=SECONDLY;INTERVAL=3'}}",
    "poisoned": TRIGGERED.format("poisoned") + POISONED,
    "planted": TRIGGERED.format("planted") + PLANTED,
}
# What each run of a healthy chain writes to the ledger.
WORK = {
    "order": ["take", "long", "pack1", "pack2", "ship"],
    "invoice": ["write"],
    "thanks": ["s"],
    "pulse": ["s"],
}
CLOCK_OFFSETS = (-600, -30, 0, 45, 7200)
PATIENCE_SECONDS = 180


class MixedFaults:
    """`longest` is how many seconds a fault or a step may last. Keep it under half of PostgreSQL's lease."""

    def __init__(self, daemons, clock, postgres, seed, longest):
        self._daemons, self._project, self._clock, self._postgres = daemons, daemons.project, clock, postgres
        self._seed, self._random, self._longest = seed, random.Random(seed), longest
        self._offset = 0
        self._sent = Counter()
        self._unpaid = []
        self._pair = []
        self.faults = [self.hold_the_lock, self.set_the_clock, self.replace, self.freeze, self.break_a_file]
        self.faults += [
            self.start_sick_runs,
            *([self.drop_connections, self.restart_postgres] if postgres else []),
        ]

    def play(self, rounds):
        """Does each fault once in every round, checks all that was promised, and returns what happened."""
        self._write_workspace()
        self._pair = [self._start_scheduler() for _ in range(2)]
        happened = Counter()
        for _ in range(rounds):
            for fault in self._random.sample(self.faults, len(self.faults)):
                self._feed()
                fault()
                happened[fault.__name__.replace("_", " ")] += 1
        self._finish()
        self._check()
        return happened + Counter({"healthy runs": len(self._healthy_runs())})

    def hold_the_lock(self):
        with self._daemons.store.write():
            self._pause(most=8)  # PostgreSQL would cut us off after 10 seconds.

    def set_the_clock(self):
        self._offset = self._random.choice([each for each in CLOCK_OFFSETS if each != self._offset])
        self._clock.set(timedelta(seconds=self._offset))

    def replace(self):
        which = self._random.randrange(2)
        self._pair[which].terminate()
        self._pair[which] = self._start_scheduler()

    def freeze(self):
        victim = self._random.choice(self._pair)
        victim.send_signal(signal.SIGSTOP)
        self._pause()
        victim.send_signal(signal.SIGCONT)

    def break_a_file(self):
        name = self._random.choice(["chains/order.yaml", "chains/invoice.yaml", "chainflow.yaml"])
        good = self._project.read(name)
        self._save(name, f"{good}\n  : [half saved")
        self._feed()
        time.sleep(1)  # For the schedulers to notice.
        self._pause()
        self._save(name, good)

    def start_sick_runs(self):
        for chain in ("poisoned", "planted"):
            self._start(chain)
        self._daemons.send("paid", "half an emoji: \ud83d", "a NUL: \0", "é" * 4000)
        self._daemons.send("order", "no number: \ud83d")

    def drop_connections(self):
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        for _ in range(5):
            self._daemons.rows(f"SELECT pg_terminate_backend(pid) {others}")
            time.sleep(self._random.uniform(0, 0.2))

    def restart_postgres(self):
        self._postgres.crash()
        self._pause(most=5)
        assert self._postgres.start()

    def _pause(self, most=None):
        # Most are short, as in life.
        time.sleep(min(most or self._longest, self._longest) * max(0.2, self._random.random() ** 3))

    def _save(self, name, text):
        self._project.write("saved", text).replace(self._project.root / name)

    def _write_workspace(self):
        for name, text in CHAINS.items():
            self._project.chain(text, name)
        self._project.write("chainflow.yaml", SETTINGS)
        self._project.write("saving.py", SAVING)
        self._project.write(os.fsdecode("odd/Müller.csv".encode("latin-1")), "")

    def _start_scheduler(self):
        seed = f"{self._seed} {len(self._daemons.started)}"
        return self._daemons.scheduler(
            BUSY_SECONDS="1", PLANTED="planted", MISHAPS=seed, LONGEST=str(self._longest)
        )

    def _start(self, chain):
        self._sent[chain] += 1
        self._daemons.send(chain, self._sent[chain])

    def _feed(self):
        """Starts an order and lets some go on, so that the next fault meets runs in every state."""
        self._start("order")
        self._unpaid.append(self._sent["order"])
        while self._unpaid and self._random.random() < 0.5:
            self._pay(self._unpaid.pop(self._random.randrange(len(self._unpaid))))
        time.sleep(self._random.uniform(0, self._longest / 4))
        # So that the faults add up to no more than a lease.
        if self._postgres:
            ours = f"pid IN {tuple(each.pid for each in self._pair)}"
            short = f"SELECT 1 FROM drivers WHERE {ours} AND lease_ends_at < now() + interval '22 seconds'"
            eventually(lambda: not self._daemons.rows(short))

    def _pay(self, number):
        self._daemons.send("paid", number)
        self._project.write(f"signed/{number}", "")

    def _finish(self):
        for number in self._unpaid:
            self._pay(number)
        self._project.cli(
            "disable", "pulse_job", "--db", self._daemons.location, "--workspace", self._project.root
        )
        ended = "SELECT chain_name FROM runs WHERE ended_at IS NOT NULL AND chain_name <> 'pulse'"
        live = "SELECT 1 FROM runs WHERE ended_at IS NULL"
        wanted = self._sent + Counter(dict.fromkeys(["invoice", "thanks"], self._sent["order"]))

        def is_over():
            self._check_that_none_has_failed()
            return Counter(self._daemons.column(ended)) >= wanted and not self._daemons.rows(live)

        eventually(is_over, PATIENCE_SECONDS)
        assert Counter(self._daemons.column(ended)) == wanted
        for scheduler in self._pair:
            scheduler.terminate()
        assert {scheduler.wait(PATIENCE_SECONDS) for scheduler in self._daemons.started} == {0}

    def _healthy_runs(self):
        rows = self._daemons.rows("SELECT id, chain_name, state, reason FROM runs")
        return [row for row in rows if row[1] in WORK]

    def _check_that_none_has_failed(self):
        bad = [row for row in self._healthy_runs() if row[2] not in ("QUEUED", "RUNNING", "SUCCEEDED")]
        assert not bad, bad

    def _check(self):
        executed = Counter(self._project.read("ledger").splitlines())
        expected = Counter(f"{run} {step}" for run, chain, *_ in self._healthy_runs() for step in WORK[chain])
        assert executed == expected, (executed - expected, expected - executed)
        assert self._daemons.rows("SELECT run_id FROM log WHERE operation = 'RECOVER'") == []
        reasons = self._daemons.rows("SELECT DISTINCT state, reason FROM runs WHERE chain_name = 'planted'")
        assert reasons == [("FAILED", "chainflow could not carry it on: RuntimeError: a planted error")]
        for scheduler in self._daemons.started:
            errors = [
                line for line in self._daemons.said(scheduler).splitlines() if line.startswith("Traceback")
            ]
            planted = self._daemons.said(scheduler).count("\nRuntimeError: a p")
            assert len(errors) == planted, self._daemons.said(scheduler)
