"""What `--plan` prints."""

from chainflow.api.runs import plan
from chainflow.cli.render.text import heading, inert, print_json, say, table
from chainflow.engine.launch.open import PreparedRun


def print_plan(opening: PreparedRun, output: str) -> None:
    if output == "json":
        print_json(plan.as_json(opening))
        return
    say(plan.headline(opening), "", *table(("STEP", "PLAN", "WHY"), plan.rows(opening)))
    if opening.refusal_reasons:
        say(
            heading("As it stands, it would be refused:"),
            *(f"  {inert(line)}" for line in opening.refusal_reasons),
        )
