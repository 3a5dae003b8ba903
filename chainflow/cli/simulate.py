"""Define the `simulate` and `graph` commands, which show how a chain behaves without running it."""

import re
from typing import Any

import click

from chainflow.cli.options import api_context, format_option, params_option, workspace_options
from chainflow.protocols.text import SHOW_ESCAPES

# A name in quotes may hold an `=`.
_STEP_AND_VALUE = re.compile(r'("[^"]*"|[^=]*)(?:=(.*))?', re.DOTALL)
_NAME = "chainflow.chain"
_name_option = click.option(
    "--chain",
    "name",
    metavar="NAME",
    expose_value=False,
    callback=lambda ctx, _, name: ctx.meta.update({_NAME: name}),
    help="Which of the chains in Oracle scripts.",
)


def _parse_step_values(
    _: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for text in texts:
        parts = _STEP_AND_VALUE.fullmatch(text)
        step, value = parts.groups() if parts else (text, None)
        if found.setdefault(step, value) != value:
            raise click.BadParameter(f"'{step}' is given twice, with different values.")
    return found


def _parse_error_codes(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    given = _parse_step_values(ctx, option, texts)
    return {step: 1 if code is None else click.INT(code, option, ctx) for step, code in given.items()}


def _parse_exit_statuses(
    ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str | None]:
    given = _parse_step_values(ctx, option, texts)
    if None in given.values():
        raise click.BadParameter("write STEP=TEXT, like load=NO_DATA.")
    return given


def _parse_facts(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, bool]:
    from chainflow.analysis.simulation.scenario import TRUTH_BY_WORD

    found = {}
    for text in texts:
        fact, _equals, word = text.rpartition("=")
        if not fact or word.strip().lower() not in TRUTH_BY_WORD:
            raise click.BadParameter(f"'{text}' must end in =true or =false.")
        found[fact] = TRUTH_BY_WORD[word.strip().lower()]
    return found


def _parse_order(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    from chainflow.analysis.simulation.scenario import split_order

    return [move for text in texts for move in split_order(text)]


@click.command()
@click.argument("chain", nargs=-1, required=True, metavar="CHAIN|SCRIPT...")
@_name_option
@click.option(
    "--fail",
    metavar="STEP[=CODE]",
    multiple=True,
    callback=_parse_error_codes,
    help="It fails; by default with 1.",
)
@click.option("--stop", metavar="STEP", multiple=True, help="An operator or a crash stops it.")
@click.option("--succeed", metavar="STEP", multiple=True, help="It succeeds even if a rule tells it to stop.")
@click.option(
    "--exit-status",
    metavar="STEP=TEXT",
    multiple=True,
    callback=_parse_exit_statuses,
    help="It reports this.",
)
@click.option("--stall", metavar="STEP", multiple=True, help="This nested chain stalls.")
@click.option(
    "--fact",
    "facts",
    metavar="TEXT=true|false",
    multiple=True,
    callback=_parse_facts,
    help="An outside fact, by any distinct part of its text. The default is false.",
)
@click.option(
    "--order",
    metavar="A,B,C",
    multiple=True,
    callback=_parse_order,
    help="These complete in this order, and as early as they can.",
)
@params_option
@format_option()
@workspace_options
@click.pass_context
def simulate(ctx: click.Context, /, chain: tuple[str, ...], output: str, **choices: Any) -> None:
    """Play a chain's rules, and say which fired when.

    Nothing is run. Steps succeed in the order in which they start, unless the options, which can all be repeated,
    say otherwise. The exit code is that of such a run.
    """
    from chainflow.api.chains.simulate import simulate
    from chainflow.cli.render.simulation import print_simulation

    report = simulate(api_context(), chain, name=ctx.meta[_NAME], **choices)
    ctx.exit(print_simulation(report, output))


@click.command()
@click.argument("chain", nargs=-1, metavar="[CHAIN|SCRIPT...]")
@_name_option
@click.option(
    "--needs", is_flag=True, help="Draw the needs between chains: all, or those above and below CHAIN."
)
@click.option(
    "--format",
    "output",
    type=click.Choice(["mermaid", "dot", "svg", "json"], case_sensitive=False),
    default="mermaid",
    show_default=True,
)
@click.option("--plain", is_flag=True, help="Do not look for a stall, or an error of needs, to highlight.")
@workspace_options
@click.pass_context
def graph(ctx: click.Context, chain: tuple[str, ...], needs: bool, output: str, plain: bool) -> None:
    """Draw a chain, and the way to a stall if it has one. With --needs, draw the needs between chains.

    Failure edges are dashed. Try: chainflow graph CHAIN --format svg > chain.svg
    """
    from chainflow.api.chains.graph import graph, needs_graph
    from chainflow.cli.render.text import print_json
    from chainflow.drawing.graph_text import as_dot, as_mermaid

    if needs:
        if chain[1:] or ctx.meta[_NAME]:
            raise click.UsageError("--needs takes one chain, or none for the whole workspace.")
        drawn = needs_graph(api_context(), *chain, plain=plain)
    elif chain:
        drawn = graph(api_context(), chain, name=ctx.meta[_NAME], plain=plain)
    else:
        raise click.UsageError("name a chain to draw, or give --needs for the needs between all chains.")
    if output == "json":
        print_json(drawn)
    elif output == "svg":
        from chainflow.drawing.graph_svg import as_svg

        click.echo(as_svg(drawn).encode(errors=SHOW_ESCAPES))
    else:
        click.echo((as_dot if output == "dot" else as_mermaid)(drawn).encode(errors=SHOW_ESCAPES))
