"""Choose from a seed what to load, what goes wrong and what the operator does about it. Nothing here has an effect."""

from dataclasses import dataclass, replace
from random import Random

from tests.faults.loads.columns import KEYS, NOTES, TYPES, random_rows

# A scenario is chosen with the first of each pair, and may then get the second in its place.
OTHER_FORMATS = {"csv": "fixed", "jsonl": "parquet"}
FILE_FORMATS = (*OTHER_FORMATS, *OTHER_FORMATS.values())
SQL_READERS = ("table", "sql")
# The partitions that each reader can keep to.
PARTITIONS = {
    "csv": ("none", "values", "files", "function"),
    "jsonl": ("none", "values", "files", "function"),
    "table": ("none", "values", "ranges", "function"),
    "sql": ("none", "values", "ranges", "function"),
    "python": ("none", "values", "function"),
}
WRITERS = ("insert", "upsert", *OTHER_FORMATS)
DATABASES = ("sqlite", "postgresql")
# What may stand beside an insert in a list of writers: a statement that fills a second table, and a file.
ALSO_WRITES = ("sql", "jsonl")
PLACES = ("local", "sftp", "s3")
PACKINGS = ("", ".gz", ".bz2", ".xz", ".zip")
NAMINGS = ("literal", "output", "parameter")
FAULTS = ("kill driver", "kill step", "stop", "drop connections", "drop store")
EDITS = ("size", "parts", "partition", "reader", "key", "order", "target", "process")
RECOVERIES = ("restart", "run", "resume", "again")
REMEDIES = ("undo", "start over")


@dataclass(frozen=True)
class Load:
    """What an operator may edit between runs. Every version of it loads the same rows."""

    reader: str
    partition: str
    parts: int
    size: int
    is_keyed_by_n: bool = False
    # Whether the input files have their lines in reverse.
    is_reversed: bool = False
    target: str = "product_copy"
    has_process: bool = True


@dataclass(frozen=True)
class Fault:
    kind: str
    # The rows at which the load is held for it, each as a share of the rows that are still to come.
    at: tuple[float, ...]
    # How the operator goes on. None if the run must go on by itself.
    recovery: str | None = None
    # The edit that comes before the recovery, the load after it, and what to do if that is refused.
    edit: str | None = None
    edited: Load | None = None
    remedy: str | None = None


@dataclass(frozen=True)
class Scenario:
    seed: int
    load: Load
    writer: str
    key: str
    row_count: int
    source: str
    # Holds the target table, or else the checkpoints of the target files.
    target: str
    store: str
    nesting: int
    # How the load gets the names of its source and target.
    naming: str
    # Whether names, keys and notes contain the value of a secret.
    has_secret: bool
    max_parallel: int
    has_retries: bool
    has_types: bool
    escapes_formulas: bool
    has_totals: bool = False
    # Where its files are, and how they are packed.
    place: str = "local"
    packing: str = ""
    faults: tuple[Fault, ...] = ()
    also_writes: tuple[str, ...] = ()

    @property
    def readers(self):
        return {self.load.reader, *(fault.edited.reader for fault in self.faults if fault.edited)}

    @property
    def is_sure_to_be_refused(self):
        """Whether its first edit comes after rows were inserted, and is one that no restart can go on from."""
        fault = self.faults[0]
        has_inserted = self.writer == "insert" and self.load.partition == "none"
        return (
            has_inserted and fault.recovery in ("restart", "run") and fault.edit in ("key", "order", "target")
        )

    def rows(self):
        # A CSV file cannot tell NULL from empty text.
        notes = [note for note in NOTES if note is not None or "csv" not in self.readers]
        if "fixed" in (*self.readers, self.writer):
            # Nor can a fixed-width record, which also has no room for line breaks or blanks around a value.
            notes = [note for note in notes if note is not None and note == note.strip() and "\n" not in note]
        return random_rows(Random(self.seed), self.key, self.row_count, notes)

    def features(self):
        """Returns what it tries, as pairs of a dimension and a value. See `all_features`."""
        load = self.load
        found = {("reader", load.reader), ("partition", load.partition), ("writer", self.writer)}
        found |= {("store", self.store), ("nesting", self.nesting), ("naming", self.naming)}
        if self.has_secret and self.naming != "literal":
            found.add(("secret in", self.naming))
        if load.reader in SQL_READERS:
            found |= {("source", self.source), *(("key", name) for name in KEYS[self.key])}
        if self.writer not in FILE_FORMATS:
            found |= {("target", self.target), *(("also writes", kind) for kind in self.also_writes)}
        if load.reader in FILE_FORMATS or self.writer in FILE_FORMATS:
            found |= {("place", self.place), ("packing", self.packing)}
        for fault in self.faults:
            found |= {("fault", fault.kind), ("recovery", fault.recovery)}
            if fault.recovery in ("restart", "run"):
                found.add(("edit", fault.edit))
        if self.is_sure_to_be_refused:
            found.add(("remedy", self.faults[0].remedy))
        return {feature for feature in found if feature[1] is not None}


def all_features():
    dimensions = {
        "reader": (*PARTITIONS, *FILE_FORMATS),
        "partition": {partition for fitting in PARTITIONS.values() for partition in fitting},
        "writer": (*WRITERS, *FILE_FORMATS),
        "key": TYPES,
        "source": (*DATABASES, "mariadb"),
        "target": (*DATABASES, "mariadb"),
        "also writes": ALSO_WRITES,
        "store": DATABASES,
        "nesting": (0, 1, 2),
        "naming": NAMINGS,
        "place": PLACES,
        "packing": PACKINGS,
        "secret in": NAMINGS[1:],
        "fault": FAULTS,
        "edit": EDITS,
        "recovery": RECOVERIES,
        "remedy": REMEDIES,
    }
    return {(dimension, value) for dimension, values in dimensions.items() for value in values}


