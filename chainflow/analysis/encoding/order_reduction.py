"""Find the steps whose times of completion cannot matter, so that the solver need not choose them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from chainflow.analysis.monotonicity import Trend
from chainflow.rules.syntax import Rule


def untimed_steps(
    starters: Mapping[str, Sequence[Rule]], trends: Mapping[Rule, Trend], compared: Collection[str]
) -> list[str]:
    """The steps that lead neither to a compared step nor to a cycle, each after those that can start it.

    Any run can be rearranged so that they complete last and in this order, with the same rules firing.
    They are peeled off the far end of the graph: a step goes once every rule that reads it has gone,
    and a rule once every step that it starts has.
    """
    targets = Counter(rule for rules in starters.values() for rule in rules)
    readers = Counter(step for rule in targets for step in trends[rule].steps)
    position = {step: index for index, step in enumerate(starters)}
    peeled = [step for step in reversed(position) if not readers[step] and step not in compared]
    for step in peeled:
        for rule in starters[step]:
            targets[rule] -= 1
            if targets[rule]:
                continue
            for read in sorted(trends[rule].steps, key=position.__getitem__, reverse=True):
                readers[read] -= 1
                if not readers[read] and read not in compared:
                    peeled.append(read)
    return peeled[::-1]
