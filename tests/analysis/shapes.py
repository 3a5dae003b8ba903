"""Generate large chains of regular shapes, as rule text."""

from collections.abc import Callable

from chainflow.rules.parsing.parser import parse_rules

WIDTH = 25
Shape = Callable[[int], list[str]]


def line(size):
    return ["TRUE -> START s0", *(f"s{n - 1} SUCCEEDED -> START s{n}" for n in range(1, size))]


def parallel(size):
    return [f"TRUE -> START {', '.join(f's{n}' for n in range(size))}"]


def layers(size):
    def parents(n):
        return ", ".join(f"s{(n // WIDTH - 1) * WIDTH + (n + offset) % WIDTH}" for offset in (0, 1, 7))

    return [*parallel(WIDTH), *(f"ALL({parents(n)}) SUCCEEDED -> START s{n}" for n in range(WIDTH, size))]


def layers_with_races(size):
    racers = range(WIDTH, size - WIDTH - 1, max(1, size // 20))
    return [
        *layers(size),
        *(f"s{n} SUCCEEDED AND s{n + 1} NOT COMPLETED -> START s{n + WIDTH}" for n in racers),
    ]


def written(shape, size, handling):
    steps = [f"s{n}" for n in range(size)]
    rules = [*shape(size), "ALL(s*) SUCCEEDED -> END"]
    match handling:
        case "failures":
            rules.append("ANY(*) FAILED -> END 1")
        case "failures and stops":
            rules.append("ANY(*) FAILED OR ANY(*) STOPPED -> END 1")
        case "a handler for each step":
            rules += [f"{step} COMPLETED AND {step} NOT SUCCEEDED -> START on_{step}" for step in steps]
            rules.append("ANY(on_*) COMPLETED -> END 1")
            steps += [f"on_{step}" for step in steps]
        case "a code for each step":
            rules += [*(f"{step} FAILED -> END {step}.ERROR_CODE" for step in steps), "OTHERWISE -> END 1"]
        case "a rule for each step":
            rules += [f"{step} FAILED -> END 1" for step in steps]
        case "all but the last":
            rules.append(f"ANY({', '.join(steps[:-1])}) FAILED -> END 1")
    return steps, rules


def chain(shape, size, handling):
    steps, rules = written(shape, size, handling)
    return parse_rules(steps, "\n".join(rules))


SHAPES = [line, parallel, layers, layers_with_races]
VERDICTS = {
    "nothing": "stalls",
    "all but the last": "stalls",
    "failures": "stalls_if_stopped",
    "a rule for each step": "stalls_if_stopped",
    "failures and stops": "proved",
    "a handler for each step": "proved",
}
