"""Splits PTX into tokens, and reads them one at a time."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from layoutsmt.ptx.errors import PtxError
from layoutsmt.text import quote

# A comment or string that is never closed still matches, or each opening would rescan the rest.
_STRING = r""" "(?:[^"\\\n]|\\[^\n])*+"? """
# The directives that end with their line are passed over like comments. Others read them as text.
_TOKEN = re.compile(
    rf"""
    (?P<blank> (?: \s+ | (?://|\.(?:loc|file|version|target)\b)[^\n]* | /\*.*?\*/ | \x00\Z )*+ )
    (?: (?P<name>      [A-Za-z_$%](?:[\w$.]|::)*+ )
      | (?P<mark>      [-+*~^?,;:@(){{}}\[\]] | << | >> | [<>=!]=? | &&? | \|\|? | /(?!\*) )
      | (?P<number>    (?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)? | \d+[eE][-+]\d+ | \d\w* )
      | (?P<directive> \.[A-Za-z_]\w* )
      | (?P<string>    {_STRING} )
      | (?P<stray>     /\*.* | . )
      | (?P<end>       \Z ) )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_BRACE = re.compile(rf"[{{}}] | //[^\n]* | /\*.*?(?:\*/|\Z) | {_STRING}", re.VERBOSE | re.DOTALL)
_INTEGER = re.compile(
    r"(?:0[xX](?P<b16>[0-9a-fA-F]{1,16})|0[bB](?P<b2>[01]{1,64})"
    r"|(?P<b8>0[0-7]{0,22})|(?P<b10>[1-9]\d{0,19}))U?"
)


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    start: int = 0


def _scan(text: str, start: int = 0, line: int = 1) -> Iterator[Token]:
    for match in _TOKEN.finditer(text, start):
        kind, line = match.lastgroup or "", line + match["blank"].count("\n")
        yield Token(kind, match[kind], line, match.start(kind))


class Tokens:
    """A cursor over tokens. `next` is the first that has not been taken."""

    def __init__(self, source: str | Iterable[Token]) -> None:
        self._text = source if isinstance(source, str) else ""
        self._rest = _scan(source) if isinstance(source, str) else iter(source)
        self.next = next(self._rest)

    def take(self) -> Token:
        if self.next.kind == "end":
            raise PtxError("the text ends too early", self.next.line)
        token, self.next = self.next, next(self._rest)
        return token

    def accept(self, text: str) -> bool:
        found = self.next.text == text
        if found:
            self.take()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.expected(quote(text))

    def name(self) -> str:
        if self.next.kind != "name":
            raise self.expected("a name")
        return self.take().text

    def integer(self) -> int:
        match = _INTEGER.fullmatch(self.next.text)
        if match is None or match.lastgroup is None:
            raise self.expected("an integer")
        self.take()
        return int(match[match.lastgroup], base=int(match.lastgroup[1:]))

    def skip_braces(self) -> None:
        """Moves past the next pair of braces in a text. That is far quicker than taking tokens."""
        depth, start = 0, self.next.start
        for match in _BRACE.finditer(self._text, start):
            depth += (match[0] == "{") - (match[0] == "}")
            if depth <= 0 and match[0] == "}":
                line = self.next.line + self._text.count("\n", start, match.end())
                self._rest = _scan(self._text, match.end(), line)
                self.next = next(self._rest)
                return
        raise PtxError("the text ends too early", self.next.line)

    def take_item(self) -> list[Token]:
        """Takes all up to the next `;`, or to the end of the next braces if they come first."""
        depth, taken = 0, []
        while True:
            taken.append(self.take())
            text = taken[-1].text
            depth += (text == "{") - (text == "}")
            if depth <= 0 and text in (";", "}"):
                return taken

    def expected(self, what: str) -> PtxError:
        found = "the end of the text" if self.next.kind == "end" else quote(self.next.text)
        return PtxError(f"expected {what}, found {found}", self.next.line)
