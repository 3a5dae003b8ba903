"""Import chains from scripts and CSV exports: parse, interpret, replay on a catalog, and translate."""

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
from chainflow.oracle.plsql.evaluation import unknown_in
from chainflow.oracle.plsql.interpreter import calls_made
from chainflow.oracle.plsql.names import read_name
from chainflow.oracle.plsql.source import ScriptSource, SourceSpan, Text, TextPiece, Unknown
from chainflow.oracle.plsql.sqlplus import read_script
from chainflow.oracle.translation.chains import build_draft
from chainflow.oracle.translation.draft import ChainDraft
from chainflow.oracle.translation.encoding import garbled_arguments, problems_in_files, problems_in_structure
from chainflow.oracle.translation.script_chain import ScriptChain, read_draft
from chainflow.protocols.errors import InvalidDefinition, Position, Problem, listing
from chainflow.rules.syntax import facts_of

DEFAULT_CONNECTION = "oracle"
_UNKNOWN_CODE = "run-time"
_MAX_UNKNOWNS = 20
_MAX_SIMILAR_REMARKS = 3
_EXPORT_INSTEAD = "For a verdict, also name a CSV export of USER_SCHEDULER_CHAIN_RULES."


@dataclass
class ImportedChain:
    """The result for one chain, or for a file that has none. `chain` is None if there are problems or unknowns."""

    name: str
    file: str
    chain: ScriptChain | None = None
    draft: ChainDraft | None = None
    problems: list[Problem] = field(default_factory=list)
    unknowns: list[Problem] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)


@dataclass
class ImportedChains:
    """The imported chains, and the remarks that belong to none of them."""

    chains: list[ImportedChain]
    remarks: list[Remark]


def read_sources(
    sources: Sequence[ScriptSource], connection: str = DEFAULT_CONNECTION, *, for_import: bool = False
) -> ImportedChains:
    """Import the files as one script, in their order. CSV exports come last, since they show the outcome.

    With `for_import`, a chain whose files would hold garbled text is invalid.
    """
    exports = [source for source in sources if PurePath(source.file).suffix.lower() in (".csv", ".tsv")]
    scripts = [read_script(source) for source in sources if source not in exports]
    catalog = Catalog(problems=[problem for script in scripts for problem in script.problems[:MAX_PROBLEMS]])
    catalog.passwords.update(*(script.passwords for script in scripts))
    calls = calls_made([unit for script in scripts for unit in script.units])
    replay(calls, catalog)
    read_views(exports, catalog)
    includes = [span for script in scripts for span in script.includes]
    importer = _Importer(catalog, connection, includes, garbled_arguments(calls) if for_import else None)
    chains = [importer.import_chain(entry) for entry in catalog.chains.values()]
    return ImportedChains(chains or list(_without_a_chain(sources, catalog.problems)), catalog.remarks)


def _without_a_chain(sources: Sequence[ScriptSource], problems: list[Problem]) -> Iterator[ImportedChain]:
    message = "this defines no chain: it makes no call of DBMS_SCHEDULER.CREATE_CHAIN or DEFINE_CHAIN_RULE."
    for source in sources:
        own = [problem for problem in problems if problem.position.file == source.file]
        if own or not problems:
            own = own or [Problem(Position(source.file), message)]
            yield ImportedChain(PurePath(source.file).stem, source.file, problems=own)


