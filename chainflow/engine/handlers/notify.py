"""Handle `notify` steps, which succeed as soon as their message is in the outbox."""

from chainflow.engine.handlers.base import StepHandler
from chainflow.engine.runtime import notifications
from chainflow.engine.runtime.tick import Tick
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.template_values import idempotency_key
from chainflow.protocols.attempts import Outcome
from chainflow.protocols.states import StepStatus


class NotifyHandler(StepHandler):
    def begin(self, run: LiveRun, step: str, tick: Tick) -> None:
        key = f"{idempotency_key(run, step)} {run.steps[step].epoch}"
        tick.outbox_changed |= notifications.queue_step_message(tick.tx, run, step, key, tick.now)
        run.begin_attempt(step, tick.now)
        run.end_attempt(step, Outcome(StepStatus.succeeded()), tick.now)
