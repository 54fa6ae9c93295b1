"""What a narrowed key, or an approver's, may see of one execution. All else answers as if it did not exist."""

import secrets

from msgspec import structs

from waypost.engine.graph import in_branch
from waypost.errors import Reason, Refusal
from waypost.runtime.keys import Caller, Role, no_execution, own_id
from waypost.store import executions, waits
from waypost.store.database import Database


def claim_lost() -> Refusal:
    problem = "the claim has ended, or its step is closed; drop the work, and claim another step"
    return Refusal(Reason.CLAIM_LOST, problem)


def new_token(caller: Caller) -> str:
    """For a lease or a claim. It begins with a mark of the key that it is given to."""
    return _mark(caller) + secrets.token_hex(16)


def own_lease(caller: Caller, text: str) -> str:
    """A lease or a claim as a narrowed key may use it. That of another key is turned into one that holds nothing."""
    place, dot, token = text.rpartition(".")
    return f"{place}{dot}foreign" if token and not token.startswith(_mark(caller)) else text


def _mark(caller: Caller) -> str:
    return caller.key_id.hex[-12:]  # The start of an id is a time, and its end is random.


async def narrow(db: Database, caller: Caller, execution_id: str, step_id: str, branch: str, answers: bool) -> Caller:
    """The caller as it is for a call about this execution. A call that `answers` checks its step for itself, since a
    repeat of it comes when the step has closed."""
    id = own_id(caller, execution_id)
    if caller.role is Role.POOLED:
        if answers:
            return caller
        claimed = await waits.claimed_by(db, id, caller.key_id)
        if not claimed or (step_id and step_id not in claimed):
            raise claim_lost()
        branches = (
            [claimed[step_id]] if step_id else sorted(claimed.values(), key=lambda own: not in_branch(branch, own))
        )
        return structs.replace(caller, steps=[step_id] if step_id else claimed, branch=branches[0])
    if caller.workflows:
        row = await executions.get(db, caller.user_id, id)
        if not row or row.identity.workflow not in caller.workflows:
            raise no_execution()
    if caller.role is Role.APPROVER and not answers:
        if not (locks := await waits.locks(db, caller.user_id, id, caller.queues)):
            raise no_execution()
        return structs.replace(caller, steps=locks)
    return caller
