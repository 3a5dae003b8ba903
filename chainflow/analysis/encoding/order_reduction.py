"""Find the steps whose times of completion cannot matter, so that the solver need not choose them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from chainflow.analysis.monotonicity import Monotonicity
from chainflow.rules.syntax import Rule


def untimed_steps(
    start_rules: Mapping[str, Sequence[Rule]],
    monotonicity: Mapping[Rule, Monotonicity],
    compared: Collection[str],
) -> list[str]:
    """The steps that lead neither to a compared step nor to a cycle, each after those that can start it.

    Any run can be rearranged so that they complete last and in this order, with the same rules firing.
    They are peeled off the far end of the graph: a step goes once every rule that reads it has gone,
    and a rule once every step that it starts has.
    """
    targets = Counter(rule for rules in start_rules.values() for rule in rules)
    readers = Counter(step for rule in targets for step in monotonicity[rule].steps)
    position = {step: index for index, step in enumerate(start_rules)}
    removed = [step for step in reversed(position) if not readers[step] and step not in compared]
    for step in removed:
        for rule in start_rules[step]:
            targets[rule] -= 1
            if targets[rule]:
                continue
            for read in sorted(monotonicity[rule].steps, key=position.__getitem__, reverse=True):
                readers[read] -= 1
                if not readers[read] and read not in compared:
                    removed.append(read)
    return removed[::-1]
