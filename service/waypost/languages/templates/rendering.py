"""One pass over a template's tree, with a bound on the text that it makes and on the work that it does."""

import re
from collections.abc import Callable

from msgspec import Struct

from waypost.languages.faults import Fault, shorten
from waypost.languages.paths import MISSING, as_index, descend
from waypost.languages.printing import UNDEFINED, TooLong, is_truthy, print_value, spells
from waypost.languages.templates.scope import Scope
from waypost.languages.templates.tree import (
    PATH,
    AsJson,
    Block,
    Composed,
    IndexVariable,
    Part,
    Playbook,
    Reference,
    reference,
)
from waypost.languages.values import Json, to_text

MAX_STEPS = 400_000
MAX_PLAYBOOK_DEPTH = 4
_MAX_UNDEFINED = 20
_CHARACTERS_A_STEP = 256
_COMPOSED_STEPS = 20
_NOTE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_PATH = re.compile(PATH)


class Rendering(Struct):
    """Renders any number of templates in one scope, under one budget of steps."""

    _scope: Scope
    _escape: Callable[[str], str] | None = None
    _steps: int = MAX_STEPS
    _room: int = 0
    _pieces: list[str] = []
    _loops: list[tuple[int, Json]] = []
    _in_fragment: bool = False
    _playbook_depth: int = 0
    _printed: dict[tuple[int, bool], tuple[Json, str]] = {}
    """A value is kept beside its text so that its id cannot be reused."""

    def text(self, parts: list[Part], limit: int) -> str:
        """Raises TooLong if the text would pass `limit` bytes of UTF-8."""
        self._pieces, self._room, self._escape = [], limit, self._scope.escape
        self._write(parts)
        text = "".join(self._pieces)
        # Characters were counted so far, and one takes at most four bytes.
        if len(text) * 4 > limit and not text.isascii() and len(text.encode()) > limit:
            raise TooLong
        return text

    def value(self, tag: Reference) -> Json:
        """What a value tag stands for, or MISSING."""
        value = self._from_element(tag) if self._loops and (not tag.steps or tag.head == "this") else MISSING
        if value is MISSING:
            if tag.text == "context.variables":
                return self._scope.variables
            system = self._scope.system
            value = system[tag.head] if tag.head in system else self._variable(tag.head)
        return self._follow(value, tag) if tag.steps else value

    def _variable(self, name: str) -> Json:
        value = self._scope.variables.get(name, MISSING)
        return self._scope.fallback.get(name, MISSING) if value is MISSING else value

    def _from_element(self, tag: Reference) -> Json:
        """The head of a path as the open loops see it, innermost first."""
        if tag.head == "this":
            return self._loops[-1][1]
        self._steps -= len(self._loops)
        for _, element in reversed(self._loops):
            if type(element) is dict and tag.head in element:
                return element[tag.head]
        return MISSING

    def _follow(self, value: Json, path: Reference) -> Json:
        self._steps -= len(path.steps)
        for step in path.steps:
            key = as_index(self._variable(step.name)) if isinstance(step, IndexVariable) else step
            if key is None:
                return MISSING
            value = descend(value, key)
        return value

    def _write(self, parts: list[Part]) -> None:
        self._steps -= 1 + len(parts)
        for part in parts:
            if isinstance(part, str):
                self._pieces.append(part)
                self._room -= len(part)
                continue
            if self._room < 0 or self._steps < 0:
                break
            if isinstance(part, Reference):
                self._write_value(part)
            elif isinstance(part, Block):
                self._write_block(part)
            elif isinstance(part, AsJson):
                self._put_data(self._print(self.value(part.subject), part.subject, as_json=True))
            elif isinstance(part, Composed):
                self._write_composed(part)
            elif isinstance(part, Playbook):
                self._write_playbook(part)
            else:
                self._steps -= 1
                self._put(str(self._loops[-1][0]) if self._loops else "{{@index}}")
        if self._room < 0:
            raise TooLong
        if self._steps < 0:
            raise Fault(
                "TemplateError",
                f"rendering passed the limit of {MAX_STEPS:,} steps of work; shorten the lists or nest fewer #each",
            )

    def _put(self, text: str) -> None:
        self._pieces.append(text)
        self._room -= len(text)

    def _put_data(self, text: str) -> None:
        self._put(text if self._escape is None or len(text) > self._room else self._escape(text))

    def _write_value(self, tag: Reference) -> None:
        value = self.value(tag)
        if type(value) is int:  # It has nothing to escape.
            self._steps -= 1
            self._put(str(value))
        elif type(value) is not str:
            self._put_data(self._print(value, tag))
        elif tag.text in self._scope.fragments.names and (parts := self._fragment(tag, value)) is not None:
            self._in_fragment = True
            self._write(parts)
            self._in_fragment = False
        else:
            self._put_data(value)

    def _fragment(self, tag: Reference, value: str) -> list[Part] | None:
        if self._in_fragment or tag.steps or (self._loops and self._from_element(tag) is not MISSING):
            return None
        self._steps -= 2 + len(value) // (16 * _CHARACTERS_A_STEP)
        return self._scope.fragments.parts(tag.head, value)

    def _print(self, value: Json, tag: Reference, as_json: bool = False) -> str:
        self._steps -= 1
        if type(value) is list or type(value) is dict:
            as_json = as_json or not self._scope.lenient
            if (key := (id(value), as_json)) not in self._printed:
                self._printed[key] = value, to_text(value) if as_json else print_value(value, self._room)
                self._steps -= 2
            text = self._printed[key][1]
        else:
            as_json = as_json and value is not MISSING
            text = to_text(value) if as_json else print_value(value, self._room)
        if not as_json and UNDEFINED in text:
            undefined = self._scope.undefined
            if len(undefined) < _MAX_UNDEFINED and (name := shorten(tag.text)) not in undefined:
                undefined.append(name)
        return text

    def _write_block(self, block: Block) -> None:
        self._steps -= 2
        value = self._from_element(block.subject) if self._loops else MISSING
        if value is MISSING:
            name, scope = block.subject.head, self._scope
            if (value := self._variable(name)) is MISSING and not scope.lenient:
                value = scope.system.get(name, MISSING)
        if block.subject.steps:
            value = self._follow(value, block.subject)
        if block.keyword != "each":
            self._write(block.body if self._holds(block, value) else block.otherwise)
        elif type(value) is list and value:
            loops = self._loops
            loops.append((0, None))
            for loops[-1] in enumerate(value):
                self._write(block.body)
            loops.pop()
        else:
            self._write(block.otherwise)

    def _holds(self, block: Block, value: Json) -> bool:
        if block.keyword in ("if", "unless"):
            return is_truthy(value, self._scope.lenient) == (block.keyword == "if")
        same, visited = spells(value, block.literal)
        self._steps -= 2 * visited + len(block.literal) // _CHARACTERS_A_STEP
        return same == (block.keyword == "eq")

    def _write_composed(self, tag: Composed) -> None:
        name = self._capture(tag.parts)
        self._steps -= _COMPOSED_STEPS + len(name)
        if self._steps < 0:
            return
        if tag.is_note and self._scope.note is not None and _NOTE_KEY.fullmatch(name):
            text = self._scope.note(name)
            self._put_data(f"[NOTE NOT FOUND: {name}]" if text is None else text)
        elif not tag.is_note and _PATH.fullmatch(name):
            self._write_value(reference(name))
        elif self._escape is None:
            self._put(f"{{{{{'note:' * tag.is_note}{name}}}}}")
        else:
            self._write(["{{note:" if tag.is_note else "{{", *tag.parts, "}}"])

    def _write_playbook(self, tag: Playbook) -> None:
        if self._scope.note is None or (parts := self._scope.fragments.playbooks.get(tag.name)) is None:
            self._put(tag.tag)
        elif self._playbook_depth == MAX_PLAYBOOK_DEPTH:
            raise Fault("TemplateError", f"the playbook {shorten(tag.name)!r} is more than {MAX_PLAYBOOK_DEPTH} deep")
        else:
            self._playbook_depth += 1
            self._write(parts)
            self._playbook_depth -= 1

    def _capture(self, parts: list[Part]) -> str:
        """Render the inside of a tag. It is a name and not output, so it takes no room and is not escaped."""
        outside = self._pieces, self._room, self._escape
        self._pieces, self._escape = [], None
        self._room += MAX_STEPS
        self._write(parts)
        name = "".join(self._pieces)
        self._pieces, self._room, self._escape = outside
        return name
