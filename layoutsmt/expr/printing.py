"""Prints expressions as source code: as Python, which is also the syntax of specs, and as C."""

from collections.abc import Sequence

from layoutsmt.errors import InternalError
from layoutsmt.expr import tree
from layoutsmt.expr.precedence import Precedence, Printed, infix
from layoutsmt.expr.tree import Expr, Int, Op, bounds


def to_python(x: Int) -> str:
    return tree.source_code(x, tree.python_operation)


def to_c(x: Int) -> str:
    """Returns C that has the same value in any signed type that holds every intermediate."""
    return tree.source_code(x, _c_operation)


def _c_operation(x: Expr, args: Sequence[Printed]) -> Printed:
    match x.op:
        case Op.FLOORDIV | Op.MOD:
            return _c_division(x, args)
        case Op.SELECT:
            return Printed("{} ? {} : {}".format(*(arg.at(Precedence.SUM) for arg in args)))
        case Op.NOT:
            return Printed(f"!{args[0].at(Precedence.ATOM)}", Precedence.PRODUCT)
        case Op.ALL | Op.ANY:
            return infix("&&" if x.op is Op.ALL else "||", args)
    return tree.python_operation(x, args)


def _c_division(x: Expr, args: Sequence[Printed]) -> Printed:
    dividend, divisor = x.args
    # Shifts and masks round down, and spare the compiler a proof that the value is not negative.
    if isinstance(divisor, int) and divisor.bit_count() == 1:
        tail = f">> {divisor.bit_length() - 1}" if x.op is Op.FLOORDIV else f"& {divisor - 1}"
        return Printed(f"{args[0].at(Precedence.ATOM)} {tail}")
    if bounds(dividend).lo < 0:
        raise InternalError(f"C rounds {x} towards zero, and it may be negative")
    return infix("/" if x.op is Op.FLOORDIV else "%", args)
