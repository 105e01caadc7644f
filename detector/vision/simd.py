"""A vector type for Numba kernels: one CPU register of 32-bit lanes.

LLVM's auto-vectoriser neither keeps a tile of sums in registers nor finds the byte dot product, and those two are
most of our speed. A lane is a float32, or a *word*: an int32 that may hold four bytes. Vectors take arithmetic and
bit operators, `min` and `max`, with a vector or a number on the right. Loads and stores index the array's flat memory,
unchecked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # its type hints count the typing context among the arguments

_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")
LANES = 16 if "+avx512bw" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
MAX_LANES = 16  # buffers leave this much slack, since the last vector of a row runs past its end

_BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class Vector(types.Type):
    def __init__(self, lane: Any) -> None:
        self.lane = lane
        super().__init__(f"Vector({lane})")


words, floats = Vector(types.int32), Vector(types.float32)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, _FLOATS if vector == floats else _WORDS)


def _call(builder: Any, name: str, *values: Any, result: Any = None) -> Any:
    """Call one of LLVM's intrinsics; `{}` in its name stands for the type of the first value."""
    kind = values[0].type
    suffix = f"v{kind.count}{'f32' if kind == _FLOATS else kind.element}"
    signature = ir.FunctionType(result or kind, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name.format(suffix)}"), values
    )


def _splat(builder: Any, value: Any) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    first = builder.insert_element(blank, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(_WORDS, None))


def _vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    return value if given == wanted else _splat(builder, context.cast(builder, value, given, wanted.lane))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), kind.as_pointer())


def _define(names: tuple[Any, ...], on_words: Callable[..., Any] | None, on_floats: Callable[..., Any] | None) -> None:
    def typer(left: Any, right: Any) -> Any:
        known = (left == words and on_words) or (left == floats and on_floats)
        return left if known and (right == left or isinstance(right, types.Number)) else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit: Any = on_floats if signature.args[0] == floats else on_words
        return emit(builder, arguments[0], _vector(context, builder, arguments[1], *signature.args[::-1]))

    for name in names:
        type_callable(name)(lambda _: typer)
        lower_builtin(name, Vector, Vector)(lower)
        lower_builtin(name, Vector, types.Number)(lower)


def _choose(order: str, compare: Callable[..., Any]) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(compare(builder, order, a, b), a, b)


_Builder = ir.IRBuilder
_define((operator.add, operator.iadd), _Builder.add, _Builder.fadd)
_define((operator.sub, operator.isub), _Builder.sub, _Builder.fsub)
_define((operator.mul,), _Builder.mul, _Builder.fmul)
_define((operator.truediv,), None, _Builder.fdiv)
_define((operator.or_, operator.ior), _Builder.or_, None)
_define((operator.and_,), _Builder.and_, None)
_define((operator.lshift,), _Builder.shl, None)
_define((operator.rshift,), _Builder.lshr, None)
_define((max,), _choose(">", _Builder.icmp_signed), _choose(">", _Builder.fcmp_ordered))
_define((min,), _choose("<", _Builder.icmp_signed), _choose("<", _Builder.fcmp_ordered))

type_callable(math.sqrt)(lambda _: lambda value: floats if value == floats else None)
lower_builtin(math.sqrt, Vector)(lambda _, builder, __, arguments: _call(builder, "sqrt.{}", *arguments))


def _held_by(array: Any) -> Vector:
    return floats if array.dtype == types.float32 else words


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """A vector of zeros, of the kind that `load` gives for this array."""
    return _held_by(array)(array), lambda context, _, signature, __: context.get_constant_null(signature.return_type)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Floats from a float32 array, else words; from a byte array each word takes four elements."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, arguments, kind), align=1)

    return _held_by(array)(array, types.intp), emit


def _widening_load(bits: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, ir.VectorType(ir.IntType(bits), LANES))
        return builder.zext(builder.load(address, align=1), _WORDS)

    return intrinsic(lambda _, array, index: (words(array, types.intp), emit))


load_bytes = _widening_load(8)  # words that each hold one element of a byte array
load_pairs = _widening_load(16)  # or two


