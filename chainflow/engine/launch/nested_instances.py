"""Find the instances that a run's `chain` steps and their parts have had."""

from collections.abc import Iterator

from sqlalchemy import Connection

from chainflow.definitions.chain import Chain
from chainflow.engine.launch.identity import nested_identity
from chainflow.protocols.records import InstanceRecord
from chainflow.store.queries import instances


def nested_instance(tx: Connection, chain: Chain, parent: InstanceRecord, name: str) -> InstanceRecord | None:
    """Find the instance of a `chain` step or a part. If the step has been renamed, it is there under the old name."""
    child, step = chain.child(name), chain.chain_step_of(name) or name
    renamed = (
        instance
        for instance, old in _of_chain(tx, parent, child)
        if chain.chain_step_of(old) is None
        and (not chain.steps[step].partition or step + _label(old) == name)
    )
    return instances.find(tx, child.name, nested_identity(parent.id, chain, name).key) or next(renamed, None)


def parts_with_instances(tx: Connection, chain: Chain, parent: InstanceRecord, step: str) -> Iterator[str]:
    """Yield today's name for each part of a `chain` step that has had a nested run."""
    for _, old in _of_chain(tx, parent, chain.children[step]):
        owner = chain.chain_step_of(old)
        if owner in (step, None) and (label := old[len(step) :] if owner else _label(old)):
            yield step + label


def _of_chain(tx: Connection, parent: InstanceRecord, child: Chain) -> Iterator[tuple[InstanceRecord, str]]:
    """Yield each instance of the chain in this parent, with the name that its step or part had."""
    for instance in instances.nested_in(tx, parent.id):
        if instance.chain_name == child.name:
            yield instance, instance.identity["(step)"]


def _label(name: str) -> str:
    """Return `[north]` for `region[north]`, and nothing for a step."""
    return "".join(name.partition("[")[1:])
