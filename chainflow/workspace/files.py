"""Read a workspace's settings and chains, and find a chain by what a person calls it."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from zoneinfo import ZoneInfo

from chainflow.calendars.expression import NEUTRAL_ORIGIN
from chainflow.calendars.schedule import fires_between
from chainflow.definitions.chain import Chain, chain_name
from chainflow.definitions.document import Document
from chainflow.definitions.jobs import Job
from chainflow.definitions.loader import read_chain
from chainflow.definitions.model import Mistake, section
from chainflow.definitions.references import MAX_NESTING, missing_fallbacks, with_children
from chainflow.definitions.settings import Settings, read_settings
from chainflow.protocols.errors import BadInput, InvalidDefinition, Problem, listing, suggest
from chainflow.protocols.records import Attribution
from chainflow.workspace.chain_patterns import CHAIN_SUFFIXES, DEFAULT_PATTERNS, ChainPatterns, chain_patterns
from chainflow.workspace.folder import Folder
from chainflow.workspace.scripts import is_script, script_chain, scripts_at
from chainflow.workspace.sql_files import SqlFileFinder
from chainflow.workspace.text import files_mentioning, read_text

if TYPE_CHECKING:
    from chainflow.needs.resolver import NeedResolver
    from chainflow.workspace.reading_cache import ReadingCache

# For "chain" and for "job", by the name in lower case: the files that have one, each with its spelling.
_Names = dict[str, dict[str, list[tuple[Path, str]]]]
# Searching every file's text for a name is some ten times as quick as parsing them all.
_MOST_SEARCHES = 5
_T = TypeVar("_T")


class Workspace:
    """Loads a workspace's settings and chains. Each file is read once, so make a new Workspace to see edits."""

    def __init__(self, folder: Folder, cache: "ReadingCache | None" = None) -> None:
        self.folder = folder
        self.cache = cache or (folder.cache.readings if folder.cache else None)
        self.sql_files = SqlFileFinder(folder)
        self._searches: dict[str, _Names] = {}
        self._documents: dict[Path, Document] = {}
        self._chains: dict[Path, Chain] = {}
        self._files_by_name: dict[str, Path] = {}
        self._loading: list[Path] = []

    @cached_property
    def settings(self) -> Settings:
        return self.folder.cached("settings", self._read_settings)

    def _read_settings(self) -> Settings:
        file = self.folder.settings_file
        if not (file.exists() or self.folder.profile):
            return Settings()
        return read_settings(
            read_text(file, file.name),
            read_file=lambda name: read_text(self.folder.root / name, name),
            profile=self.folder.profile,
        )

    @cached_property
    def chain_patterns(self) -> ChainPatterns:
        """Return the patterns of the settings in force, which may be the last good ones."""
        with suppress(InvalidDefinition):
            if self.settings.readable:
                return chain_patterns(self.settings.spec.chains or DEFAULT_PATTERNS)
        return self.folder.chain_patterns

    @cached_property
    def chain_labels(self) -> list[str]:
        """Return the path of each chain file, from the root."""
        return self._of_all_files("labels", partial(self.chain_patterns.find, self.folder.root))

    @cached_property
    def chain_files(self) -> list[Path]:
        return self._of_all_files("files", lambda: [self.folder.root / label for label in self.chain_labels])

    def _of_all_files(self, what: str, compute: Callable[[], _T]) -> _T:
        """Work out something that takes a look at every chain file, unless the folder's cache has it."""
        return self.folder.cached((what, self.chain_patterns), compute)

    def holds(self, file: Path) -> bool:
        """Tell whether a file is one of the workspace's chains, rather than one that is only run by its path."""
        return self.chain_patterns.matches(self.folder.label(file))

    def zone(self, job: Job | None = None) -> ZoneInfo:
        import tzlocal

        return (job and job.timezone) or self.settings.spec.timezone or tzlocal.get_localzone()

    def document(self, file: Path) -> Document:
        if file not in self._documents:
            parse = partial(self._parse, file)
            self._documents[file] = self.cache.document(file, parse) if self.cache else parse()
        return self._documents[file]

    @property
    def files_read(self) -> set[Path]:
        return set(self._documents)

    def _parse(self, file: Path) -> Document:
        label = self.folder.label(file)
        return Document(read_text(file, label), label)

    def chain(self, file: Path) -> Chain:
        """Load the chain in this file, with its nested chains. Raises InvalidDefinition."""
        if file not in self._chains:
            self._loading.append(file)
            try:
                self._chains[file] = with_children(self._own_chain(file), partial(self._nested, file))
            finally:
                self._loading.pop()
        return self._chains[file]

    def _own_chain(self, file: Path) -> Chain:
        """Read a chain without those nested in it, or take it from the cache."""

        def check(chain: Chain) -> list[Problem]:
            return [*_jobs_that_never_fire(chain, self.zone), *missing_fallbacks(chain, self.find)]

        document = self.document(file)
        chain = self.cache.chain(file, document, self.settings) if self.cache else None
        if not (chain and self.sql_files.is_current(file, chain)) or any(missing_fallbacks(chain, self.find)):
            chain = read_chain(document, self.settings, check, partial(self.sql_files.find, file))
        if self.cache:
            self.cache.keep(file, self.settings, chain)
        return chain

    def chain_or_script(self, target: str | Sequence[str], name: str | None = None) -> Chain:
        """Load a chain by path or name, or from Oracle scripts. This is for commands that run nothing."""
        targets = [target] if isinstance(target, str) else target
        if all(map(is_script, targets)):
            return script_chain(self.folder, targets, name)
        # A chain's name wins over a folder of the same name.
        if all(map(scripts_at, targets)) and not any(self.has_chain(each) for each in targets):
            return script_chain(self.folder, targets, name)
        if name or targets[1:]:
            raise BadInput("name one chain. Several files, and --chain, are for Oracle scripts only.")
        return self.chain(self.find(targets[0])[0])

    def unique_chain(self, file: Path) -> Chain:
        """Load a chain, and also check its needs, and that no other file has taken its name or those of its jobs."""
        clashes = list(self._clashes(file))
        try:
            chain = self.chain(file)
        except InvalidDefinition as error:
            raise InvalidDefinition([*error.problems, *clashes]) from None
        if problems := [*clashes, *self.need_problems(chain)]:
            raise InvalidDefinition(problems)
        return chain

    def chain_named(self, name: str) -> Chain:
        """Load a chain of the workspace by its name alone, as a need gives it. Raises BadInput."""
        if name not in self._files_by_name:
            self._files_by_name[name] = self._file_of_chain(name)
        return self.chain(self._files_by_name[name])

    def need_resolver(
        self, first_seen: Callable[[str], datetime], find_chain: Callable[[str], Chain] | None = None
    ) -> "NeedResolver":
        """Make a resolver for these files' chains, or for others. `first_seen` gives a job's anchor by its name."""
        from chainflow.needs.planner import DatePlanner
        from chainflow.needs.resolver import NeedResolver

        return NeedResolver(DatePlanner(find_chain or self.chain_named, self.settings, self.zone, first_seen))

    def need_problems(self, chain: Chain) -> list[Problem]:
        """Return what is wrong with the chain's needs, given the chains that they name."""
        if not (chain.spec.needs and self.settings.readable):
            return []
        from chainflow.needs.checks import need_problems

        return list(need_problems(chain, self._resolver_for_checks))

    @cached_property
    def _resolver_for_checks(self) -> "NeedResolver":
        # They hold on every date, so any anchor will do.
        return self.need_resolver(lambda _job: NEUTRAL_ORIGIN.anchor)

    def _file_of_chain(self, name: str) -> Path:
        if file := self._file_bearing(name):
            return file
        if holders := self._holders("chain", name):
            return holders[0][0]
        if job := self.find_job(name):
            raise BadInput(f"'{name}' is a job. Name its chain, {self.name_of(job[0])}.")
        names = [holders[0][1] for holders in self._named["chain"].values()]
        raise BadInput(f"there is no chain '{name}'. {suggest(name, names, 'chains')}")

    def _file_bearing(self, name: str) -> Path | None:
        """Return the file that is named after its chain, which saves reading any other."""
        named = (self.folder.root / label for label in self._labels_by_stem.get(name, ()))
        return next((file for file in named if self.name_of(file) == name), None)

    @cached_property
    def _labels_by_stem(self) -> dict[str, list[str]]:
        return self._of_all_files("stems", lambda: _by_stem(self.chain_labels))

    def _holders(self, kind: str, name: str) -> list[tuple[Path, str]]:
        """Return the files that have a chain or a job of this name, each with its spelling."""
        key = name.casefold()
        has_index = self.folder.cache or "_named" in vars(self)
        if key not in self._searches and not has_index and len(self._searches) < _MOST_SEARCHES:
            labels = files_mentioning(name, self.folder.root, self.chain_labels)
            self._searches[key] = self._names_of([self.folder.root / label for label in labels])
        return (self._searches.get(key) or self._named)[kind].get(key, [])

    def ignore_settings(self) -> None:
        """Go on without settings that proved invalid, so that the chains' own problems can be found too."""
        self.settings = Settings(readable=False)

    def attribution_of(self, file: Path) -> Attribution | None:
        """Return whose a chain is, even if its file has mistakes, or None if the file cannot be read at all."""
        try:
            own = self.document(file).data
        except InvalidDefinition:
            return None
        keys = section(section(self.settings.document.data, "defaults"), "chain") | (
            own if isinstance(own, dict) else {}
        )
        owner, tags = keys.get("owner"), keys.get("tags") or []
        tags = [str(tag) for tag in tags] if isinstance(tags, list) else [str(tags)]
        return Attribution(owner and str(owner), tags, self.folder.profile)

    def name_of(self, file: Path) -> str:
        try:
            return chain_name(self.document(file))
        except InvalidDefinition:
            return file.stem

    def find(self, wanted: str) -> tuple[Path, str | None]:
        """Return the file that a path, a chain's name or a job's name refers to, and the job's name if it is one."""
        for path in (Path(wanted), self.folder.root / wanted):
            if path.suffix.lower() in CHAIN_SUFFIXES and path.is_file():
                return path.parent.resolve() / path.name, None
        if file := self._file_bearing(wanted):
            return file, None
        if files := self._holders("chain", wanted):
            return files[0][0], None
        if job := self.find_job(wanted):
            return job
        for file in self.chain_files:
            if wanted.casefold() in (file.stem.casefold(), file.name.casefold()):
                return file, None
        raise BadInput(self._not_found(wanted))

    def refuse_if_ambiguous(self, wanted: str) -> None:
        """Raise BadInput if files in several folders bear this chain's name, so that the wrong one is never run."""
        labels = self._labels_by_stem.get(wanted, [])
        labels = [label for label in labels if self.name_of(self.folder.root / label) == wanted]
        if len({os.path.dirname(label) for label in labels}) > 1:
            raise BadInput(f"several chains are called '{wanted}': {listing(labels)}. Rename all but one.")

    def find_job(self, wanted: str) -> tuple[Path, str] | None:
        """Return the job's file and its name as that file spells it, or None."""
        return next(iter(self._holders("job", wanted)), None)

    def job_names(self) -> list[str]:
        return [holders[0][1] for holders in self._named["job"].values()]

    def has_chain(self, wanted: str) -> bool:
        try:
            return bool(self.find(wanted))
        except BadInput:
            return False

    def _nested(self, parent: Path, wanted: str) -> Chain:
        """Load a nested chain. A file beside the parent comes first, so that a folder can be moved as a whole."""
        beside = (Path(os.path.abspath(parent.parent / f"{wanted}{end}")) for end in ("", *CHAIN_SUFFIXES))
        try:
            file = next((f for f in beside if f.suffix in CHAIN_SUFFIXES and f.is_file()), None)
            file, job = (file, None) if file else self.find(wanted)
        except BadInput as error:
            raise Mistake(str(error), code="missing-chain") from None
        if job:
            raise Mistake(f"'{wanted}' is a job. Name its chain, {self.name_of(file)}.", code="missing-chain")
        if file in self._loading:
            circle = " -> ".join(map(self.name_of, [*self._loading[self._loading.index(file) :], file]))
            raise Mistake(f"a chain cannot run itself, but {circle}.", code="recursion")
        if len(self._loading) > MAX_NESTING:
            raise Mistake(f"chains nest more than {MAX_NESTING} deep here. Flatten some of them.")
        return self.chain(file)

    def _clashes(self, file: Path) -> Iterator[Problem]:
        """Yield a problem for each name in this file that an earlier file of the workspace has taken."""
        if not self.holds(file):
            return
        for kind, name in self._names_in(file):
            holders = self._named[kind].get(name.casefold(), [])
            if (file, name) in holders[1:]:
                path = ["chain"] if kind == "chain" else ["jobs", name]
                holder = self.folder.label(holders[0][0])
                message = f"{holder} already has a {kind} '{name}'. Rename one of them."
                yield Problem(self.document(file).key_position(path), message, "duplicate-name")

    @cached_property
    def _named(self) -> _Names:
        return self._of_all_files("names", lambda: self._names_of(self.chain_files))

    def _names_of(self, files: list[Path]) -> _Names:
        named: _Names = {"chain": {}, "job": {}}
        # A file that bears its chain's name comes first, so that a stray copy never displaces it.
        for file in sorted(files, key=lambda file: file.stem != self.name_of(file)):
            for kind, name in self._names_in(file):
                named[kind].setdefault(name.casefold(), []).append((file, name))
        return named

    def _names_in(self, file: Path) -> Iterator[tuple[str, str]]:
        yield "chain", self.name_of(file)
        if file in self._documents:
            yield from (("job", job) for job in section(self._documents[file].data, "jobs"))

    def _not_found(self, wanted: str) -> str:
        if is_script(wanted):
            return f"'{wanted}' is no chain file. To make one from it: chainflow import {shlex.quote(wanted)}"
        names = [holders[0][1] for kind in self._named.values() for holders in kind.values()]
        if Path(wanted).suffix.lower() in CHAIN_SUFFIXES:
            return f"there is no file '{wanted}'. {suggest(Path(wanted).stem, names, 'chains')}"
        if not names:
            return f"there is no chain '{wanted}'. {self.folder.no_chains_advice}"
        return f"there is no chain or job '{wanted}'. {suggest(wanted, names, 'chains and jobs')}"


def _by_stem(labels: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for label in labels:
        found.setdefault(label.rpartition("/")[2].rpartition(".")[0], []).append(label)
    return found


def _jobs_that_never_fire(chain: Chain, zone_of: Callable[[Job], ZoneInfo]) -> Iterator[Problem]:
    """Yield a problem for each job that never fires from its start. This needs the workspace's zone."""
    for name, job in chain.spec.jobs.items():
        if job.start is None or job.schedule is None:
            continue
        if not fires_between(job.schedule, job.start, job.end, zone_of(job)):
            span = "between its start and its end" if job.end else "from its start on"
            message = f"this job can never fire: its schedule matches no time {span}. Change one of them."
            yield Problem(chain.document.value_position(["jobs", name, "schedule"]), message)
