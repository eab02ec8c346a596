"""Parses MLIR's text for Triton's attributes and types, and resolves their aliases."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from layoutsmt.errors import LayoutError
from layoutsmt.text import quote

MAX_RANK = 8
SHARED_KINDS = ("swizzled_shared", "nvmma_shared", "shared_linear", "padded_shared", "shared")
TMEM_KINDS = ("tensor_memory_encoding", "tensor_memory_scales_encoding")
_REGISTER_KINDS = ("blocked", "linear", "nvidia_mma", "mma", "dot_op", "slice")
_MEMDESCS = ("!ttg.memdesc", "!tt.memdesc", "!triton_gpu.memdesc")
_MAX_DEPTH = 12
# An attribute is hashed at each use, so a long one would cost far more than its text.
_MAX_TOKENS = 2000
_EXTENT = re.compile(r" ?([0-9]+) ?x")
_MAX_DIGITS = 18
_CLOSERS = {"<": ">", "[": "]", "{": "}", "(": ")"}
_TOKEN = re.compile(
    r"""//.* | "(?:[^"\\\n]|\\.)*+"? | -> | >= | [0-9]+
    | %[\w.$-]+ | [#!@^]?[A-Za-z_][\w.$]* | \S""",
    re.VERBOSE,
)


class _Cursor:
    """A position in the tokens, which leave out comments. Past the end, a token is empty."""

    def __init__(self, text: str) -> None:
        lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        words = ((word, n) for n, line in enumerate(lines, 1) for word in _TOKEN.findall(line))
        self._tokens = [(word, line) for word, line in words if not word.startswith("//")]
        self._position = 0

    @property
    def line(self) -> int:
        return self._tokens[min(self._position, len(self._tokens) - 1)][1] if self._tokens else 1

    def peek(self, ahead: int = 0) -> str:
        position = self._position + ahead
        return self._tokens[position][0] if 0 <= position < len(self._tokens) else ""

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
        """Takes the tokens before the first of `stops` that is outside all brackets."""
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


# A word, such as `true`, or anything else that no modelled key takes, is kept as its text.
Value: TypeAlias = "int | str | tuple[Value, ...] | Attribute"


@dataclass(frozen=True, slots=True)
class Attribute:
    """A layout attribute. `kind` has no `#ttg.`; an unknown one keeps its whole name, and no keys.

    `pads` has the (interval, padding) pairs of a `padded_shared`.
    """

    kind: str
    fields: tuple[tuple[str, Value], ...] = ()
    pads: tuple[tuple[int, int], ...] = ()
    alias: str | None = field(default=None, compare=False)

    @property
    def parent(self) -> Attribute | None:
        return next((x for _, x in self.fields if isinstance(x, Attribute)), None)

    @property
    def chain(self) -> tuple[Attribute, ...]:
        return (self, *self.parent.chain) if self.parent else (self,)

    def __str__(self) -> str:
        """Prints the attribute as Triton does."""
        keys = [f"{key} = {_value_text(x)}" for key, x in self.fields if key != "alignment"]
        if self.kind in TMEM_KINDS:
            return f"#ttng.{self.kind}<{', '.join(keys)}>"
        after = "".join(f", {key} = {x}" for key, x in self.fields if key == "alignment")
        pads = f"[{', '.join(f'{n}:+{padding}' for n, padding in self.pads)}] " if self.pads else ""
        return f"#ttg.{self.kind}<{pads}{{{', '.join(keys)}}}{after}>"


@dataclass(frozen=True, slots=True)
class Type:
    """A tensor or a memdesc. A subslice also states the shape of its whole `allocation`."""

    shape: tuple[int, ...]
    element: str
    encoding: Attribute | None
    allocation: tuple[int, ...] = ()
    is_memdesc: bool = False


