"""Pass one attempt's messages between its supervisor and the store."""

import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy import Connection

from chainflow.engine.runtime import ownership
from chainflow.executors.messages import Lease, StopSignal
from chainflow.executors.remote_state import RemoteAttemptState
from chainflow.executors.supervisor_pool import AttemptKey, SupervisorPool
from chainflow.protocols.attempts import DriverReply, Outcome, OutputRequest, ProgressUpdate
from chainflow.store.queries import remote_attempts, remote_logs
from chainflow.store.queries.remote_attempts import DriverInstruction, RemoteAttempt

# So that a flood of output cannot keep a worker from renewing its leases.
_PIECES_AT_ONCE = 8


class ClaimedAttempt:
    """A worker holds a claimed attempt until the store has its result, or the worker is fenced out."""

    def __init__(
        self, record: RemoteAttempt, supervisors: SupervisorPool, lease: timedelta, spool: Path
    ) -> None:
        self.record = record
        self.key = AttemptKey(record.run_id, record.id)
        self.log_file = spool / f"{record.id}.log"
        self.log_name = ""
        self.state = RemoteAttemptState()
        self.is_fenced = False
        # The step or its driver is waiting on the next report, so that goes out at once.
        self.is_urgent = False
        self._supervisors = supervisors
        self._lease = lease
        self._renew_at = self._next_renewal()
        self._saved_number = record.report_number
        self._uploaded_bytes = 0
        self._stop_signal: str | None = None
        self._awaits_reply = False

    def __str__(self) -> str:
        return f"{self.record.step_name} of run {self.record.run_id}"

    @property
    def is_done(self) -> bool:
        return self.state.outcome is not None and not self.is_urgent

    def handle_message(self, message: ProgressUpdate | OutputRequest | Outcome) -> None:
        self.state = self.state.after(message)
        self.record.report_number += 1
        self._awaits_reply = self.state.awaits_reply
        self.is_urgent |= self._awaits_reply or self.state.outcome is not None

    def report(self, db: Connection) -> None:
        """Bring the store up to date: the log first, so that it is whole by the time the result is seen."""
        is_uploaded = self._upload_log(db)
        if self.state.outcome and not is_uploaded:
            if time.monotonic() >= self._renew_at:
                self._save_report(db, self._saved_number, urgent=False)
            return
        if self._saved_number < self.record.report_number or time.monotonic() >= self._renew_at:
            self.record.report = self.state.as_json()
            self._save_report(db, self.record.report_number, urgent=self.is_urgent)
        self.is_urgent = False

    def apply_instruction(self, instruction: DriverInstruction | None) -> None:
        """Pass the driver's stop signal or reply on to the supervisor. None means that we are fenced out."""
        if instruction is None:
            self._fence()
            return
        if instruction.stop_signal and instruction.stop_signal != self._stop_signal:
            self._stop_signal = instruction.stop_signal
            self._supervisors.send(self.key, StopSignal(instruction.stop_signal))
        if (
            self._awaits_reply
            and instruction.reply
            and instruction.acknowledged_number == self.record.report_number
        ):
            self._awaits_reply = False
            self._supervisors.send(self.key, DriverReply(*instruction.reply))

    def expire_lease(self) -> None:
        """End the lease now, so that the supervisor kills the step and it counts as interrupted."""
        self._supervisors.send(self.key, Lease.of(timedelta()))

    def _save_report(self, db: Connection, number: int, *, urgent: bool) -> None:
        lease = Lease.of(self._lease)
        if remote_attempts.save_report(db, self.record, number, self._lease, urgent=urgent):
            self._saved_number, self._renew_at = number, self._next_renewal()
            self._supervisors.send(self.key, lease)
        else:
            self._fence()

    def _fence(self) -> None:
        self.is_fenced = True
        self.expire_lease()

    def _next_renewal(self) -> float:
        return time.monotonic() + ownership.renewal_interval(self._lease).total_seconds()

    def _upload_log(self, db: Connection) -> bool:
        """Store the next pieces of the log, and return whether that was all of it."""
        with suppress(FileNotFoundError), self.log_file.open("rb") as stream:
            stream.seek(self._uploaded_bytes)
            for _ in range(_PIECES_AT_ONCE):
                if not (content := stream.read(remote_logs.PIECE_BYTES)):
                    return True
                remote_logs.put(db, self.record.run_id, self.log_name, self._uploaded_bytes, content)
                self._uploaded_bytes += len(content)
            return False
        return True