def choose(seed):
    random = Random(seed)
    reader = random.choice([*PARTITIONS, *SQL_READERS])
    partition = random.choice([*PARTITIONS[reader], *["ranges"] * (reader in SQL_READERS)])
    key, nesting = random.choice(list(KEYS)), random.choice([0, 0, 1, 2])
    fits_mariadb = all(TYPES[name].mariadb for name in KEYS[key])
    scenario = Scenario(
        seed=seed,
        load=Load(reader, partition, parts=random.randint(2, 4), size=random.randint(1, 6)),
        # A plain insert comes up most often, because it hides no row that was written twice.
        writer=random.choice([*WRITERS, "insert", "insert"]),
        key=key,
        row_count=random.randint(60, 100),
        source=random.choice([*DATABASES, "postgresql", *["mariadb"] * fits_mariadb]),
        target=random.choice(DATABASES),
        store=random.choice([*DATABASES, "sqlite"]),
        nesting=nesting,
        naming=random.choice(NAMINGS if nesting else NAMINGS[:2]),
        has_secret=random.random() < 0.5,
        max_parallel=random.choice([1, 2, 4]),
        has_retries=random.random() < 0.2,
        has_types=random.random() < 0.5,
        escapes_formulas=random.random() < 0.5,
    )
    scenario = _with_more_writers(scenario, fits_mariadb)
    load, faults = scenario.load, []
    for faults_to_come in reversed(range(random.randint(1, 3))):
        faults.append(_fault(random, scenario, load, is_last=not faults_to_come))
        load = faults[-1].edited or load
    return _with_a_place(_with_other_formats(replace(scenario, faults=tuple(faults))))


def _with_a_place(scenario):
    """Draws from a sequence of its own. A load with no files needs no server for them."""
    random = Random(f"place {scenario.seed}")
    if scenario.readers.isdisjoint(FILE_FORMATS) and scenario.writer not in FILE_FORMATS:
        return scenario
    return replace(scenario, place=random.choice(["local", *PLACES]), packing=random.choice(["", *PACKINGS]))


def _with_other_formats(scenario):
    """Draws from a sequence of its own, so that all else that a seed means is independent of it."""
    random = Random(f"swap {scenario.seed}")
    readers, writers = (
        {old: new for old, new in OTHER_FORMATS.items() if random.random() < 0.5} for _ in "rw"
    )

    def swapped(load):
        return load and replace(load, reader=readers.get(load.reader, load.reader))

    return replace(
        scenario,
        load=swapped(scenario.load),
        writer=writers.get(scenario.writer, scenario.writer),
        has_totals=random.random() < 0.5,
        faults=tuple(replace(fault, edited=swapped(fault.edited)) for fault in scenario.faults),
    )


def _with_more_writers(scenario, fits_mariadb):
    """Draws from a sequence of its own, and keeps a server a server, so that a seed keeps its faults."""
    random = Random(f"writers {scenario.seed}")
    has_too_long_a_key = scenario.writer == "upsert" and "text" in KEYS[scenario.key]
    if random.random() < 0.5 and scenario.target == "postgresql" and fits_mariadb and not has_too_long_a_key:
        scenario = replace(scenario, target="mariadb")
    also = tuple(kind for kind in ALSO_WRITES if random.random() < 0.5 and scenario.writer == "insert")
    # A statement gets text as it is, where a table would take empty text for NULL.
    return replace(scenario, also_writes=also, has_types=scenario.has_types or "sql" in also)


def _fault(random, scenario, load, is_last):
    kinds = ["kill driver", "kill driver", "kill step", "stop"]
    if scenario.target != "sqlite" or (scenario.source != "sqlite" and load.reader in SQL_READERS):
        kinds += ["drop connections"] * 2
    if scenario.store != "sqlite":
        kinds.append("drop store")
    kind = random.choice(kinds)
    at = (round(random.uniform(0.1, 0.45), 2), round(random.uniform(0.55, 0.9), 2))
    if kind.startswith("drop") or (kind == "kill step" and scenario.has_retries):
        return Fault(kind, at)
    recoveries = ["restart", "run"] * 3 + ["again"] + ["resume"] * 3 * (kind == "kill driver")
    fault = Fault(kind, at, random.choice(recoveries))
    if random.random() < 0.3:
        return fault
    edits = _edits(random, load, is_last)
    edit = random.choice([*edits, *["parts"] * ("parts" in edits)])
    return replace(fault, edit=edit, edited=replace(load, **edits[edit]), remedy=random.choice(REMEDIES))


def _edits(random, load, is_last):
    """Returns the changes that each possible edit makes to the load."""

    def other(values, present):
        return random.choice([value for value in values if value != present])

    readers = [reader for reader, fitting in PARTITIONS.items() if load.partition in fitting]
    edits = {
        "size": {"size": other(range(1, 9), load.size)},
        "partition": {"partition": other(PARTITIONS[load.reader], load.partition)},
        "reader": {"reader": other(readers, load.reader)},
        "target": {"target": other(["product_copy", "product_spare"], load.target)},
    }
    if load.partition not in ("none", "files"):
        edits["parts"] = {"parts": other([2, 3, 4], load.parts)}
    if load.reader in SQL_READERS:
        edits["key"] = {"is_keyed_by_n": not load.is_keyed_by_n}
    if load.reader in FILE_FORMATS:
        edits["order"] = {"is_reversed": not load.is_reversed}
    if is_last:  # Without `process`, there is nothing to hold the load for another fault.
        edits["process"] = {"has_process": False}
    return edits
