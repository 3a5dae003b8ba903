"""What `--plan` prints."""

from chainflow.api.runs import plan
from chainflow.cli.render.text import echo, heading, print_json, strip_control_codes, table
from chainflow.engine.launch.open import PreparedRun


def print_plan(opening: PreparedRun, output: str) -> None:
    if output == "json":
        print_json(plan.as_json(opening))
        return
    echo(plan.headline(opening), "", *table(("STEP", "PLAN", "WHY"), plan.rows(opening)))
    if opening.refusal_reasons:
        echo(
            heading("As it stands, it would be refused:"),
            *(f"  {strip_control_codes(line)}" for line in opening.refusal_reasons),
        )
