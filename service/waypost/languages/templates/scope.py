"""What a template can see while it is rendered."""

import html
import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from waypost.languages.templates.parsing import Parser
from waypost.languages.templates.tree import Part
from waypost.languages.values import Json

_FRAGMENT_NAME = re.compile(
    r"(?:^|[_.-])(?:directive|instruction|ctx|fragment|template|prompt|guide|detail|checklist|patterns|practices)\Z",
    re.IGNORECASE,
)
_MARKDOWN = str.maketrans({mark: "\\" + mark for mark in "\\`*_[]()<>#|~&"})

ESCAPES: dict[str, Callable[[str], str]] = {"markdown": lambda text: text.translate(_MARKDOWN), "html": html.escape}


class Fragments:
    """The variables whose values are themselves templates, and the texts that count as such.

    Only a text that the definition gives the variable is ever rendered, so nothing that an agent wrote is.
    `playbooks` are the definition's other texts that a template may bring in.
    """

    __slots__ = ("_parsed", "names", "playbooks")

    def __init__(self) -> None:
        self.playbooks: dict[str, list[Part]] = {}
        self.names: set[str] = set()
        self._parsed: dict[tuple[str, str], list[Part] | None] = {}

    def add(self, name: str, text: str, *, is_default: bool) -> None:
        if "{{" in text:
            self._parsed.setdefault((name, text), None)
        if (is_default and "{{" in text) or _FRAGMENT_NAME.search(name):
            self.names.add(name)

    def copy(self) -> "Fragments":
        twin = Fragments()
        twin.playbooks = self.playbooks
        twin.names = self.names.copy()
        twin._parsed = self._parsed.copy()
        return twin

    def parts(self, name: str, text: str) -> list[Part] | None:
        """The template that one of `names` stands for while it holds `text`, or None if that is data."""
        key = (name, text)
        if key not in self._parsed:
            return None
        if (parts := self._parsed[key]) is None:
            parts = self._parsed[key] = Parser(text).parts
        return parts


class Scope(Struct):
    """`fallback` is read for a name that `variables` lacks. Without `note`, notes and playbooks stay as tags.

    `escape` is applied to substituted data and never to authored text. `lenient` gives Moira's rules: lists and objects
    do not print as JSON, `#if` takes the texts "no" and "false" as false, and blocks do not see `system`. Rendering
    fills `undefined` with the tags that had no value and printed the placeholder.
    """

    variables: dict[str, Json]
    system: Mapping[str, Json]
    fragments: Fragments
    fallback: Mapping[str, Json] = {}
    note: Callable[[str], str | None] | None = None
    escape: Callable[[str], str] | None = None
    lenient: bool = True
    undefined: list[str] = []