class Parser(_Cursor):
    """Reads attributes and types by recursive descent, and remembers the aliases defined."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.aliases: dict[str, Attribute] = {}
        # A type that has no layout, such as that of an element, is kept as its text.
        self._types: dict[str, Type | str] = {}

    def at_definition(self) -> bool:
        return self.peek().startswith("#") and self.peek(1) == "="

    def definition(self) -> Attribute:
        """Reads `#name = attribute`."""
        name = self._new_name(self.aliases)
        self.aliases[name] = replace(self.attribute(), alias=name[1:])
        return self.aliases[name]

    def at_type_definition(self) -> bool:
        return _is_type_alias(self.peek()) and self.peek(1) == "="

    def type_definition(self) -> None:
        """Reads `!name = type`."""
        name = self._new_name(self._types)
        if self.at_type():
            self._types[name] = self.type()
            return
        if not self.peek().lstrip("!")[:1].isalpha():
            raise self.unexpected("a tensor, a memdesc or the type of an element")
        words = [self.take()]
        if self.accept("<"):
            words += ["<", *self.until(">"), self.take()]
        self._types[name] = self._text(words)

    def _new_name(self, defined: Container[str]) -> str:
        if (name := self.take()) in defined:
            raise LayoutError(f"{quote(name)} is defined twice; keep one of the definitions")
        self.expect("=")
        return name

    def resolved(self, word: str) -> str:
        """Returns the text that a word is an alias of, or else the word itself."""
        if not _is_type_alias(word):
            return word
        if word not in self._types:
            raise LayoutError(f"{quote(word)} is not defined; paste its definition before its use")
        found = self._types[word]
        return found if isinstance(found, str) else word

    def _text(self, words: list[str]) -> str:
        if len(text := " ".join(map(self.resolved, words[:_MAX_TOKENS]))) > _MAX_TOKENS:
            raise LayoutError(f"the type is too long: the limit is {_MAX_TOKENS} characters")
        return text

    def attribute(self, depth: int = 0) -> Attribute:
        name = self.peek()
        if not name.startswith("#") or name == "#":
            raise self.unexpected("an attribute, such as #ttg.blocked<{...}>")
        if "." not in name and name not in self.aliases:
            raise LayoutError(f"{quote(name)} is not defined; paste its definition before its use")
        self.take()
        if name in self.aliases:
            return self.aliases[name]
        prefix, _, kind = name.partition(".")
        if prefix in ("#ttng", "#triton_nvidia_gpu") and kind in TMEM_KINDS and not depth:
            return self._tmem_body(kind)
        if prefix not in ("#ttg", "#triton_gpu") or kind not in _REGISTER_KINDS + SHARED_KINDS:
            if self.accept("<"):
                self.until(">")
                self.take()
            return Attribute(name)
        if depth <= _MAX_DEPTH and len((found := self._body(kind, depth)).chain) <= _MAX_DEPTH:
            return found
        raise LayoutError(f"the attribute is nested too deeply: the limit is {_MAX_DEPTH} parents")

    def _body(self, kind: str, depth: int) -> Attribute:
        start = self._position
        self.expect("<")
        pads = self._pads() if kind == "padded_shared" else ()
        self.expect("{")
        fields = self._fields_until("}", depth)
        while self.accept(","):
            self._field(fields, depth)
        self.expect(">")
        self._check_length(start)
        return Attribute(kind, tuple(sorted(fields.items())), pads)

    def _tmem_body(self, kind: str) -> Attribute:
        """Reads keys, which Triton prints with no braces around them."""
        start, fields = self._position, dict[str, Value]()
        if self.accept("<"):
            end = "}" if self.accept("{") else ">"
            fields = self._fields_until(end, _MAX_DEPTH)
            if end != ">":
                self.expect(">")
        self._check_length(start)
        return Attribute(kind, tuple(sorted(fields.items())))

    def _fields_until(self, end: str, depth: int) -> dict[str, Value]:
        fields: dict[str, Value] = {}
        while not self.accept(end):
            if fields:
                self.expect(",")
            self._field(fields, depth)
        return fields

    def _check_length(self, start: int) -> None:
        if self._position - start > _MAX_TOKENS:
            raise LayoutError(f"the attribute is too long: the limit is {_MAX_TOKENS} tokens")

    def _pads(self) -> tuple[tuple[int, int], ...]:
        self.expect("[")
        pads: list[tuple[int, int]] = []
        while not pads or self.accept(","):
            interval = self.number()
            self.expect(":")
            self.expect("+")
            pads.append((interval, self.number()))
        self.expect("]")
        return tuple(pads)

    def _field(self, fields: dict[str, Value], depth: int) -> None:
        if not (key := self.peek()).isidentifier():
            raise self.unexpected("a key")
        if key in fields:
            raise LayoutError(f"the key {quote(key)} is given twice; keep one")
        self.take()
        self.expect("=")
        fields[key] = self.attribute(depth + 1) if key == "parent" else self._value()

    def _value(self, depth: int = 0) -> Value:
        if self.at_number() and self.peek(1) in (",", "]", "}", ">"):
            return self.number()
        if depth == 2 or not self.accept("["):
            return " ".join(self.until(",", ">", "]", "}"))
        items: list[Value] = []
        while not self.accept("]"):
            if items:
                self.expect(",")
            items.append(self._value(depth + 1))
        return tuple(items)

    def at_type(self) -> bool:
        """Says whether a type starts here. Some operations print a memdesc as `<...>` alone."""
        if isinstance(self._types.get(self.peek()), Type):
            return True
        if self.peek() == "<":
            return (
                self.at_number(1) and self.peek(2)[:1] == "x" and not self.peek(-1)[-1:].isalnum()
            )
        return self.peek() in ("tensor", *_MEMDESCS) and self.peek(1) == "<"

    def type(self) -> Type:
        if isinstance(known := self._types.get(self.peek()), Type):
            self.take()
            return known
        is_memdesc = self.peek() == "<" or self.take() != "tensor"
        self.expect("<")
        shape, element = _extents(self._text(self.until(",", ">")))
        encoding = self.attribute() if self.accept(",") else None
        allocation: tuple[int, ...] = ()
        while is_memdesc and self.accept(","):
            if self.at_number():
                allocation, rest = _extents(" ".join(self.until(",", ">")) + "x")
                if rest:
                    raise LayoutError(f"expected a shape such as 128x64, but found {quote(rest)}")
            elif self.peek() == "mutable" or self.peek().startswith("#"):
                # The encoding already says which memory this is.
                self.take()
            else:
                raise self.unexpected("a memory space, `mutable` or the allocation's shape")
        self.expect(">")
        return Type(shape, element, encoding, allocation, is_memdesc)


def _value_text(value: Value) -> str:
    return f"[{', '.join(map(_value_text, value))}]" if isinstance(value, tuple) else str(value)


def _is_type_alias(word: str) -> bool:
    return word.startswith("!") and len(word) > 1 and "." not in word


def _extents(text: str) -> tuple[tuple[int, ...], str]:
    """Splits `128x64xf16` into its extents and the text that follows them."""
    shape, position = [], 0
    while match := _EXTENT.match(text, position):
        shape.append(number(match[1]))
        position = match.end()
        if len(shape) > MAX_RANK:
            raise LayoutError(f"the type has too many dimensions: the limit is {MAX_RANK}")
    return tuple(shape), text[position:].replace(" ", "")
