"""Template text into a tree. Whatever does not fit the grammar stays as text, so a mistake has only a local effect."""

import re
from collections import Counter

import msgspec

from waypost.languages.faults import shorten, suggest
from waypost.languages.playbooks import WRITTEN_NAME
from waypost.languages.templates.tree import (
    HEAD,
    NAME,
    PATH,
    AsJson,
    Block,
    Composed,
    Part,
    Playbook,
    Position,
    Reference,
    reference,
)

MAX_BLOCK_DEPTH = 50
_MAX_MESSAGES = 20
_FORMS = {
    "if": "{{#if name}}",
    "unless": "{{#unless name}}",
    "eq": "{{#eq name 'text'}}",
    "neq": "{{#neq name 'text'}}",
    "each": "{{#each name}}",
}

_ARGUMENT = r"[A-Za-z_][A-Za-z0-9_.-]*+"
_INNER = rf"\{{\{{(?:{PATH}|@index)\}}\}}"
_INNER_TAG = re.compile(rf"({_INNER})")
_SPACED = re.compile(rf" ++{PATH} *+\}}\}}|{PATH} ++\}}\}}")
_CALCULATION = re.compile(rf" *+{PATH}(?:\.[0-9]| *+[|+*/?(]| ++- )[^{{}}\n]{{0,80}}\}}\}}")
# Every choice starts with a brace, which lets the regular expression skip plain text quickly.
_TOKEN = re.compile(
    rf"""\{{\{{(?:
        (?<=\\\{{\{{)(?P<escaped>)
      | (?P<otherwise>else)\}}\}}
      | (?P<value>{PATH}|@index)\}}\}}
      | json\ (?P<json>{PATH})\}}\}}
      | \#(?P<opener>
            (?:if|unless)\s++{_ARGUMENT}
          | each\s++{HEAD}(?:\.{NAME})*+
          | n?eq\s++{_ARGUMENT}\s++['"][^'"]*+['"]
        )\}}\}}
      | /(?P<closer>if|unless|eq|neq|each)\}}\}}
      | note:(?P<note>(?:[A-Za-z0-9_-]++|{_INNER})++)\}}\}}
      | (?P<composed>{HEAD}[A-Za-z0-9_.\[\]-]*+{_INNER}(?:[A-Za-z0-9_.\[\]-]++|{_INNER})*+)\}}\}}
      | \#(?P<malformed>[A-Za-z]++)
      | playbook:(?P<playbook>{WRITTEN_NAME})\}}\}}
      | (?P<misnamed>playbook:)
      | (?!\{{)(?P<loose>)
    )""",
    re.VERBOSE,
)


class _Marker(msgspec.Struct):
    """An opener, an `else` or a closer. It is text unless its block turns out to be whole."""

    role: str
    match: re.Match[str]
    keyword: str = ""
    opener: "_Marker | None" = None
    has_else: bool = False
    whole: bool = False


