"""Narrow the set of chains that a list is about. Every list asks here, so none shows more than its asker may see."""

from typing import NamedTuple

from sqlalchemy import Connection

from chainflow.api.catalog import current_catalog
from chainflow.api.context import Context
from chainflow.api.selection import Selection
from chainflow.store.queries import catalog_search
from chainflow.store.queries.catalog_search import ChainScope


class FilterChoices(NamedTuple):
    """Lists the owners and the tags that a filter can name."""

    owners: list[str]
    tags: list[str]


def chain_scope(tx: Connection, context: Context, selection: Selection) -> ChainScope | None:
    """Return the chains that the asker wants, or None for all. Raises BadInput for an unknown owner or tag."""
    allowed = context.permissions.chains
    if not selection:
        return None if allowed is None else ChainScope(None, None, allowed)
    chosen = selection.among(catalog_search.distinct_attributions(tx, allowed))
    return ChainScope(
        owners={owner for owner, _ in chosen} if selection.owners else None,
        tag_lists={tags for _, tags in chosen} if selection.tags else None,
        names=allowed,
    )


def filter_choices(context: Context) -> FilterChoices:
    with current_catalog(context) as tx:
        known = catalog_search.distinct_attributions(tx, context.permissions.chains).values()
    owners, tags = {each.owner for each in known if each.owner}, {tag for each in known for tag in each.tags}
    return FilterChoices(sorted(owners, key=str.casefold), sorted(tags, key=str.casefold))
