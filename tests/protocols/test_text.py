import os
import subprocess

import pytest

from chainflow.protocols.text import MAX_KEY_BYTES, displayable, escape, indexable, shell_word, unescape
from tests.awkward import texts


def test_escaping_loses_nothing_and_gives_text_that_a_database_holds():
    for text in texts(seed=1, count=3000):
        stored = escape(text)
        assert b"\0" not in stored.encode()
        assert unescape(stored) == unescape(escape(text, keep_nul=True)) == text
        assert unescape(escape(stored)) == stored


@pytest.mark.parametrize("text", ["Müller 😀", r"M\udcfcller", "a\ufffdb", "\ufffd{name}", "{dcfc}"])
def test_valid_text_is_stored_as_the_first_release_stored_it(text):
    assert escape(text) == unescape(text) == indexable(text) == text


def test_the_stored_form_is_fixed():
    assert escape("M\udcfcller\0") == "M\ufffd{dcfc}ller\ufffd{0000}"


def test_long_keys_that_differ_only_at_the_end_stay_apart():
    keys = {indexable("\udcfc" * 1000 + end) for end in ("", "\0", "\ufffd", "\ud83d", "?")}
    assert len(keys) == 5
    assert max(len(escape(key).encode()) for key in keys) <= MAX_KEY_BYTES


def test_bytes_and_half_characters_are_shown_as_escapes():
    assert displayable("M\udcfcller \ud83d é") == r"M\xfcller \ud83d é"


@pytest.mark.parametrize("word", ["it's", "M\udcfcller's \\n $HOME\udce9a.csv"])
def test_a_pasted_word_stands_for_the_same_bytes(word):
    printed = subprocess.check_output(["bash", "-c", f"printf %s {shell_word(word)}".encode()])
    assert printed == os.fsencode(word)
