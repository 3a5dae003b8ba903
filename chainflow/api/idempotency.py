"""Carry out a request once, however often it comes with the same key, and give each repeat the first answer.

The transaction that does the work also stores the key, with a receipt. So of two that race, one fails and is undone,
and a crash leaves either nothing or a receipt from which a repeat can finish the request.
"""

import hashlib
import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from chainflow.api.context import Context
from chainflow.api.runs.background import finish_from_receipt
from chainflow.api.serialize import to_json
from chainflow.protocols.environment import utc_now
from chainflow.protocols.errors import BadInput, ChainflowError, Forbidden, Refused
from chainflow.protocols.wording import Surface, current_surface
from chainflow.store.queries import request_keys, runs
from chainflow.store.queries.request_keys import Receipt, RequestKey, UsedKey

LONGEST_KEY = 255
# How long a repeat waits for the first answer, before it takes that request's server for dead.
ANSWER_SECONDS = 10
_POLL_SECONDS = 0.05


class Answer(NamedTuple):
    """Holds the JSON of an action's result, and says whether an earlier request did the work."""

    body: dict[str, Any]
    is_repeat: bool


def act_once(
    context: Context, key: str | None, request: object, act: Callable[[], object], *, keeps_refusal: bool
) -> Answer:
    """Call `act`, a use case with this context, unless its user has sent the key before. `request` is JSON.

    With `keeps_refusal`, a refusal is repeated too. Otherwise it leaves the key unused, as bad input does.
    """
    if key is None:
        return Answer(to_json(act()), is_repeat=False)
    if not (0 < len(key) <= LONGEST_KEY and key.isascii() and key.isprintable()):
        raise BadInput(
            f"an idempotency key is 1 to {LONGEST_KEY} printable ASCII characters, such as a UUID."
        )
    sent = RequestKey(context.user, key, _digest(request) + _grant_mark(context))
    if (used := _find(context, sent)) is None:
        context.request_key = sent
        try:
            result = act()
        except ChainflowError as error:
            # The error may be only that a request with the same key was quicker.
            if (used := _find_after_error(context, sent, error, keeps_refusal)) is None:
                raise
        else:
            return Answer(_save_answer(context, sent, to_json(result)), is_repeat=False)
        finally:
            context.request_key = None
    return Answer(_first_answer(context, sent, used), is_repeat=True)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _grant_mark(context: Context) -> str:
    """Mark what a person may do, since an answer that was fit for them then need not be so after a change."""
    if (person := context.person) is None:
        return ""
    limits = person.limits
    return f" {_digest([person.role, *map(sorted, (person.groups, limits.owners, limits.tags))])}"


def _find(context: Context, sent: RequestKey) -> UsedKey | None:
    with context.read() as tx:
        return request_keys.find(tx, sent, utc_now())


def _find_after_error(
    context: Context, sent: RequestKey, error: ChainflowError, keeps_refusal: bool
) -> UsedKey | None:
    if isinstance(error, Forbidden) or not (keeps_refusal and isinstance(error, Refused)):
        return _find(context, sent)
    with context.write() as tx:
        if (used := request_keys.find(tx, sent, now := utc_now())) is None:
            request_keys.use(tx, sent, error, now)
        return used


def _first_answer(context: Context, sent: RequestKey, used: UsedKey) -> dict[str, Any]:
    if not used.request.endswith(_grant_mark(context)):
        raise Forbidden(
            "this was sent before your role, groups or limits were changed, so its answer is not repeated,"
            " and nothing was done now."
        )
    if used.receipt:
        _check_still_allowed(context, used.receipt)
    if used.request != sent.request:
        outcome = f"That was answered: {used.receipt.message}" if used.receipt else "That was refused."
        is_form = current_surface() is Surface.PAGE
        was_sent = (
            "this form was sent with other values" if is_form else "this key came with a different request"
        )
        raise Refused(f"{was_sent} before, so nothing was done now. {outcome}")
    if used.receipt is None:
        raise Refused(used.refusal)
    answer, give_up = used.answer, time.monotonic() + ANSWER_SECONDS
    with context.open_store() as store:
        while answer is None and time.monotonic() < give_up:
            time.sleep(_POLL_SECONDS)
            with store.read() as tx:
                answer = (request_keys.find(tx, sent, utc_now()) or used).answer
    if answer is None:
        result = finish_from_receipt(context, used.receipt)
        answer = _save_answer(context, sent, to_json(result) | dict(used.receipt.details))
    return answer


def _check_still_allowed(context: Context, receipt: Receipt) -> None:
    """Refuse to repeat an answer about runs that the asker may no longer see."""
    if context.permissions.is_limited:
        with context.read() as tx:
            found = (runs.get(tx, run_id) for run_id in {receipt.run_id, *receipt.to_drive} if run_id)
            context.permissions.check_within(run.chain_name for run in found if run)


def _save_answer(context: Context, sent: RequestKey, answer: dict[str, Any]) -> dict[str, Any]:
    with context.write() as tx:
        return request_keys.save_answer(tx, sent, answer)
