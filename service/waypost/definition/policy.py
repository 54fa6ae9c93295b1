"""Reads a policy, and the operator's ceiling."""

import msgspec

from waypost.definition.shapes import explain
from waypost.engine.policy import DEFAULT_CEILING, Policy
from waypost.languages.faults import SourceError
from waypost.languages.values import MIB, Json, parse


def parse_policy(text: str) -> Policy:
    """Raises SourceError."""
    if len(text) > MIB:
        raise SourceError("a policy is at most 1 MiB")
    return _convert(parse(text) if text else {})


def parse_ceiling(text: str) -> Policy:
    """The default ceiling with the operator's settings laid over it. Raises SourceError."""
    return _convert(_overlay(msgspec.to_builtins(DEFAULT_CEILING), parse(text) if text else {}))


def _overlay(base: Json, over: Json) -> Json:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _overlay(base.get(key), value) for key, value in over.items()}


def _convert(raw: Json) -> Policy:
    try:
        return msgspec.convert(raw, Policy)
    except msgspec.ValidationError as problem:
        path, message = explain(problem, Policy)
        raise SourceError(f"{path.lstrip('.')}: {message}" if path else message) from None
