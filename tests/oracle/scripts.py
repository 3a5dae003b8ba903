"""Scripts written in a few words, and what is read from them."""

from textwrap import dedent

from chainflow.oracle.importer import read_sources
from chainflow.oracle.plsql.source import ScriptSource

SOUND = ["TRUE -> START a", "a COMPLETED -> END"]
CHAIN = """
    ds.create_chain('c');
    ds.define_chain_step('c', 'a', 'p');
    ds.define_chain_rule('c', 'TRUE', 'START a', 'r1');
    ds.define_chain_rule('c', 'a COMPLETED', 'END', 'r2');
"""


def expanded(script):
    return dedent(script).lstrip("\n").replace("ds.", "dbms_scheduler.")


def imported_chains(script=None, **files):
    """`rules_csv="..."` is the file rules.csv."""
    files = ({"s_sql": script} if script is not None else {}) | files
    return read_sources(
        [ScriptSource(expanded(text), name.replace("_", ".")) for name, text in files.items()]
    ).chains


def imported_chain(script=None, **files):
    (only,) = imported_chains(script, **files)
    return only


def chain(script=None, **files):
    found = imported_chain(script, **files)
    assert found.chain, found.problems or found.unknowns
    return found.chain


def rules(script=None, **files):
    return [str(rule) for rule in chain(script, **files).rule_set.rules]


def problems(script=None, **files):
    return [
        f"{each.position}: {each.message}"
        for found in imported_chains(script, **files)
        for each in found.problems
    ]


def unknowns(script):
    found = (unknown for each in imported_chains(script) for unknown in each.unknowns)
    return [(unknown.position.line, unknown.message.partition(". For a verdict")[0]) for unknown in found]


def remarks(script):
    return "\n".join(remark.message for remark in imported_chain(script).remarks)
