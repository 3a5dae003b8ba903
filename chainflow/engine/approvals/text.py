"""Render the text of an approval."""

from chainflow import templates
from chainflow.engine.state.run import LiveRun
from chainflow.engine.state.template_values import masked_values


def shown_text(run: LiveRun, step: str) -> str:
    """Return the step's `show` as it reads now, without secrets. Raises BadInput."""
    approve = run.definition(step).approve
    assert approve is not None
    return str(run.revealer.revealed.mask(templates.render(approve.show, masked_values(run)).strip()))
