import json
import pickle
import random

from chainflow.connections.secrets import find_secrets, revealer_for
from chainflow.protocols.masked import from_json, shown, to_json
from chainflow.protocols.secrets import Secrets

VARIABLES = {"A": "abab", "B": "babc", "C": "ababab c/", "D": "cccc\n  b/b/ \n"}
FRAGMENTS = [*VARIABLES.values(), "ab", "c", "b/b/", "ababab%20c%2F", "***", "${A}", "$masked", "pairs", "é"]


def any_value(chance, depth=0):
    def text():
        return "".join(chance.choices(FRAGMENTS, k=chance.randrange(4)))

    match chance.randrange(4 if depth < 3 else 2):
        case 0:
            return text()
        case 1:
            return chance.choice([None, 1, 2.5, True])
        case 2:
            return [any_value(chance, depth + 1) for _ in range(chance.randrange(4))]
    return {text(): any_value(chance, depth + 1) for _ in range(chance.randrange(4))}


def test_any_value_comes_back_from_a_stored_form_that_has_no_secret(tmp_path, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    secrets = Secrets(find_secrets([("a URL", "${A}${B}${C}${D}")], tmp_path), "salt")
    chance = random.Random(1)
    for _ in range(1000):
        value = any_value(chance)
        stored = json.dumps(to_json(pickle.loads(pickle.dumps(secrets.conceal(value)))))
        assert not [secret for secret in secrets if json.dumps(secret)[1:-1] in stored]
        read_back = from_json(json.loads(stored))
        assert revealer_for(tmp_path).reveal(read_back) == value
        if isinstance(value, str):
            assert shown(read_back) == secrets.mask(value)
