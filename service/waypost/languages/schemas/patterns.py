"""Keeping `pattern` cheap: lookaheads without backtracking, and an estimate of what matching costs."""

import math
import re

from waypost.languages.values import Json

_TOKEN = re.compile(r"\\[pPu]\{\w*+\}|\\.|\[(?:\\.|[^\]\\])*+\]?|\(\?[=!]|\{[0-9]{1,9}(?:,[0-9]{0,9})?\}|.", re.DOTALL)
_LOOKAHEADS = ("(?=", "(?!")
_REPEATS = ("*", "+", "?", "{")


def without_lookaheads(pattern: str) -> list[tuple[str, bool]]:
    """Plain patterns, each with whether it must match, that together mean `^a(?=b)(?!c)d`, where `a` has one length.

    Any other pattern comes back whole. The validator refuses it if it looks around.
    """
    whole = [(pattern, True)]
    if not pattern.startswith("^") or not any(opener in pattern for opener in _LOOKAHEADS):
        return whole
    pieces, plain = [], ""
    depth, start, is_fixed = 0, 1, True
    for token in _TOKEN.finditer(pattern, 1):
        depth += token[0].startswith("(") - (token[0] == ")")
        if depth < 0 or (depth == 0 and token[0] == "|"):
            return whole
        if depth:
            continue
        item, start = pattern[start : token.end()], token.end()
        if not item.startswith(_LOOKAHEADS):
            plain, is_fixed = plain + item, is_fixed and not item.startswith(("(", *_REPEATS))
        elif is_fixed and not pattern.startswith(_REPEATS, start):
            pieces.append((f"^{plain}(?:{item[3:-1]})", item[2] == "="))
        else:
            return whole
    return whole if depth else [*pieces, (f"^(?:{plain})", True)]


def as_schema(pattern: str, must_match: bool) -> Json:
    return {"pattern": pattern} if must_match else {"not": {"type": "string", "pattern": pattern}}


def breadth(pattern: str) -> int:
    """Roughly how many places of the pattern a match can be at together. Each is work for each byte of the text."""
    tokens = _TOKEN.findall(pattern)
    groups = [[0]]
    for token in tokens:
        if token.startswith("("):
            groups.append([0])
        elif token == ")" and len(groups) > 1:
            inside = sum(groups.pop())
            groups[-1].append(inside)
        elif token.startswith("{") and len(token) > 1:
            groups[-1][-1] *= max(1, *map(int, filter(None, token[1:-1].split(","))))
        else:
            groups[-1].append(1)
    size = sum(map(sum, groups))
    open_ended = any(token in ("*", "+", "|") or token.endswith(",}") for token in tokens)
    # An anchored pattern of bounded length reads only the start of a text.
    return math.isqrt(size) if pattern.startswith("^") and not open_ended else size
