"""Resolve and check the other chains that a chain refers to: those nested in it, and its deadlines' fallbacks."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from chainflow import templates
from chainflow.definitions.chain import Chain
from chainflow.definitions.model import Mistake
from chainflow.protocols.errors import BadInput, InvalidDefinition, Problem, suggest

MAX_NESTING = 16


def with_children(chain: Chain, find: Callable[[str], Chain]) -> Chain:
    """Return the chain with its nested chains attached. Raises InvalidDefinition.

    `find` returns a chain by the name that a step gives it, or raises Mistake.
    """
    children: dict[str, Chain] = {}
    problems: list[Problem] = []
    for name, step in chain.steps.items():
        if step.chain is None:
            continue
        position = chain.document.value_position(["steps", name, chain.spec.steps[name].kind])
        try:
            children[name] = find(step.chain)
            if children[name].spec.needs:
                raise Mistake(
                    f"{children[name].name} has needs, so it cannot be nested. Move its needs to this chain,"
                    f" or remove this step and write needs: [{children[name].name}].",
                    code="nested-needs",
                )
            if step.skip and children[name].approvals:
                raise Mistake(
                    f"{children[name].name} holds an approval, which only people can pass, so this step cannot"
                    " be skipped. Give it 'skip: false'."
                )
            problems += _param_problems(chain, name, children[name])
        except Mistake as mistake:
            problems.append(Problem(position, str(mistake), mistake.code))
        except InvalidDefinition as error:
            first = error.problems[0]
            message = f"the nested chain is invalid: {first.position}: {first.message}"
            problems.append(Problem(position, message, first.code))
        if problems and problems[-1].code == "recursion":
            break  # Each further way round the circle would be walked anew.
    if problems:
        raise InvalidDefinition(problems)
    return replace(chain, children=children) if children else chain


def _param_problems(chain: Chain, step: str, child: Chain) -> Iterator[Problem]:
    """Check a step's `params` against its nested chain, which also inherits the parent's of the same name."""
    given, declared = chain.steps[step].params, child.spec.params
    for name, text in given.items():
        path = ["steps", step, "params", name]
        if name not in declared:
            message = f"{child.name} has no parameter '{name}'. {suggest(name, declared, 'parameters')}"
            yield Problem(chain.document.key_position(path), message)
        elif not templates.is_template(text):
            try:
                declared[name].read(text)
            except ValueError as error:
                yield Problem(chain.document.value_position(path), str(error))
    if chain.steps[step].partition and not any(
        "partition" in templates.names_used(text) for text in given.values()
    ):
        example = f'params: {{{next(iter(declared), "part")}: "{{{{ partition }}}}"}}'
        advice = (
            f"Pass the part's value, like {example}."
            if declared
            else f"Give {child.name} a parameter, and pass it the part's value."
        )
        message = f"every part would run {child.name} with the same parameters. {advice}"
        yield Problem(chain.document.key_position(["steps", step, "partition"]), message)
    for name, param in declared.items():
        if param.default is None and name not in given and name not in chain.spec.params:
            message = f"{child.name} has no default for '{name}', so this step must give it under 'params'."
            yield Problem(chain.document.key_position(["steps", step]), message)


def missing_fallbacks(chain: Chain, find: Callable[[str], object]) -> Iterator[Problem]:
    """Yield a problem for each fallback that is this chain itself, or for which `find` raises BadInput."""
    owners = [
        ((), chain.spec.deadline),
        *((("jobs", name), job.deadline) for name, job in chain.spec.jobs.items()),
        *((("steps", name), step.deadline) for name, step in chain.steps.items()),
    ]
    for path, deadline in owners:
        for index, tier in enumerate(deadline.alerts if deadline else ()):
            if tier.start is None:
                continue
            position = chain.document.value_position([*path, "deadline", "alerts", index, "start"])
            if tier.start.casefold() == chain.name.casefold():
                yield Problem(position, "a chain cannot be its own fallback. Name another.", "recursion")
                continue
            try:
                find(tier.start)
            except BadInput as error:
                yield Problem(position, str(error), "missing-chain")
