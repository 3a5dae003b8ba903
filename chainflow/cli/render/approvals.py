"""Print requests for approval, and the decisions on them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from chainflow.api.approvals.report import ApprovalReport
from chainflow.api.context import Context
from chainflow.cli.options import command_line
from chainflow.cli.render.text import (
    echo,
    heading,
    one_line,
    print_json,
    print_output,
    strip_control_codes,
    table,
    time_writer,
)

if TYPE_CHECKING:
    from chainflow.api.approvals.decide import ApprovalView

_zoned_time = time_writer(None)


def print_pending(context: Context, pending: list[ApprovalReport], output: str) -> None:
    if pending:
        lines = [*pending_table(pending), "", f"To see the first: {command_line('approve', pending[0].run)}"]
    elif context.person:
        lines = [f"Nothing waits for the approval of {context.user}."]
    else:
        lines = [f"'people' in chainflow.yaml gives {context.user} no role, so nothing waits for you."]
    print_output(output, pending, *lines)


def print_views(views: "list[ApprovalView]", output: str) -> None:
    if output == "json":
        print_json(views)
        return
    if not views:
        echo("No step of this run waits for approval.")
    for view in views:
        each = view.approval
        echo(*request_lines(each), "", verbatim=True)
        command = command_line("approve", each.run, each.step, "--fingerprint", each.fingerprint)
        echo(
            f"Note: {one_line(view.cannot_approve, 500)}" if view.cannot_approve else f"To approve: {command}"
        )


def pending_table(pending: Sequence[ApprovalReport], indent: str = "") -> list[str]:
    rows = (
        (
            each.run,
            each.chain,
            each.step,
            one_line(each.text, 60),
            f"{len(each.approved_by)} of {each.needed}",
            each.by,
            _zoned_time(each.times_out_at),
        )
        for each in pending
    )
    return table(("RUN", "CHAIN", "STEP", "TEXT", "APPROVED", "GROUP", "TIMES OUT"), rows, indent=indent)


def request_lines(approval: ApprovalReport) -> Iterator[str]:
    """Yield the whole text and every hash, since those are what a person decides on."""
    yield f"{approval.step} of run {approval.run} ({approval.chain}): {one_line(approval.summary, 1200)}"
    facts = [
        ("params", one_line(", ".join(f"{name}={value}" for name, value in approval.params.items()), 2000)),
        *(
            ("" if number else "text", line)
            for number, line in enumerate(strip_control_codes(approval.text).splitlines())
        ),
        *(
            ("file", f"{one_line(file.path, 5000)}, {file.size:,} bytes, SHA-256 {file.sha256}")
            for file in approval.files
        ),
        ("fingerprint", approval.fingerprint),
        ("times out", _zoned_time(approval.times_out_at)),
    ]
    yield from (f"  {name:<12} {fact}" for name, fact in facts if fact)
    rows = [
        (_zoned_time(each.at), each.person, each.decision, each.reason, each.void)
        for each in approval.decisions
    ]
    yield from table(("WHEN", "WHO", "DECISION", "REASON", "VOID, SINCE"), rows, indent="  ") if rows else ()


def approvals_section(approvals: Sequence[ApprovalReport]) -> Iterator[str]:
    if approvals:
        yield heading("Approvals:")
    for approval in approvals:
        yield from (f"  {line}" for line in request_lines(approval))
