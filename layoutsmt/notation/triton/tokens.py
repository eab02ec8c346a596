"""MLIR's text as tokens, and a cursor over them."""

import re
from typing import NamedTuple

from layoutsmt.errors import LayoutError, quote

_MAX_DIGITS = 18
_CLOSERS = {"<": ">", "[": "]", "{": "}", "(": ")"}
_TOKEN = re.compile(
    r"""\n | //.* | "(?:[^"\\\n]|\\.)*+"? | -> | >= | [0-9]+
    | %[\w.$-]+ | [#!@^]?[A-Za-z_][\w.$]* | \S""",
    re.VERBOSE,
)


class Token(NamedTuple):
    text: str
    line: int


def tokenize(text: str) -> list[Token]:
    """Without comments."""
    tokens, line = [], 1
    for word in _TOKEN.findall(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))):
        if word == "\n":
            line += 1
        elif not word.startswith("//"):
            tokens.append(Token(word, line))
    return tokens


class Cursor:
    """Past the end, every token is the empty string."""

    def __init__(self, text: str) -> None:
        self._tokens = tokenize(text)
        self._position = 0

    @property
    def line(self) -> int:
        return self._tokens[min(self._position, len(self._tokens) - 1)].line if self._tokens else 1

    def peek(self, ahead: int = 0) -> str:
        position = self._position + ahead
        return self._tokens[position].text if 0 <= position < len(self._tokens) else ""

    def take(self) -> str:
        self._position += 1
        return self.peek(-1)

    def accept(self, text: str) -> bool:
        if found := self.peek() == text:
            self._position += 1
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(f"`{text}`")

    def unexpected(self, wanted: str) -> LayoutError:
        found = quote(self.peek()) if self.peek() else "the end of the text"
        return LayoutError(f"expected {wanted}, but found {found}; paste it as Triton prints it")

    def at_number(self, ahead: int = 0) -> bool:
        return self.peek(ahead).isascii() and self.peek(ahead).isdigit()

    def number(self) -> int:
        if not self.at_number():
            raise self.unexpected("a number from 0 up")
        return number(self.take())

    def until(self, *stops: str) -> list[str]:
        """The tokens before the first of `stops` that is outside all brackets."""
        taken: list[str] = []
        awaited: list[str] = []
        while awaited or self.peek() not in stops:
            word = self.peek()
            if word in _CLOSERS:
                awaited.append(_CLOSERS[word])
            elif awaited and word == awaited[-1]:
                awaited.pop()
            elif not word or word in _CLOSERS.values():
                raise self.unexpected(f"`{awaited[-1] if awaited else stops[-1]}`")
            taken.append(self.take())
        return taken


def number(digits: str) -> int:
    if len(digits) > _MAX_DIGITS:
        raise LayoutError(f"{quote(digits)} is too large: the limit is {_MAX_DIGITS} digits")
    return int(digits)
