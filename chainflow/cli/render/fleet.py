"""The workers and their queues, for `status`."""

from chainflow.api.admin.workers import Fleet
from chainflow.cli.options import command_line
from chainflow.cli.render.text import coloured, elapsed, heading, local_time, strip_control_codes, table
from chainflow.protocols.errors import counted


def lines(fleet: Fleet) -> list[str]:
    """None where workers are not in use."""
    roster, queues = fleet.roster, fleet.roster.queues.values()
    if not (roster.workers or queues):
        return []
    workers = [
        (
            f"{worker.pid}@{worker.host}",
            ", ".join(worker.queues) or "none: it is stopping",
            f"{roster.busy[worker.id]} of {worker.capacity}",
            local_time(worker.started_at),
        )
        for worker in roster.workers
    ]
    loads = [(q.name, q.workers, q.running, q.waiting, elapsed(q.waiting_since, fleet.at)) for q in queues]
    return [
        heading("Workers"),
        *(table(("WORKER", "QUEUES", "RUNNING", "SINCE"), workers, indent="  ") if workers else ["  none"]),
        heading("Queues"),
        *table(("QUEUE", "WORKERS", "RUNNING", "WAITING", "LONGEST WAIT"), loads, indent="  "),
        *(
            f"{coloured('warning')}: the queue {strip_control_codes(q.name)} has no worker,"
            f" and holds {counted(q.waiting, 'step')}. To start one: {command_line('worker', '--queue', q.name)}"
            for q in queues
            if q.waiting and not q.workers
        ),
    ]
