"""From scripts and CSV exports to chains, with all that there is to say of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from chainflow.analysis.findings import Severity
from chainflow.definitions.chain import Chain
from chainflow.definitions.loader import MAX_PROBLEMS
from chainflow.definitions.model import Mistake
from chainflow.definitions.references import MAX_NESTING
from chainflow.oracle.catalog.entries import Catalog, ChainEntry, Entry, Remark
from chainflow.oracle.catalog.replay import replay
from chainflow.oracle.catalog.views import read_views
from chainflow.oracle.plsql.evaluation import doubt_of
from chainflow.oracle.plsql.interpreter import calls_made
from chainflow.oracle.plsql.names import read_name
from chainflow.oracle.plsql.source import Doubt, Piece, Place, ScriptSource, Text
from chainflow.oracle.plsql.sqlplus import read_script
from chainflow.oracle.translation.chains import draft_of
from chainflow.oracle.translation.draft import ChainDraft
from chainflow.oracle.translation.encoding import garbled_arguments, problems_in_files, problems_in_structure
from chainflow.oracle.translation.script_chain import ScriptChain, read_draft
from chainflow.protocols.errors import InvalidDefinition, Position, Problem, listing
from chainflow.rules.syntax import facts_of

DEFAULT_CONNECTION = "oracle"
_UNKNOWN = "run-time"
_MOST_DOUBTS = 20
_MOST_ALIKE = 3
_EXPORT_INSTEAD = "For a verdict, also name a CSV export of USER_SCHEDULER_CHAIN_RULES."


@dataclass
class ImportedChain:
    """One chain, or a file that has none. There is a `chain` only if there are no problems and no doubts."""

    name: str
    file: str
    chain: ScriptChain | None = None
    draft: ChainDraft | None = None
    problems: list[Problem] = field(default_factory=list)
    unknowns: list[Problem] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)


@dataclass
class ImportResult:
    chains: list[ImportedChain]
    # Of what belongs to no chain.
    remarks: list[Remark]


def read_sources(
    sources: Sequence[ScriptSource], connection: str = DEFAULT_CONNECTION, *, for_import: bool = False
) -> ImportResult:
    """The files are read as one script, in their order. Exports come last, since they show the outcome.

    With `for_import`, a chain whose files would hold garbled text is invalid.
    """
    exports = [source for source in sources if PurePath(source.file).suffix.lower() in (".csv", ".tsv")]
    scripts = [read_script(source) for source in sources if source not in exports]
    catalog = Catalog(problems=[problem for script in scripts for problem in script.problems[:MAX_PROBLEMS]])
    catalog.passwords.update(*(script.passwords for script in scripts))
    calls = calls_made([unit for script in scripts for unit in script.units])
    replay(calls, catalog)
    read_views(exports, catalog)
    includes = [place for script in scripts for place in script.includes]
    reader = _Reader(catalog, connection, includes, garbled_arguments(calls) if for_import else None)
    readings = [reader.reading(entry) for entry in catalog.chains.values()]
    return ImportResult(readings or list(_without_a_chain(sources, catalog.problems)), catalog.remarks)


def _without_a_chain(sources: Sequence[ScriptSource], problems: list[Problem]) -> Iterator[ImportedChain]:
    message = "this defines no chain: it makes no call of DBMS_SCHEDULER.CREATE_CHAIN or DEFINE_CHAIN_RULE."
    for source in sources:
        own = [problem for problem in problems if problem.position.file == source.file]
        if own or not problems:
            yield ImportedChain(
                PurePath(source.file).stem,
                source.file,
                problems=own or [Problem(Position(source.file), message)],
            )


class _Reader:
    def __init__(
        self, catalog: Catalog, connection: str, includes: list[Place], garbled: list[Piece] | None
    ) -> None:
        # None if nothing is to be written.
        self._garbled = garbled
        self._catalog = catalog
        self._connection = connection
        self._includes = includes
        self._by_name = {entry.name.written: entry for entry in catalog.chains.values()}
        self._files_with_chains = {file for entry in catalog.chains.values() for file in entry.files}
        self._done: dict[ChainEntry, ImportedChain] = {}
        self._reading: list[ChainEntry] = []
        self._jobs: dict[Entry, list[Entry]] = defaultdict(list)
        for job in catalog.others.values():
            if job.kind == "job":
                self._place_job(job)

    def reading(self, entry: ChainEntry) -> ImportedChain:
        if entry not in self._done:
            self._reading.append(entry)
            self._done[entry] = self._read(entry)
            self._reading.pop()
        return self._done[entry]

    def _place_job(self, job: Entry) -> None:
        action = job.attributes.get("job_action")
        chain = self._catalog.find("chain", read_name(action)) if isinstance(action, Text) else None
        is_for_chain = job.text("job_type").strip().upper() == "CHAIN"
        if is_for_chain and chain:
            self._jobs[chain].append(job)
        elif not job.dropped:
            reason = "its chain is not defined here" if is_for_chain else "it runs no chain"
            message = f"the job {job.name.written} is left out, since {reason}."
            self._catalog.remarks.append(Remark(job.name.place, "job", message))

    def _read(self, entry: ChainEntry) -> ImportedChain:
        reading = ImportedChain(entry.name.written, entry.name.place.source.file)
        # What is wrong in a file without a chain of its own may have been meant for any.
        reading.problems = [
            each
            for each in self._catalog.problems
            if each.position.file in entry.files or each.position.file not in self._files_with_chains
        ]
        reading.unknowns = [_as_problem(doubt) for doubt in list(entry.shape.doubts.values())[:_MOST_DOUBTS]]
        if reading.problems or reading.unknowns:
            return reading
        draft = reading.draft = draft_of(entry, self._jobs[entry], self._catalog, self._connection)
        reading.problems, reading.remarks = draft.problems, [*_condensed(draft), *self._unfollowed(entry)]
        reading.problems = problems_in_structure(draft) or reading.problems
        if self._garbled is not None and not reading.problems:
            reading.problems = problems_in_files(draft, self._garbled)
        nested = (self._by_name[keys["chain"]] for keys in draft.file["steps"].values() if "chain" in keys)
        if len(self._reading) <= MAX_NESTING:
            reading.unknowns = [
                d for child in nested if child not in self._reading for d in self.reading(child).unknowns
            ]
        try:
            if not reading.problems and not reading.unknowns:
                reading.chain = read_draft(draft, self._nested)
        except InvalidDefinition as error:
            reading.problems = list(dict.fromkeys(error.problems))
        doubt = doubt_of(entry.attributes.get("evaluation_interval"))
        if doubt and reading.chain and _polls(reading.chain):
            reading.chain = None
            reading.unknowns = [Problem(doubt.place.position, f"{doubt.reason}.", _UNKNOWN)]
        return reading

    def _nested(self, name: str) -> Chain:
        entry = self._by_name[name]
        if entry in self._reading:
            circle = [each.name.written for each in self._reading[self._reading.index(entry) :]]
            raise Mistake(f"a chain cannot run itself, but {' -> '.join([*circle, name])}.", code="recursion")
        if len(self._reading) > MAX_NESTING:
            raise Mistake(f"chains nest more than {MAX_NESTING} deep here. Flatten some of them.")
        reading = self.reading(entry)
        if reading.chain is None:
            raise InvalidDefinition(reading.problems)
        return reading.chain

    def _unfollowed(self, entry: ChainEntry) -> Iterator[Remark]:
        for place in self._includes:
            if place.source.file in entry.files:
                message = "this file is not opened. If it adds to the chain, name it on the command line too."
                yield Remark(place, "include", message, Severity.NOTE)


def _condensed(draft: ChainDraft) -> list[Remark]:
    """A script that leaves all its programs to another must not bury the reader."""
    missing = [remark for remark in draft.remarks if remark.code == "missing-program"]
    if len(missing) <= _MOST_ALIKE:
        return draft.remarks
    names = listing(draft.undefined, most=12)
    summary = missing[0]._replace(message=f"{len(missing):,} programs are not defined here: {names}.")
    return [summary, *(remark for remark in draft.remarks if remark.code != "missing-program")]


def _polls(chain: Chain) -> bool:
    return any(fact.is_polled for fact in facts_of(chain.rule_set))


def _as_problem(doubt: Doubt) -> Problem:
    return Problem(doubt.place.position, f"{doubt.reason}. {_EXPORT_INSTEAD}", _UNKNOWN)
