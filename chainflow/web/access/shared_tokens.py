"""A server has two shared tokens, one for each role. Whoever uses one is no person."""

import hashlib
import hmac
import secrets
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import Self

from chainflow.protocols.errors import BadInput
from chainflow.protocols.people import Role

SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Tokens:
    """Holds the secret token of each role, or none if they are switched off."""

    by_role: dict[Role, str]
    # These came from the environment, so whoever started the server has them already.
    given: frozenset[Role] = frozenset()

    @classmethod
    def pop_from(cls, environment: MutableMapping[str, str]) -> Self:
        """Remove the tokens from the environment, so that no step inherits them, and generate any that is missing."""
        given = {role: token for role in Role if (token := environment.pop(role.variable, "").strip())}
        for role, token in given.items():
            if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
                raise BadInput(
                    f"{role.variable} must be {SHORTEST_TOKEN} or more ASCII characters."
                    " To make one: openssl rand -hex 24"
                )
        if len(set(given.values())) < len(given):
            raise BadInput(
                f"{Role.VIEWER.variable} and {Role.OPERATOR.variable} are the same, so viewers could act."
                " Change one of them."
            )
        return cls({role: given.get(role) or secrets.token_urlsafe(24) for role in Role}, frozenset(given))

    def role_of(self, token: str) -> Role | None:
        return next((role for role, known in self.by_role.items() if matches(token.strip(), known)), None)

    @property
    def key(self) -> str | None:
        """Derive a key from both tokens, so that a new token ends every session that either has begun."""
        return hashlib.sha256("\0".join(self.by_role.values()).encode()).hexdigest() if self.by_role else None


def matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
