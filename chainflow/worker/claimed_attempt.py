"""One attempt that a worker has claimed, until the store has its result or the worker is fenced out."""

import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy import Connection

from chainflow.engine.runtime import ownership
from chainflow.executors.local import AttemptKey, SupervisorPool
from chainflow.executors.messages import Lease, StopSignal
from chainflow.executors.remote_state import RemoteAttemptState
from chainflow.protocols.attempts import DriverReply, Outcome, OutputRequest, ProgressUpdate
from chainflow.store.queries import remote_attempts, remote_logs
from chainflow.store.queries.remote_attempts import DriverInstruction, RemoteAttempt

# So that a torrent of output cannot keep a worker from renewing its leases.
_PIECES_AT_ONCE = 8


class ClaimedAttempt:
    def __init__(
        self, placement: RemoteAttempt, executor: SupervisorPool, lease: timedelta, spool: Path
    ) -> None:
        self.record = placement
        self.key = AttemptKey(placement.run_id, placement.id)
        self.log_file = spool / f"{placement.id}.log"
        self.log_name = ""
        self.state = RemoteAttemptState()
        self.is_fenced = False
        # Something is waiting on what it has to say, so that goes out at once.
        self.is_urgent = False
        self._executor = executor
        self._lease = lease
        self._renew_at = self._next_renewal()
        self._stored = placement.report_number
        self._shipped = 0
        self._order: str | None = None
        self._is_waiting = False

    def __str__(self) -> str:
        return f"{self.record.step_name} of run {self.record.run_id}"

    @property
    def is_done(self) -> bool:
        return self.state.outcome is not None and not self.is_urgent

    def handle_message(self, message: ProgressUpdate | OutputRequest | Outcome) -> None:
        self.state = self.state.after(message)
        self.record.report_number += 1
        self._is_waiting = self.state.wants_answer
        self.is_urgent |= self._is_waiting or self.state.outcome is not None

    def report(self, db: Connection) -> None:
        """Bring the store up to date: the log first, so that it is whole by the time the result is seen."""
        is_shipped = self._ship_log(db)
        if self.state.outcome and not is_shipped:
            if time.monotonic() >= self._renew_at:
                self._store(db, self._stored, urgent=False)
            return
        if self._stored < self.record.report_number or time.monotonic() >= self._renew_at:
            self.record.report = self.state.as_json()
            self._store(db, self.record.report_number, urgent=self.is_urgent)
        self.is_urgent = False

    def apply_instruction(self, instruction: DriverInstruction | None) -> None:
        if instruction is None:
            self._fence()
            return
        if instruction.stop_signal and instruction.stop_signal != self._order:
            self._order = instruction.stop_signal
            self._executor.send(self.key, StopSignal(instruction.stop_signal))
        if (
            self._is_waiting
            and instruction.reply
            and instruction.acknowledged_number == self.record.report_number
        ):
            self._is_waiting = False
            self._executor.send(self.key, DriverReply(*instruction.reply))

    def expire_lease(self) -> None:
        """The step is killed, and counts as cut off."""
        self._executor.send(self.key, Lease.of(timedelta()))

    def _store(self, db: Connection, number: int, *, urgent: bool) -> None:
        lease = Lease.of(self._lease)
        if remote_attempts.save_report(db, self.record, number, self._lease, urgent=urgent):
            self._stored, self._renew_at = number, self._next_renewal()
            self._executor.send(self.key, lease)
        else:
            self._fence()

    def _fence(self) -> None:
        self.is_fenced = True
        self.expire_lease()

    def _next_renewal(self) -> float:
        return time.monotonic() + ownership.renewal_interval(self._lease).total_seconds()

    def _ship_log(self, db: Connection) -> bool:
        """Says whether it has caught up."""
        with suppress(FileNotFoundError), self.log_file.open("rb") as stream:
            stream.seek(self._shipped)
            for _ in range(_PIECES_AT_ONCE):
                if not (content := stream.read(remote_logs.PIECE_BYTES)):
                    return True
                remote_logs.put(db, self.record.run_id, self.log_name, self._shipped, content)
                self._shipped += len(content)
            return False
        return True
