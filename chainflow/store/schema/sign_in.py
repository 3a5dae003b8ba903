"""These tables hold personal tokens and sessions. Of each secret they keep only a digest, which no view shows."""

from sqlalchemy import Column, Index, Table, Text

from chainflow.store.schema.columns import Instant, key, metadata, required

# Neither table holds a role of a person: that is read from the settings at each request.
personal_tokens = Table(
    "personal_tokens",
    metadata,
    # Random, and no part of the secret.
    key("id", Text),
    required("digest", Text),
    required("person", Text),
    Column("note", Text),
    required("created_by", Text),
    required("created_at", Instant),
    required("expires_at", Instant),
    Index(None, "digest", unique=True),
)

web_sessions = Table(
    "web_sessions",
    metadata,
    key("digest", Text),
    required("expires_at", Instant),
    # A row is a shared token's session that has signed out, or a person's that has not.
    Column("shared_role", Text),
    Column("person", Text),
    # A person has come with a token, or from a provider.
    Column("token_id", Text),
    Column("provider", Text),
    # As JSON, for someone whom only the provider's claims name.
    Column("claims", Text),
    Index(None, "expires_at"),
)
