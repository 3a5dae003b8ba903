"""What `--plan` prints."""

from chainflow.api.runs import plan
from chainflow.cli.render.text import heading, inert, print_json, say, table
from chainflow.engine.launch.open import Opening


def print_plan(opening: Opening, output: str) -> None:
    if output == "json":
        print_json(plan.as_json(opening))
        return
    say(plan.headline(opening), "", *table(("STEP", "PLAN", "WHY"), plan.rows(opening)))
    if opening.objections:
        say(
            heading("As it stands, it would be refused:"),
            *(f"  {inert(line)}" for line in opening.objections),
        )
