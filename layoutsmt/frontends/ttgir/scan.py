"""Finds a module's operations, with the values and the types that each one names.

A type states a value's layout in full, so no value has to be followed to learn that.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from layoutsmt.errors import FileError, LayoutError, at_line, require
from layoutsmt.files import MAX_LEVELS
from layoutsmt.notation.triton.syntax import Parser, Type, number
from layoutsmt.text import quote

_DOTTED = re.compile(r'"?([A-Za-z_]\w*)\.([\w.-]+)"?')
_OLD_DIALECTS = {"triton_gpu": "ttg", "triton_nvidia_gpu": "ttng", "nvidia_gpu": "ttng"}
_SETTINGS = ("ttg.target", "ttg.compute-capability", "ttg.num-ctas", "ttg.shared")
_MAX_RESULTS = 1024
_UNMATCHED = "the braces do not match; give the whole module"

# A name, and which of its operation's results it is: `%x#2`.
Value = tuple[str, int]


@dataclass(slots=True)
class Operation:
    """One MLIR operation, whose `name` has today's dialect prefix.

    `results` has each name that it defines, with how many values that stands for. `words` are the
    tokens outside types and locations. `body` has the operations of all its regions.
    """

    name: str
    line: int
    results: tuple[tuple[str, int], ...] = ()
    types: list[Type] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    body: list["Operation"] = field(default_factory=list)

    def after(self, *words: str) -> list[str]:
        """Returns the tokens that follow the first occurrence of these words."""
        run = list(words)
        starts = (i for i in range(len(self.words)) if self.words[i : i + len(run)] == run)
        return next((self.words[start + len(run) :] for start in starts), [])

    @property
    def operands(self) -> list[Value]:
        return values_in(self.words)


@dataclass(frozen=True, slots=True)
class Module:
    """Every operation of a module, in the order of the text. The first one holds the rest.

    `settings` has the value, and the line, of each key such as `ttg.target`.
    """

    operations: tuple[Operation, ...]
    settings: Mapping[str, tuple[str, int]]


def values_in(words: list[str]) -> list[Value]:
    after = zip(words, [*words[1:], ""], [*words[2:], "", ""], strict=False)
    return [
        (word, number(digits) if mark == "#" and is_number(digits) else 0)
        for word, mark, digits in after
        if word.startswith("%")
    ]


def scan(text: str) -> Module:
    scanner = _Scanner(Parser(text))
    while scanner.parser.peek():
        with at_line(scanner.parser.line):
            scanner.step()
    if len(scanner.owners) != 1:
        raise FileError(_UNMATCHED, scanner.parser.line)
    return Module(tuple(scanner.found), scanner.settings)


class _Scanner:
    """Collects operations. `owners` has that of each open brace, and `_latest` is being read."""

    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self._latest = Operation("module", 1)
        self.found, self.owners = [self._latest], [self._latest]
        self.settings: dict[str, tuple[str, int]] = {}

    def step(self) -> None:
        parser, word = self.parser, self.parser.peek()
        name = _dotted(word)
        if parser.at_definition() and parser.peek(2).startswith("#"):
            parser.definition()
        elif parser.at_type_definition():
            parser.type_definition()
        elif parser.at_type():
            self._latest.types.append(parser.type())
        elif (word, parser.peek(1)) in (("loc", "("), ("!tt.tensordesc", "<")):
            # A location may quote any text, and a descriptor's tile is not in the kernel.
            parser.take()
            parser.until(")" if parser.take() == "(" else ">")
            parser.take()
        elif word == "module" or (name and _is_operation(parser)) or self._has_bare_name():
            self._begin(name or word)
        else:
            if name in _SETTINGS and parser.peek(1) == "=":
                self._set(name, parser.peek(2).strip('"'))
            self._add(parser.resolved(parser.take()))

    def _has_bare_name(self) -> bool:
        """Spots `%x = name`, so that an unknown operation does not vanish into the one before."""
        words = self._latest.words
        is_assigned = len(words) > 1 and words[-1] == "=" and words[-2].startswith("%")
        return is_assigned and self.parser.peek().isidentifier()

    def _begin(self, name: str) -> None:
        self._latest = Operation(name, self.parser.line, _take_results(self._latest.words))
        self.owners[-1].body.append(self._latest)
        self.found.append(self._latest)
        self.parser.take()

    def _add(self, word: str) -> None:
        if word == "{":
            self.owners.append(self._latest)
            if len(self.owners) > MAX_LEVELS + 1:
                raise LayoutError(f"braces are nested too deeply: the limit is {MAX_LEVELS} levels")
        elif word == "}":
            require(len(self.owners) > 1, _UNMATCHED)
            self._latest = self.owners.pop()
        self._latest.words.append(word)

    def _set(self, key: str, value: str) -> None:
        if (first := self.settings.setdefault(key, (value, self.parser.line))[0]) != value:
            raise LayoutError(
                f"{key} is {quote(first)} and then {quote(value)}; give each module its own file"
            )


def _take_results(words: list[str]) -> tuple[tuple[str, int], ...]:
    """Removes `%a, %b:2 =` from the end of the words that come before an operation's name."""
    results: list[tuple[str, int]] = []
    while len(words) > 1 and words[-1] == ("," if results else "="):
        is_several = len(words) > 3 and words[-3] == ":" and is_number(words[-2])
        start = -4 if is_several else -2
        if not words[start].startswith("%"):
            break
        results.append((words[start], number(words[-2]) if is_several else 1))
        del words[start:]
    if sum(count for _, count in results) > _MAX_RESULTS:
        raise LayoutError(f"the operation has too many results: the limit is {_MAX_RESULTS}")
    return tuple(reversed(results))


def is_number(word: str) -> bool:
    return word.isascii() and word.isdigit()


def _dotted(word: str) -> str | None:
    match = _DOTTED.fullmatch(word) if "." in word else None
    return match and f"{_OLD_DIALECTS.get(match[1], match[1])}.{match[2]}"


def _is_operation(parser: Parser) -> bool:
    """Tells an operation's name from an attribute's key or a string, which may have dots too."""
    before, after = parser.peek(-1), parser.peek(1)
    if parser.peek().startswith('"'):
        return after == "("
    return after not in ("=", "-") and not (before in ("{", ",") and after in (",", "}"))
