"""The chain files of a scenario, as data."""

from dataclasses import replace
from itertools import pairwise

from tests.faults.loads import formats
from tests.faults.loads.columns import REGIONS, columns_for, key_columns
from tests.faults.loads.scenario import FILE_FORMATS

TOP = "level0"
_STEMS = {"literal": "product", "output": "{{ steps.names.output.stem }}", "parameter": "{{ stem }}"}


def chains_for(scenario, load):
    """Returns each chain by its name. The innermost has the steps `load` and `report`."""
    chains = {}
    for level in range(scenario.nesting + 1):
        is_innermost = level == scenario.nesting
        params, steps = {"day": {"type": "date"}}, {}
        if (scenario.naming == "output" and is_innermost) or (scenario.naming == "parameter" and not level):
            steps["names"] = {"python": "user_code:names"}
        if scenario.naming == "parameter" and level:
            params["stem"] = {"type": "string"}
        if is_innermost:
            steps |= {"load": _load_step(scenario, load), "report": {"python": "user_code:report"}}
        else:
            given = {"params": {"stem": _STEMS["output"]}} if "names" in steps else {}
            steps["nested"] = {"chain": f"level{level + 1}", **given}
        for step in steps.values():
            if "chain" not in step:
                step["restart_on_recovery"] = True
        chains[f"level{level}"] = {"params": params, "steps": steps, "rules": _in_sequence(list(steps))}
    return chains


def _in_sequence(steps):
    return [
        f"TRUE -> START {steps[0]}",
        *(f"{earlier} SUCCEEDED -> START {later}" for earlier, later in pairwise(steps)),
        *(f"{step} FAILED OR {step} STOPPED -> END 1" for step in steps),
        f"{steps[-1]} SUCCEEDED -> END 0",
    ]


def _load_step(scenario, load):
    key = ["n"] if load.is_keyed_by_n else key_columns(scenario.key)
    chunk = {"read": _read(scenario, load, key), "write": _writers(scenario, load), "size": load.size}
    step = {"chunk": chunk | {"retry_delay": "0.05s"}}
    if load.reader == "fixed":
        step["chunk"]["expect"] = formats.FROM_TRAILER
    elif scenario.has_totals and load.partition == "none":
        step["chunk"]["expect"] = {"rows": scenario.row_count, "sum": {"n": sum(range(scenario.row_count))}}
    if load.has_process:
        step["chunk"]["process"] = "user_code:hold"
    if load.partition != "none":
        step["partition"] = _partition(scenario, load, key) | {"max_parallel": scenario.max_parallel}
    if scenario.has_retries:
        step |= {"retries": 3, "retry_delay": "0.05s"}
    return step


def _is_split_by_n(load):
    return load.partition == "function" and load.reader in ("sql", "python")


def _partition(scenario, load, key):
    match load.partition:
        case "values":
            return {"values": [*REGIONS[load.parts :], *REGIONS[: load.parts]]}
        case "files":
            return {"files": f"in/{_STEMS[scenario.naming]}_*.{load.reader}"}
        case "ranges":
            return {
                "ranges": {"table": "products", "key": key[0], "connection": "source", "parts": load.parts}
            }
    return {"function": f"user_code:{'ranges' if _is_split_by_n(load) else 'regions'}_{load.parts}"}


def _read(scenario, load, key):
    is_by_region = load.partition in ("values", "function") and not _is_split_by_n(load)
    name = _STEMS[scenario.naming] + ("_{{ partition }}" if is_by_region else "s")
    if load.reader in FILE_FORMATS:
        path = "{{ partition }}" if load.partition == "files" else f"in/{name}.{load.reader}"
        types = {name: column.option for name, column in columns_for(scenario.key).items() if column.option}
        read = {load.reader: path}
        if load.reader == "fixed":
            read |= {"columns": formats.positions(columns_for(scenario.key)), **formats.FIXED_INPUT}
        return read | ({"types": types} if scenario.has_types else {})
    if load.reader == "python":
        return {"python": "user_code:Rows" if scenario.seed % 2 else "user_code:rows"}
    query = "SELECT * FROM products"
    if is_by_region:
        query += " WHERE region = :partition"
    elif _is_split_by_n(load):
        query += " WHERE (:low IS NULL OR n >= :low) AND (:high IS NULL OR n < :high)"
    return {load.reader: name if load.reader == "table" else query, "connection": "source", "key": key}


def _writers(scenario, load):
    writers = [_write(scenario, load)]
    if "jsonl" in scenario.also_writes:
        writers.insert(0, _write(replace(scenario, writer="jsonl"), load))
    if "sql" in scenario.also_writes:
        values = ", ".join(f":{name}" for name in columns_for(scenario.key))
        writers.append({"sql": f"INSERT INTO product_twin VALUES ({values})", "connection": "target"})
    return writers if writers[1:] else writers[0]


def _write(scenario, load):
    name = load.target.replace("product", _STEMS[scenario.naming])
    if scenario.writer not in FILE_FORMATS:
        upsert = {"upsert_on": key_columns(scenario.key)} if scenario.writer == "upsert" else {}
        return {"table": name, "connection": "target", **upsert}
    if load.partition == "ranges" or _is_split_by_n(load):
        name += "-{{ partition.low | string | urlencode }}"
    elif load.partition != "none":
        name += "-{{ partition }}"
    write = {scenario.writer: f"out/{name}.{scenario.writer}"}
    if scenario.writer == "fixed":
        write["columns"] = formats.positions(columns_for(scenario.key))
    if scenario.writer == "csv":
        write["escape_formulas"] = scenario.escapes_formulas
    return write | ({} if scenario.target == "sqlite" else {"connection": "target"})
