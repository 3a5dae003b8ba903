"""Whoever follows a hint about a key must not be told that the key is wrong there too."""

import json
import re

import pytest

from chainflow.definitions.chunk import Chunk
from chainflow.definitions.chunk_io import Read, Write
from chainflow.definitions.loader import read_pinned_chain
from chainflow.definitions.steps import Step
from chainflow.protocols.errors import InvalidDefinition

KINDS = {
    "run": "true",
    "shell": "true",
    "python": "work:go",
    "sql": "SELECT 1",
    "chain": "other",
    "wait": {"event": "go"},
    "chunk": {"read": {"csv": "a.csv"}, "write": {"csv": "b.csv"}},
}
MISPLACED = re.compile(r"unknown key|is for .* steps, not|belongs (beside|inside)")
OPTIONS = sorted(Step.model_fields.keys() - {*KINDS, "notify", "program", "sql_file"})


def messages(step):
    text = json.dumps({"steps": {"s": step}, "rules": ["TRUE -> START s", "s COMPLETED -> END"]})
    try:
        read_pinned_chain(text, "c.yaml", {})
    except InvalidDefinition as error:
        return [problem.message for problem in error.problems]
    return []


def misplaced(step):
    return [message for message in messages(step) if MISPLACED.search(message)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_suggested_key_is_one_that_the_kind_takes(kind):
    said = " ".join(message for key in OPTIONS for message in messages({kind: KINDS[kind], f"{key}x": "1"}))
    suggested = set(re.findall(r"Did you mean '(\w+)'", said)) & set(OPTIONS)
    assert "timeout" in suggested
    assert {key: found for key in suggested if (found := misplaced({kind: KINDS[kind], key: "1"}))} == {}


@pytest.mark.parametrize("kind", ["wait", "chunk"])
def test_a_key_that_is_to_be_moved_out_is_taken_there(kind):
    moved = [
        key
        for key in OPTIONS
        if any("belongs beside" in each for each in messages({kind: KINDS[kind] | {key: "1"}}))
    ]
    assert "timeout" in moved
    assert {key: found for key in moved if (found := misplaced({kind: KINDS[kind], key: "1"}))} == {}


@pytest.mark.parametrize("model", [Read, Write, Chunk])
def test_a_hint_for_a_key_of_another_tool_names_keys_that_exist(model):
    named = {
        name
        for hint in model.hints.values()
        for found in re.findall(r"'(\w+)'|(?:like|write) (\w+):", hint)
        for name in filter(None, found)
    }
    assert named
    assert named <= model.model_fields.keys() | Chunk.model_fields.keys()