class _Importer:
    def __init__(
        self, catalog: Catalog, connection: str, includes: list[SourceSpan], garbled: list[TextPiece] | None
    ) -> None:
        # None if nothing is to be written.
        self._garbled = garbled
        self._catalog = catalog
        self._connection = connection
        self._includes = includes
        self._by_name = {entry.name.written: entry for entry in catalog.chains.values()}
        self._files_with_chains = {file for entry in catalog.chains.values() for file in entry.files}
        self._done: dict[ChainEntry, ImportedChain] = {}
        self._importing: list[ChainEntry] = []
        self._jobs: dict[Entry, list[Entry]] = defaultdict(list)
        for job in catalog.others.values():
            if job.kind == "job":
                self._attach_job(job)

    def import_chain(self, entry: ChainEntry) -> ImportedChain:
        if entry not in self._done:
            self._importing.append(entry)
            self._done[entry] = self._import(entry)
            self._importing.pop()
        return self._done[entry]

    def _attach_job(self, job: Entry) -> None:
        action = job.attributes.get("job_action")
        chain = self._catalog.find("chain", read_name(action)) if isinstance(action, Text) else None
        is_for_chain = job.text("job_type").strip().upper() == "CHAIN"
        if is_for_chain and chain:
            self._jobs[chain].append(job)
        elif not job.dropped:
            reason = "its chain is not defined here" if is_for_chain else "it runs no chain"
            message = f"the job {job.name.written} is left out, since {reason}."
            self._catalog.remarks.append(Remark(job.name.span, "job", message))

    def _import(self, entry: ChainEntry) -> ImportedChain:
        imported = ImportedChain(entry.name.written, entry.name.span.source.file)
        # What is wrong in a file without a chain of its own may have been meant for any.
        imported.problems = [
            each
            for each in self._catalog.problems
            if each.position.file in entry.files or each.position.file not in self._files_with_chains
        ]
        imported.unknowns = list(map(_as_problem, list(entry.structure.unknowns.values())[:_MAX_UNKNOWNS]))
        if imported.problems or imported.unknowns:
            return imported
        draft = imported.draft = build_draft(entry, self._jobs[entry], self._catalog, self._connection)
        imported.remarks = [*_summarized_remarks(draft), *self._include_remarks(entry)]
        imported.problems = problems_in_structure(draft) or draft.problems
        if self._garbled is not None and not imported.problems:
            imported.problems = problems_in_files(draft, self._garbled)
        nested = (self._by_name[keys["chain"]] for keys in draft.file["steps"].values() if "chain" in keys)
        if len(self._importing) <= MAX_NESTING:
            children = (self.import_chain(child) for child in nested if child not in self._importing)
            imported.unknowns = [unknown for child in children for unknown in child.unknowns]
        try:
            if not imported.problems and not imported.unknowns:
                imported.chain = read_draft(draft, self._nested)
        except InvalidDefinition as error:
            imported.problems = list(dict.fromkeys(error.problems))
        unknown = unknown_in(entry.attributes.get("evaluation_interval"))
        if unknown and imported.chain and _polls(imported.chain):
            imported.chain = None
            imported.unknowns = [Problem(unknown.span.position, f"{unknown.reason}.", _UNKNOWN_CODE)]
        return imported

    def _nested(self, name: str) -> Chain:
        entry = self._by_name[name]
        if entry in self._importing:
            circle = [each.name.written for each in self._importing[self._importing.index(entry) :]]
            raise Mistake(f"a chain cannot run itself, but {' -> '.join([*circle, name])}.", code="recursion")
        if len(self._importing) > MAX_NESTING:
            raise Mistake(f"chains nest more than {MAX_NESTING} deep here. Flatten some of them.")
        imported = self.import_chain(entry)
        if imported.chain is None:
            raise InvalidDefinition(imported.problems)
        return imported.chain

    def _include_remarks(self, entry: ChainEntry) -> Iterator[Remark]:
        for span in self._includes:
            if span.source.file in entry.files:
                message = "this file is not opened. If it adds to the chain, name it on the command line too."
                yield Remark(span, "include", message, Severity.NOTE)


def _summarized_remarks(draft: ChainDraft) -> list[Remark]:
    """Return the draft's remarks, with one summary in place of many about missing programs."""
    missing = [remark for remark in draft.remarks if remark.code == "missing-program"]
    if len(missing) <= _MAX_SIMILAR_REMARKS:
        return draft.remarks
    names = listing(draft.undefined, most=12)
    summary = missing[0]._replace(message=f"{len(missing):,} programs are not defined here: {names}.")
    return [summary, *(remark for remark in draft.remarks if remark.code != "missing-program")]


def _polls(chain: Chain) -> bool:
    return any(fact.is_polled for fact in facts_of(chain.rule_set))


def _as_problem(unknown: Unknown) -> Problem:
    return Problem(unknown.span.position, f"{unknown.reason}. {_EXPORT_INSTEAD}", _UNKNOWN_CODE)
