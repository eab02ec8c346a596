"""Evaluates the syntax tree of a CuTe expression."""

import ast
import re
from collections.abc import Callable
from inspect import signature

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.expr.tree import Int
from layoutsmt.layout.cute.layout import Layout
from layoutsmt.layout.dtype import dtype
from layoutsmt.layout.indexing import constant
from layoutsmt.layout.tirx.layouts import MAX_ITERS
from layoutsmt.notation.cute import values
from layoutsmt.notation.cute.functions import FUNCTIONS, wgmma_atom
from layoutsmt.notation.cute.syntax import MAX_NESTING, RIGHT_SHIFT, Tree, parse, too_deep
from layoutsmt.notation.cute.values import CuteTensor, Order, Value, as_number, chained
from layoutsmt.notation.python_expr import MAX_DEPTH, ExprReader
from layoutsmt.text import quote

# The algebra's operations in one text are limited, since most of them call the solver.
_MAX_OPERATIONS = 32
_OPERATIONS = re.compile(r"compose|composition|_inverse|logical_|tile_to_shape|complement")

_OPERATORS = {"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv}
_OPERATORS |= {"%": ast.Mod, "<<": ast.LShift, RIGHT_SHIFT: ast.RShift}
_CONSTANTS: dict[str, Value] = {"_": None, "none": None}
_CONSTANTS |= dict.fromkeys(("layoutleft", "gencolmajor"), Order.LEFT)
_CONSTANTS |= dict.fromkeys(("layoutright", "genrowmajor"), Order.RIGHT)
_RUN_TIME_TYPES = ("int", "long", "int32_t", "int64_t", "uint32_t", "uint64_t", "size_t")
_ATOM = re.compile(r"layout_(k|mn)_(?:inter|sw(32|64|128))_atom")


def evaluate(line: str, reader: ExprReader, element_bits: int | None) -> Value:
    """Returns the value of the last statement. The statements before it define names."""
    tree, text = parse(line)
    links = sum(len(chain.children) for chain in tree.find_data("chain"))
    if links + len(_OPERATIONS.findall(line.lower())) > _MAX_OPERATIONS:
        raise LayoutError(f"there are too many operations: the limit is {_MAX_OPERATIONS}")
    evaluator = _Evaluator(text, reader, element_bits)
    return [evaluator.statement(child) for child in tree.children][-1]


class _Evaluator:
    def __init__(self, text: str, reader: ExprReader, element_bits: int | None) -> None:
        self._text = text
        self._reader = reader
        self._element_bits = element_bits
        self._defined: dict[str, Value] = {}

    def statement(self, tree: Tree) -> Value:
        if tree.data != "named":
            return self._value(tree)
        name, value = _name(tree), self._value(tree.children[1])
        if name in self._defined or name in self._reader.names:
            raise LayoutError(f"{quote(name)} already has a value; remove one definition")
        self._defined[name] = value
        return value

    def _value(self, tree: Tree) -> Value:
        value = self._unchecked(tree)
        # Definitions can double a value again and again.
        if _count(value) > MAX_ITERS:
            raise LayoutError(f"the layout has too many iters: the limit is {MAX_ITERS}")
        return value

    def _unchecked(self, tree: Tree) -> Value:
        children = tree.children
        match tree.data:
            case "word":
                return self._word(str(children[0]))
            case "shift" | "sum" | "product":
                return self._arithmetic(tree)
            case "negative":
                return -as_number(self._value(children[0]))
            case "offset":
                return as_number(self._value(children[0]))
            case "pointer":
                return values.printed_pointer(str(children[0]))
            case "pycute_swizzle":
                return values.swizzle(*map(self._reader.read, children[0].split("_")[1:]))
            case "tuple":
                items = tuple(map(self._value, children))
                # One number in parentheses is a mode of its own. Anything else is only grouped.
                is_mode = len(items) > 1 or values.is_numbers(items) or isinstance(items[0], tuple)
                return items if is_mode else items[0]
            case "strided":
                shape, stride = (values.as_numbers(self._value(child)) for child in children)
                return CuteTensor(Layout(shape, stride))
            case "chain":
                return chained(*(link for child in children for link in self._links(child)))
        return self._call(tree)

    def _word(self, word: str) -> Value:
        if word in self._defined:
            return self._defined[word]
        if word not in self._reader.names:
            if word.lower() in _CONSTANTS:
                return _CONSTANTS[word.lower()]
            if word in _RUN_TIME_TYPES:
                raise LayoutError(
                    f"a type does not hold the value of a run-time {word}; write a number or a "
                    "param in its place"
                )
            if match := re.fullmatch(r"_?(-?\d+)[ul]*|_m(\d+)", word, re.IGNORECASE):
                return self._reader.read(match[1] or f"-{match[2]}")
            if not word[0].isdigit():
                raise unknown_name("name", word, [*self._defined, *self._reader.names])
        return self._reader.read(word)

    def _arithmetic(self, tree: Tree) -> Int:
        """Applies operators of one precedence, from the left, as every other notation does."""
        first, *rest = tree.children
        if len(rest) > 2 * MAX_DEPTH:
            raise LayoutError(f"the expression has too many operators: the limit is {MAX_DEPTH}")
        total = as_number(self._value(first))
        for sign, operand in zip(rest[::2], rest[1::2], strict=True):
            texts = self._text[tree.meta.start_pos : sign.start_pos].strip(), self._written(operand)
            value = as_number(self._value(operand))
            total = self._reader.binary(_OPERATORS[sign], total, value, *texts)
        return total

    def _call(self, tree: Tree) -> Value:
        name, arguments = _opened(tree)
        if atom := _ATOM.fullmatch(name):
            return wgmma_atom(atom[1] == "k", int(atom[2] or 16), self._width(arguments))
        if name == "layout_mn_sw128_32b_atom":
            return wgmma_atom(False, 128, self._width(arguments), atom_bytes=32)
        if name in ("constant", "integral_constant") and len(arguments) == 2:
            return as_number(self._value(arguments[1]))
        if name == "memref" and arguments:
            return chained(*self._pointer(arguments[:-1]), self._value(arguments[-1]))
        if name == "ptr":
            raise LayoutError("a pointer needs a layout, as in ptr<f16, smem> o (8,64):(64,1)")
        if not arguments and name not in FUNCTIONS:
            return self._word(str(tree.children[0]))
        if name not in FUNCTIONS:
            raise unknown_name("CuTe function", str(tree.children[0]), FUNCTIONS)
        # In `!cute.layout<"8:1">`, the name only says what kind of thing is quoted.
        if name == "layout" and [argument.data for argument in arguments] == ["strided"]:
            return self._value(arguments[0])
        return self._applied(FUNCTIONS[name], arguments, tree)

    def _applied(self, function: Callable[..., Value], arguments: list[Tree], call: Tree) -> Value:
        named = [each for each in arguments if each.data == "named"]
        args = [self._value(each) for each in arguments if each.data != "named"]
        keywords = {_name(each).lower(): self._value(each.children[1]) for each in named}
        try:
            signature(function).bind(*args, **keywords)
            is_fit = len(keywords) == len(named)
        except TypeError:
            is_fit = False
        if not is_fit:
            raise LayoutError(f"wrong arguments in {quote(self._written(call))}")
        return function(*args, **keywords)

    def _links(self, tree: Tree) -> list[Value]:
        if tree.data == "call" and (call := _opened(tree))[0] == "ptr":
            return self._pointer(call[1])
        return [self._value(tree)]

    def _pointer(self, arguments: list[Tree]) -> list[Value]:
        """Reads the DSL's `ptr<f16, smem, align<1024>, S<3,4,3>>` as `swizzle o pointer`."""
        if len(arguments) < 2:
            raise LayoutError("expected a dtype and a memory space, as in ptr<f16, smem>")
        element, space = dtype(self._written(arguments[0])), self._written(arguments[1])
        scope, links = values.memory_space(space), list[Value]()
        # The DSL leaves out an alignment that is only the element's own.
        align = None if scope == "register" else max(element.bits // 8, 1)
        if sum(self._written(x).lower().startswith("align") for x in arguments[2:]) > 1:
            raise LayoutError("the pointer gives align<...> twice; remove one")
        for argument in arguments[2:]:
            name, inside = _opened(argument) if argument.data == "call" else ("", [])
            if name == "align" and len(inside) == 1:
                align = constant(as_number(self._value(inside[0])), "an alignment", least=1)
            elif isinstance(value := self._value(argument), values.Swizzle):
                links.append(value)
            else:
                raise values.unexpected(value, "align<...> or a swizzle in the pointer")
        return [*links, values.CutePointer(element.bits, scope, element, align=align)]

    def _width(self, arguments: list[Tree]) -> int:
        """Returns a type's bits. A capitalised name, such as `Element`, stands for the dtype."""
        name = self._written(arguments[0]) if len(arguments) == 1 else ""
        try:
            return dtype(name).bits
        except LayoutError:
            if not (name[:1].isupper() and name.isidentifier()):
                raise
        if self._element_bits is None:
            raise LayoutError(f"the width of {quote(name)} is not known; give the dtype")
        return self._element_bits

    def _written(self, tree: Tree) -> str:
        return self._text[tree.meta.start_pos : tree.meta.end_pos]


def _opened(call: Tree) -> tuple[str, list[Tree]]:
    """Returns a call's name and its arguments, which stand between either <> or ()."""
    name, first, *rest = call.children
    if any(more.children for more in rest):
        raise LayoutError(f"give {quote(str(name))} its arguments in <> or in (), not in both")
    return name.lower(), first.children


def _name(named: Tree) -> str:
    return str(re.findall(r"\w+", named.children[0])[-1])


def _count(value: Value, depth: int = 0) -> int:
    if depth > MAX_NESTING:
        raise too_deep()
    if isinstance(value, CuteTensor):
        value = value.layout.shape
    return sum(_count(item, depth + 1) for item in value) if isinstance(value, tuple) else 1