class Parser:
    """Parses on construction. One pass pairs the block tags, and a second nests what lies between them."""

    def __init__(self, source: str) -> None:
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self._source = source
        self._tokens: list[Part | _Marker] = []
        self._open_blocks: list[_Marker] = []
        self._open_keywords: Counter[str] = Counter()
        # Each `{{` that began no tag and awaits its `}}`; None for one that needs no report.
        self._open_braces: list[re.Match[str] | None] = []
        self._scan()
        self.parts = self._nest()

    def _scan(self) -> None:
        position = 0
        for match in _TOKEN.finditer(self._source):
            kind = match.lastgroup or ""
            self._text(self._source[position : match.start() - (kind == "escaped")])
            position = match.end()
            self._tokens.append(self._token(kind, match))
        self._text(self._source[position:])
        for marker in self._open_blocks:
            self._report_unclosed(marker)
        for brace in filter(None, self._open_braces):
            self._report(self.errors, brace, "has no closing '}}'; write \\{{ for literal braces")

    def _text(self, text: str) -> None:
        if text:
            self._tokens.append(text)
            if self._open_braces and (closed := text.count("}}")):
                del self._open_braces[-closed:]

    def _token(self, kind: str, match: re.Match[str]) -> Part | _Marker:
        match kind:
            case "value":
                return _value(match[kind])
            case "json":
                return AsJson(reference(match[kind]))
            case "note" | "composed":
                pieces = filter(None, _INNER_TAG.split(match[kind]))
                return Composed(kind == "note", [_value(text[2:-2]) if text[0] == "{" else text for text in pieces])
            case "opener":
                return self._open(_Marker(kind, match, match[kind].split(None, 1)[0]))
            case "otherwise":
                return self._otherwise(match)
            case "closer":
                return self._close(match, match[kind])
            case "malformed":
                self._malformed(match, match[kind])
            case "playbook":
                return Playbook(match[0], match[kind].removeprefix("@"))
            case "misnamed":
                rule = "a playbook's name is written out in lower-case letters, digits and '-', perhaps after @owner/"
                self._report(self.warnings, match, f"is printed as text: {rule}")
            case "loose" if self._source.startswith("else ", match.end()):
                self._report(self.warnings, match, "is printed as text: nest an {{#if}} inside a plain {{else}}")
            case "loose" if self._source.endswith("$", 0, match.start()):
                pass  # GitHub's expressions are written so.
            case "loose" if _SPACED.match(self._source, match.end()):
                self._report(self.warnings, match, "is printed as text: take the spaces out, or write \\{{")
            case "loose" if _CALCULATION.match(self._source, match.end()):
                advice = "a tag holds only a path, such as {{jobs[0].title}}; compute with CEL, or write \\{{"
                self._report(self.warnings, match, f"is printed as text: {advice}")
        self._open_braces.append(match if kind == "loose" else None)
        return match[0]

    def _malformed(self, match: re.Match[str], keyword: str) -> None:
        if keyword not in _FORMS:
            if len(self.warnings) < _MAX_MESSAGES:
                self._report(
                    self.warnings, match, f"is no known block and is printed as text{suggest(keyword, _FORMS)}"
                )
            return
        self._report(
            self.errors, match, f"is malformed: write {_FORMS[keyword]}, with dots but no brackets in the name"
        )
        # It still takes its own `else` and closer, which would otherwise end the block around it.
        self._open(_Marker("malformed", match, keyword))

    def _open(self, marker: _Marker) -> _Marker:
        self._open_blocks.append(marker)
        self._open_keywords[marker.keyword] += 1
        return marker

    def _otherwise(self, match: re.Match[str]) -> str | _Marker:
        if not self._open_blocks or self._open_blocks[-1].has_else:
            self._report(self.warnings, match, "belongs to no block and is printed as text")
            return match[0]
        self._open_blocks[-1].has_else = True
        return _Marker("otherwise", match, opener=self._open_blocks[-1])

    def _close(self, match: re.Match[str], keyword: str) -> str | _Marker:
        if not self._open_keywords[keyword]:
            self._report(self.errors, match, f"closes no open #{keyword} block")
            return match[0]
        while True:
            opener = self._open_blocks.pop()
            self._open_keywords[opener.keyword] -= 1
            if opener.keyword == keyword:
                opener.whole = opener.role == "opener"
                return _Marker("closer", match, opener=opener)
            self._report_unclosed(opener)

    def _nest(self) -> list[Part]:
        parts: list[Part] = []
        enclosing: list[tuple[list[Part], Block]] = []
        for token in self._tokens:
            if not isinstance(token, _Marker):
                parts.append(token)
                continue
            if token.whole and len(enclosing) == MAX_BLOCK_DEPTH:
                token.whole = False
                self._report(self.errors, token.match, f"is nested more than {MAX_BLOCK_DEPTH} blocks deep")
            if not (token.opener or token).whole:
                parts.append(token.match[0])
            elif token.role == "opener":
                keyword, subject, *quoted = token.match["opener"].split(None, 2)
                block = Block(keyword, reference(subject), "".join(quoted)[1:-1], [], [])
                parts.append(block)
                enclosing.append((parts, block))
                parts = block.body
            elif token.role == "otherwise":
                parts = enclosing[-1][1].otherwise
            else:
                parts = enclosing.pop()[0]
        return parts

    def _report_unclosed(self, marker: _Marker) -> None:
        if marker.role == "opener":
            self._report(self.errors, marker.match, f"is never closed with {{{{/{marker.keyword}}}}}")

    def _report(self, messages: list[str], match: re.Match[str], problem: str) -> None:
        if len(messages) < _MAX_MESSAGES:
            start = match.start()
            before, braces, _ = self._source[start : start + 60].partition("\n")[0].partition("}}")
            line = self._source.count("\n", 0, start) + 1
            messages.append(f"{shorten(before + braces)!r} on line {line} {problem}")


def _value(path: str) -> Reference | Position:
    return Position() if path == "@index" else reference(path)
