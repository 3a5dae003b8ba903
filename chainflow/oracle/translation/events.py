"""Translate what an event step waits for, or what starts an event job."""

import posixpath

from chainflow.oracle.catalog.entries import Entry
from chainflow.oracle.plsql.names import read_name, read_names
from chainflow.oracle.plsql.source import Text
from chainflow.oracle.translation.draft import ChainDraft, Keys, verbatim
from chainflow.oracle.translation.passwords import masked
from chainflow.oracle.translation.rule_text import printable


def wait_keys(listener: Entry, schedule: Text | None, draft: ChainDraft) -> Keys:
    """Return the keys of a `wait` or a `trigger`. With no event schedule, the listener names its queue itself."""
    source = (draft.catalog.find("schedule", read_name(schedule)) if schedule else None) or listener
    spec = source.attributes.get("queue_spec") or schedule
    queue = next(iter(read_names(spec) if isinstance(spec, Text) else ()), listener.name)
    who = f"{listener.kind} {listener.name.written}"
    if watcher := draft.catalog.find("file watcher", queue):
        path = printable(posixpath.join(watcher.text("directory_path"), watcher.text("file_name")))
        keys = {"file": verbatim(path), **draft.duration(watcher, "steady_state_duration", "steady")}
        keys |= draft.count(watcher, "min_file_size", "min_size")
        message = f"{who} now watches {path} on the machine that runs the chain."
    else:
        event = read_name(schedule) if schedule else queue
        keys = {"event": listener.name.written if event.unknown else event.written}
        message = f"{who} listened to a queue. Have the sender run: chainflow event {keys['event']}"
    if condition := source.text("event_condition"):
        message += f" (Oracle's condition, now unchecked: {masked(printable(condition))})"
    draft.remark(listener.name.span, "event", message)
    return keys