@intrinsic
def pick(_: Any, value: Any, lanes: Any) -> Any:
    """The words of `value` that `lanes` name, modulo their number."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        if LANES > 4:
            return _call(builder, "x86.avx512.permvar.si.512" if LANES == 16 else "x86.avx2.permd", *arguments)
        picked, indices = arguments[0], builder.and_(arguments[1], ir.Constant(_WORDS, LANES - 1))
        for lane in map(ir.IntType(32), range(LANES)):
            word = builder.extract_element(arguments[0], builder.extract_element(indices, lane))
            picked = builder.insert_element(picked, word, lane)
        return picked

    return words(words, words), emit


@intrinsic
def broadcast(_: Any, array: Any, index: Any) -> Any:
    """The first lane that `load` would give, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type).element
        return _splat(builder, builder.load(_address(context, builder, signature, arguments, kind), align=1))

    return _held_by(array)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The reverse of `load`; but floats from 0 to 255 that go to a byte array are rounded to one byte each."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = arguments[2]
        if value == floats and array.dtype == types.uint8:
            lanes = builder.trunc(_rounded(builder, lanes), ir.VectorType(ir.IntType(8), LANES))
        builder.store(lanes, _address(context, builder, signature, arguments, lanes.type), align=1)

    return types.void(array, types.intp, value), emit


def _rounded(builder: Any, value: Any) -> Any:
    return builder.fptosi(builder.fadd(value, ir.Constant(_FLOATS, 0.5)), _WORDS)


@intrinsic
def to_words(_: Any, value: Any) -> Any:
    """Round non-negative floats."""
    return words(floats), lambda _, builder, __, arguments: _rounded(builder, arguments[0])


@intrinsic
def to_floats(_: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return arguments[0] if value == floats else builder.sitofp(arguments[0], _FLOATS)

    return floats(value), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of a vector's floats, as a float64."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        lanes = [builder.extract_element(arguments[0], ir.IntType(32)(lane)) for lane in range(LANES)]
        while len(lanes) > 1:
            lanes = [builder.fadd(a, b) for a, b in zip(lanes[::2], lanes[1::2], strict=True)]
        return builder.fpext(lanes[0], ir.DoubleType())

    return types.float64(floats), emit


@intrinsic
def where_reached(_: Any, value: Any, level: Any, bar: Any) -> Any:
    """`value` in the lanes where `level >= bar`, and zero in the others."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", *arguments[1:]), arguments[0], ir.Constant(_FLOATS, None))

    return floats(floats, floats, floats), emit


def _bytewise(name: str) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.bitcast(_call(builder, name, *(builder.bitcast(a, _BYTES) for a in arguments)), _WORDS)

    return intrinsic(lambda _, a, b: (words(words, words), emit))


byte_excess = _bytewise("usub.sat.{}")  # max(0, a − b) for each unsigned byte
byte_min = _bytewise("umin.{}")


@intrinsic
def dot(_: Any, base: Any, a: Any, b: Any) -> Any:
    """`base + a·b` in each lane: a product of floats, or the dot product of a's unsigned and b's signed bytes.

    Each pair of byte products must fit 16 bits, as 7-bit features do; then every CPU gives the same answer.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, left = arguments[:2]
        right = _vector(context, builder, arguments[2], b, base)
        if base == floats:
            return _call(builder, "fmuladd.{}", left, right, sums)
        if {16: "+avx512vnni", 8: "+avxvnni"}.get(LANES) in _FEATURES:
            return _call(builder, f"x86.avx512.vpdpbusd.{32 * LANES}", sums, left, right)
        return builder.add(sums, (_x86_dot if LANES > 4 else _portable_dot)(builder, left, right))

    return base(base, a, b), emit


def _x86_dot(builder: Any, a: Any, b: Any) -> Any:
    first, second = (
        ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if LANES == 16 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    )
    pairs = _call(builder, f"x86.{first}", builder.bitcast(a, _BYTES), builder.bitcast(b, _BYTES), result=_SHORTS)
    return _call(builder, f"x86.{second}", pairs, ir.Constant(_SHORTS, 1), result=_WORDS)


def _portable_dot(builder: Any, a: Any, b: Any) -> Any:
    def halves(value: Any, kind: Any, shift_down: Callable[..., Any]) -> tuple[Any, Any]:
        value, bits = builder.bitcast(value, kind), ir.Constant(kind, kind.element.width // 2)
        return shift_down(builder.shl(value, bits), bits), shift_down(value, bits)

    (a_low, a_high), (b_low, b_high) = halves(a, _SHORTS, builder.lshr), halves(b, _SHORTS, builder.ashr)
    pairs = builder.add(builder.mul(a_low, b_low), builder.mul(a_high, b_high))
    return builder.add(*halves(pairs, _WORDS, builder.ashr))
