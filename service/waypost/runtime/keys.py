"""Who is calling, and the keys that say so."""

import base64
import hmac
import secrets
from collections.abc import Collection, Sequence
from enum import StrEnum
from hashlib import sha256
from uuid import UUID

from msgspec import Struct

from waypost.engine.graph import in_branch
from waypost.errors import NextAction, Reason, Refusal
from waypost.runtime.inputs import Paging, new_id, read_id, read_name, read_request, read_text
from waypost.store import keys, removal
from waypost.store.connections import Batcher, DedicatedConnection
from waypost.store.database import FIRST_ID, Database, Queryable
from waypost.store.keys import Key
from waypost.store.requests import once

TRUST_SECONDS = 2
"""How long a replica goes on trusting a key that it has looked up."""
_BOUND_SECONDS = 3600
_PREFIX = "wp_"


class Role(StrEnum):
    OWNER = "owner"
    AGENT = "agent"
    WORKER = "worker"
    APPROVER = "approver"
    SIGNAL = "signal"
    # An agent key that is narrowed may make fewer calls, so it counts as a role of its own.
    BOUND = "bound"
    """To one execution."""
    POOLED = "pooled"
    """To some queues."""
    SCOPED = "scoped"
    """To some workflows, and to no queue."""


NAMED_ROLES = (Role.OWNER, Role.AGENT, Role.WORKER, Role.APPROVER, Role.SIGNAL)
_MAX_NAMES, _MAX_LOOKUPS = 100, 10_000


class Caller(Struct, frozen=True):
    user_id: int
    user: str
    role: Role
    execution_id: UUID | None
    branch: str
    expires: float | None
    secret: str
    actor: str = ""
    """The key's name, or else its id."""
    key_id: UUID = FIRST_ID
    queues: tuple[str, ...] = ()
    workflows: tuple[str, ...] = ()
    is_narrowed: bool = False
    """It has queues or workflows, or is an approver's."""
    steps: Collection[str] | None = None
    """For one call: the only steps of its execution that the key may see."""

    def __repr__(self) -> str:
        return f"Caller({self.user!r}, {self.role})"


def invalid_key() -> Refusal:
    advice = "send `authorization: Bearer <key>` with a key that is neither revoked nor expired"
    return Refusal(Reason.INVALID_KEY, f"{advice}; `waypost keys create` makes one")


def no_execution() -> Refusal:
    return Refusal(Reason.EXECUTION_NOT_FOUND, "there is no such execution", NextAction.LIST_EXECUTIONS)


def own_id(caller: Caller, execution_id: str) -> UUID:
    id = read_id("execution_id", execution_id)
    if caller.execution_id and caller.execution_id != id:
        raise no_execution()
    return id


def own_branch(caller: Caller, branch: str) -> str:
    """The branch to show: the one asked for, or else that of a bound key."""
    if branch and not in_branch(branch, caller.branch):
        raise Refusal(Reason.ROLE_FORBIDS, "this key is bound to another branch")
    return branch or caller.branch


