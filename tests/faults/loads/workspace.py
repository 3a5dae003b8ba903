"""Set up a scenario's sources, targets and chain files, and compare what arrived with what was there."""

import csv
import json
import pickle
import shutil
from collections import Counter
from contextlib import contextmanager

import yaml

from tests.faults.loads import formats, user_code
from tests.faults.loads.chains import chains_for
from tests.faults.loads.columns import REGIONS, TYPES, columns_for, key_columns
from tests.faults.loads.databases import Database, plain
from tests.faults.loads.places import FilePlace
from tests.faults.loads.scenario import FILE_FORMATS, SQL_READERS

_TARGETS = ("product_copy", "product_spare", "product_twin")


@contextmanager
def workspace_for(project, scenario, server_for):
    """`server_for` takes "postgresql", "mariadb", "sftp" or "s3", and returns a running server."""
    made = []

    def new_database(kind, name):
        if kind == "sqlite":
            return Database(kind, f"sqlite:///{project.root / name}.db")
        made.append(Database(kind, server_for(kind).new_database()))
        return made[-1]

    try:
        yield Workspace(project, scenario, new_database, FilePlace(project, scenario, server_for))
    finally:
        for database in made:
            force = " WITH (FORCE)" if database.kind == "postgresql" else ""
            server_for(database.kind).execute(f"DROP DATABASE {database.url.rpartition('/')[2]}{force}")


class Workspace:
    def __init__(self, project, scenario, new_database, files):
        self.project, self.files = project, files
        self.rows = scenario.rows()
        self._scenario = scenario
        self._columns = columns_for(scenario.key)
        self._is_reversed = None
        reads_sql = scenario.readers.intersection(SQL_READERS)
        self.source = new_database(scenario.source if reads_sql else "sqlite", "source")
        self.target = new_database(scenario.target, "target")
        self.store = new_database(scenario.store, "store")
        self._create_tables()
        connections = {"source": self.source.url, "target": self.target.url, "old": "sqlite:///${STAGE}.db"}
        project.write(
            "chainflow.yaml", yaml.safe_dump({"connections": connections, "file_servers": files.settings})
        )
        shutil.copy(user_code.__file__, project.root)
        (project.root / "rows.pickle").write_bytes(pickle.dumps(self.rows))

    def define(self, load):
        for name, chain in chains_for(self._scenario, load).items():
            self.project.chain(yaml.safe_dump(self.files.moved(chain), sort_keys=False), name)
        if load.is_reversed != self._is_reversed:
            self._is_reversed = load.is_reversed
            rows = self.rows[::-1] if load.is_reversed else self.rows
            self._write_files("products", rows)
            for region in REGIONS:
                self._write_files(f"product_{region}", [row for row in rows if row["region"] == region])
            self.files.deliver()

    def empty_target(self):
        for name in _TARGETS:
            self.target.execute(f"DELETE FROM {name}")

    def check_target(self, load):
        """Fails unless the target holds exactly the source's rows, each as often and with the same values."""
        self._check_rows(self._target_rows(load))
        if "sql" in self._scenario.also_writes:
            self._check_rows(self.target.execute("SELECT * FROM product_twin"))
        if "jsonl" in self._scenario.also_writes:
            texts = (self.project.read(name) for name in self._target_files(load))
            self._check_rows(json.loads(line) for text in texts for line in text.split("\n")[:-1])

    def _check_rows(self, rows):
        wanted = Counter(tuple(map(self._as_written, row.items())) for row in self.rows)
        found = Counter(map(self._parsed, rows))
        missing, extra = wanted - found, found - wanted
        assert found == wanted, (
            f"the instance succeeded, but of {wanted.total()} rows {missing.total()} are missing and"
            f" {extra.total()} are extra.\nMissing: {list(missing)[:3]!r:.900}\nExtra: {list(extra)[:3]!r:.900}"
        )

    def _as_written(self, cell):
        """Only CSV may change a value: it has no NULL for text, and puts ' before a formula if told to."""
        column, value = cell
        if self._scenario.writer != "csv" or self._columns[column].parse is not TYPES["text"].parse:
            return value
        text = value or ""
        return f"'{text}" if self._scenario.escapes_formulas and text.startswith(tuple("=+-@")) else text

    def _create_tables(self):
        self.source.create_table("products", self._columns)
        self.source.insert("products", sorted(self.rows, key=lambda row: row["n"]))
        for region in REGIONS:
            self.source.execute(
                f"CREATE VIEW product_{region} AS SELECT * FROM products WHERE region = '{region}'"
            )
        key = key_columns(self._scenario.key) if self._scenario.writer == "upsert" else ()
        for name in _TARGETS:
            self.target.create_table(name, self._columns, key)

    def _write_files(self, name, rows):
        (self.project.root / "in").mkdir(exist_ok=True)
        if "fixed" in self._scenario.readers:
            formats.write_fixed(self.project.root / f"in/{name}.fixed", rows)
        if "parquet" in self._scenario.readers:
            formats.write_parquet(self.project.root / f"in/{name}.parquet", rows)
        rows = [{column: plain(value) for column, value in row.items()} for row in rows]
        self.project.write(
            f"in/{name}.jsonl", "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)
        )
        with (self.project.root / f"in/{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([self._columns, *(row.values() for row in rows)])

    def _target_rows(self, load):
        if self._scenario.writer not in FILE_FORMATS:
            return self.target.execute(f"SELECT * FROM {load.target}")
        return [row for name in self._target_files(load) for row in self._file_rows(name)]

    def _target_files(self, load):
        # The files are those that the load names to the step after it.
        output = json.loads(self.project.read("report.json"))
        names = [
            self.files.collect(part["file"])
            for part in ([output] if load.partition == "none" else output.values())
        ]
        assert all(name.startswith(f"out/{load.target}") for name in names), f"it wrote {names}"
        return names

    def _file_rows(self, name):
        if self._scenario.writer == "fixed":
            return formats.read_fixed(self.project.root / name, self._columns)
        if self._scenario.writer == "parquet":
            return formats.read_parquet(self.project.root / name)
        with (self.project.root / name).open(encoding="utf-8", newline="") as file:
            if self._scenario.writer == "jsonl":
                return [json.loads(line) for line in file]
            return list(csv.DictReader(file))

    def _parsed(self, row):
        assert row.keys() == self._columns.keys(), f"a row has the columns {list(row)}"

        def parsed(value, column_type):
            is_null = value is None or (value == "" and column_type is not TYPES["text"])
            return None if is_null else column_type.parse(value)

        return tuple(parsed(row[name], column_type) for name, column_type in self._columns.items())
