"""Replace the secrets in a value with references before it is stored, and put them back before it is used."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from chainflow.protocols.errors import BadInput
from chainflow.protocols.masked import Masked, SecretRef, has_masked, map_texts

MASK = "***"
REFERENCE = re.compile(r"\$\{(?:file:([^}]+)|([A-Za-z_]\w*))\}")
# Masking a shorter text would garble every log, and give it away besides.
_SHORTEST_SECRET = 4
_WAY_OUT = (
    "Put the earlier secret back, or have the value made anew with --from STEP or --again."
    " Steps that then run again would insert their rows a second time, unless you delete those first."
)


class MissingSecret(BadInput):
    """A reference points at a variable that is not set, or a file that cannot be read."""


class Secret(NamedTuple):
    # A reference like ${NAME}, or words that say which URL the password is written in.
    source: str
    value: str

    def spellings(self) -> dict[str, str]:
        """Return each text that would give the secret away, under the name that the store knows it by."""
        raw = os.fsencode(self.value)
        texts = {
            "plain": self.value,
            "quote": quote(raw, safe=""),
            "quote_plus": quote_plus(raw),
            "quote_path": quote(raw),
            "sqlalchemy": quote(raw, safe=" +"),
            **{f"line {number}": line.strip() for number, line in enumerate(self.value.splitlines(), 1)},
        }
        return {name: text for name, text in texts.items() if len(text) >= _SHORTEST_SECRET}


def masker(secrets: Iterable[str]) -> Callable[[str], str]:
    pattern = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
    return (lambda text: re.sub(pattern, MASK, text)) if pattern else str


class Secrets(Collection[str]):
    """The secrets to keep out of the store. As a collection, it holds every spelling of each."""

    def __init__(self, known: Iterable[Secret] = (), salt: str = "") -> None:
        """The steps of one instance share a `salt`, so that they all conceal a text in the same way."""
        # A reference sorts first, and so is preferred to the URL that it is used in.
        self.known = sorted(set(known))
        self._salt = salt
        self._origins: dict[str, tuple[Secret, str]] = {}
        for secret in self.known:
            for spelling, text in secret.spellings().items():
                self._origins.setdefault(text, (secret, spelling))

    def __iter__(self) -> Iterator[str]:
        return iter(self._origins)

    def __len__(self) -> int:
        return len(self._origins)

    def __contains__(self, text: object) -> bool:
        return text in self._origins

    def __repr__(self) -> str:
        return f"Secrets({[secret.source for secret in self.known]})"

    def mask(self, text: str) -> str:
        """Take the secrets out for good, as suits a message."""
        return masker(self)(text)

    def conceal(self, value: Any) -> Any:
        """Return the JSON value with Masked text in place of each text that holds a secret."""
        return map_texts(value, self._concealed) if self else value

    def fingerprint(self, text: str) -> str:
        """Return a salted, slow hash of text that could give a secret away."""
        return _fingerprint(text, self._salt)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(f"({'|'.join(map(re.escape, sorted(self, key=len, reverse=True)))})")

    def _concealed(self, text: str) -> str:
        split = self._pattern.split(text)
        if len(split) == 1:
            return text
        pieces = (self._reference(piece) if index % 2 else piece for index, piece in enumerate(split))
        return Masked(MASK.join(split[::2]), tuple(filter(None, pieces)))

    def _reference(self, text: str) -> SecretRef:
        secret, spelling = self._origins[text]
        return SecretRef(secret.source, spelling, self.fingerprint(secret.value))


class Revealer:
    """Restores concealed values, and remembers their secrets so that what is made from them can be concealed."""

    def __init__(self, look_up: Callable[[str], Iterable[str]] = lambda source: (), salt: str = "") -> None:
        """`look_up` gives the values that a secret's source has today, or raises MissingSecret."""
        self.revealed = Secrets((), salt)
        self._look_up = look_up
        self._salt = salt
        self._texts: dict[SecretRef, str] = {}
        self._latest: dict[object, tuple[Any, Any]] = {}

    def reveal(self, value: Any) -> Any:
        """Return the value as the step gave it. Raises MissingSecret if one of its secrets is gone or changed."""
        return map_texts(value, self._restored) if has_masked(value) else value

    def reveal_once(self, key: object, value: Any) -> Any:
        """Reveal a large value that many steps read, searching it only when `key` gets another value."""
        if key not in self._latest or self._latest[key][0] is not value:
            self._latest[key] = value, self.reveal(value)
        return self._latest[key][1]

    def _restored(self, text: str) -> str:
        if not isinstance(text, Masked):
            return text
        return "".join(piece if isinstance(piece, str) else self._text_of(piece) for piece in text.pieces)

    def _text_of(self, reference: SecretRef) -> str:
        if reference not in self._texts:
            secret = self._secret_of(reference)
            self._texts[reference] = secret.spellings()[reference.spelling]
            self.revealed = Secrets([*self.revealed.known, secret], self._salt)
        return self._texts[reference]

    def _secret_of(self, reference: SecretRef) -> Secret:
        source, _, fingerprint = reference
        problem = f"a value from an earlier step held {source}"
        try:
            values = self._look_up(source)
        except MissingSecret as error:
            raise MissingSecret(f"{problem}, but {error}") from None
        for value in values:
            if has_fingerprint(value, fingerprint):
                return Secret(source, value)
        raise MissingSecret(f"{problem}, which has changed since, or is different here. {_WAY_OUT}")


def may_stand_for(stored: str, text: str) -> bool:
    """Say whether masked text could be this text, without needing its secrets. In doubt, the answer is yes."""
    if not isinstance(stored, Masked):
        return False
    references = [piece for piece in stored.pieces if isinstance(piece, SecretRef)]
    pattern = "".join(re.escape(piece) if isinstance(piece, str) else "(.+)" for piece in stored.pieces)
    found = re.fullmatch(pattern, text, re.DOTALL)
    if found and len(references) == 1 and references[0].spelling == "plain":
        return has_fingerprint(found[1], references[0].fingerprint)
    return found is not None


def has_fingerprint(secret: str, fingerprint: str) -> bool:
    return _fingerprint(secret, fingerprint.rpartition(":")[0]) == fingerprint


@lru_cache(maxsize=1024)
def _fingerprint(secret: str, salt: str) -> str:
    """Hash as a password file does, so that each guess at the secret is expensive."""
    digest = hashlib.scrypt(os.fsencode(secret), salt=salt.encode(), n=2**14, r=8, p=1, dklen=4)
    return f"{salt}:{digest.hex()}"