class Keys:
    def __init__(self, db: Database, urgent: DedicatedConnection) -> None:
        self._db, self._lookups = db, Batcher(db, keys.use, urgent)
        self._trusted: dict[str, Caller] = {}
        self._trusted_until = 0.0

    async def authenticate(self, secret: str) -> Caller:
        if (now := self._db.now()) > self._trusted_until or now < self._trusted_until - TRUST_SECONDS:
            self._trusted, self._trusted_until = {}, now + TRUST_SECONDS
        caller = self._trusted.get(secret) or await self._look_up(secret)
        if caller is None or (caller.expires and caller.expires <= now):
            raise invalid_key()
        return caller

    async def dead(self, secrets: Collection[str]) -> list[str]:
        """Those of the keys that have been revoked, have expired or are gone."""
        by_hash = {_hash(secret): secret for secret in secrets}
        if dead := [by_hash[it] for it in await keys.dead(self._db, list(by_hash))]:
            self._trusted = {}
        return dead

    async def close(self) -> None:
        await self._lookups.close()

    async def _look_up(self, secret: str) -> Caller | None:
        trusted = self._trusted  # What a slow look-up finds may be old by the time it comes, so it joins no later set.
        if self._lookups.backlog > _MAX_LOOKUPS:
            raise Refusal(Reason.OVERLOADED, "the server has too many keys to check; try again in a moment")
        found = await self._lookups.submit(_hash(secret)) if secret.startswith(_PREFIX) else None
        if found is None:
            return None
        key, user = found
        expires = key.expires.timestamp() if key.expires else None
        actor = key.name or str(key.id)
        is_narrowed = bool(key.queues or key.workflows) or key.role == Role.APPROVER
        scope = (key.id, tuple(key.queues), tuple(key.workflows), is_narrowed)
        trusted[secret] = Caller(
            key.user_id, user, _role(key), key.execution_id, key.branch, expires, secret, actor, *scope
        )
        return trusted[secret]

    async def create(
        self,
        caller: Caller,
        name: str,
        role: str,
        execution_id: str,
        branch: str,
        seconds: int,
        request_id: str,
        queues: Sequence[str],
        workflows: Sequence[str],
    ) -> tuple[Key, str]:
        read_name("name", name, required=False)
        bound_to = read_id("execution_id", execution_id) if execution_id else None
        role = role or (Role.AGENT if bound_to else "")
        _check_role(role)
        if (bound_to and role != Role.AGENT) or (branch and not bound_to):
            raise Refusal(
                Reason.INVALID_REQUEST, "a key for a branch needs execution_id, and a bound key is an agent's"
            )
        if (queues or workflows) and (bound_to or role == Role.OWNER):
            raise Refusal(Reason.INVALID_REQUEST, "queues and workflows narrow neither an owner's key nor a bound one")
        if queues and role == Role.SIGNAL:
            raise Refusal(Reason.INVALID_REQUEST, "a key for signals is narrowed only by workflows")
        scope = [_read_names("queues", queues), _read_names("workflows", workflows)]
        if seconds < 0 or "\0" in read_text("branch", branch, 1024):
            raise Refusal(Reason.INVALID_REQUEST, "ttl_seconds must not be negative, and branch must hold no NUL")

        def secret(outcome: bytes) -> str:
            # A repeat must give the same secret, which is not stored. It takes both the caller's key and a stored
            # salt to derive it.
            return _secret(hmac.digest(caller.secret.encode(), outcome, "sha256"))

        async def make(db: Queryable) -> bytes:
            if bound_to and not await removal.hold(db, caller.user_id, bound_to):
                raise no_execution()
            id = new_id()
            outcome, lifetime = id.bytes + secrets.token_bytes(32), seconds or (_BOUND_SECONDS if bound_to else None)
            await keys.create(
                db, id, caller.user_id, _hash(secret(outcome)), name, role, bound_to, branch, lifetime, *scope
            )
            return outcome

        fields = (_hash(caller.secret), name, role, bound_to, branch, seconds, *(scope if any(scope) else ()))
        outcome = await once(self._db, read_request(caller.user_id, request_id, "CreateKey", *fields), make)
        return _found(await keys.get(self._db, UUID(bytes=outcome[:16]))), secret(outcome)

    async def page(self, caller: Caller, page_size: int, page_token: str) -> tuple[Sequence[Key], str]:
        paging = Paging(page_size, page_token, FIRST_ID)
        return paging.cut(await keys.page(self._db, caller.user_id, paging.after, paging.limit), lambda key: key.id)

    async def revoke(self, caller: Caller, key_id: str) -> Key:
        key = _found(await keys.revoke(self._db, caller.user_id, read_id("key_id", key_id)))
        self._trusted = {}
        return key


async def create_first(database: Database, user: str, role: str, name: str = "") -> str:
    """For an operator, who needs no key. The user is made if there is none."""
    _check_role(role)
    secret = _secret(secrets.token_bytes(32))
    async with database.transaction() as db:
        user_id = await keys.ensure_user(db, read_name("user", user))
        await keys.create(db, new_id(), user_id, _hash(secret), read_name("name", name, required=False), role)
    return secret


def _check_role(role: str) -> None:
    if role not in NAMED_ROLES:
        raise Refusal(Reason.INVALID_REQUEST, "role must be owner, agent, worker, approver or signal")


def _role(key: Key) -> Role:
    if key.role != Role.AGENT:
        return Role(key.role)
    return (
        Role.BOUND if key.execution_id else Role.POOLED if key.queues else Role.SCOPED if key.workflows else Role.AGENT
    )


def _read_names(field: str, names: Sequence[str]) -> list[str]:
    if len(names) > _MAX_NAMES:
        raise Refusal(Reason.INVALID_REQUEST, f"{field} holds at most {_MAX_NAMES} names")
    return sorted({read_name(field, name) for name in names})


def _found(key: Key | None) -> Key:
    if key is None:
        raise Refusal(Reason.KEY_NOT_FOUND, "there is no such key", NextAction.LIST_KEYS)
    return key


def _secret(random: bytes) -> str:
    return _PREFIX + base64.urlsafe_b64encode(random).decode().rstrip("=")


def _hash(secret: str) -> bytes:
    return sha256(secret.encode()).digest()
