"""The vector instructions that the scan needs and numba lacks, one lane per item.

A `Lanes` value holds one number for each of a block's 128 items, and LLVM spreads it over the
registers that the processor has. Functions that touch memory take a contiguous array and a flat
element offset, and check no bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

BLOCK = 128

_I1, _I8, _I16, _I32, _I64 = map(ir.IntType, (1, 8, 16, 32, 64))


class Lanes(types.Type):  # type: ignore[misc]
    """The numba type of BLOCK unsigned integers of `bits` each."""

    def __init__(self, bits: int) -> None:
        self.vector = ir.VectorType(ir.IntType(bits), BLOCK)
        super().__init__(f"Lanes({bits})")


register_model(Lanes)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, lanes.vector))
NARROW, WIDE = Lanes(8), Lanes(16)
_HALF = ir.VectorType(_I16, BLOCK // 2)


class _Emitter:
    """Writes the LLVM instructions of one operation."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.arguments = signature.args, arguments

    def pointer(self, position: int, vector: Any) -> Any:
        """Address the array argument at `position`, at the offset that follows it."""
        array, offset = self.arguments[position : position + 2]
        data = self.context.make_array(self.types[position])(self.context, self.builder, array).data
        return self.builder.bitcast(self.builder.gep(data, [offset]), vector.as_pointer())

    def load(self, position: int, element: Any, count: int) -> Any:
        return self.builder.load(self.pointer(position, ir.VectorType(element, count)), align=1)

    def call(self, name: str, result: Any, *values: Any) -> Any:
        signature = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, values)

    def pick(self, first: Any, second: Any, lanes: Any) -> Any:
        lanes = list(lanes)
        return self.builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))

    def splat(self, value: Any, vector: Any) -> Any:
        value = self.builder.trunc(value, vector.element)
        first = self.builder.insert_element(vector(None), value, _I32(0))
        return self.pick(first, first, [0] * vector.count)

    def shuffle(self, table: Any, nibbles: Any) -> Any:
        """Return table[nibble] for each lane, where `table` has 16 bytes."""
        has_avx2 = "+avx2" in self.context.codegen().magic_tuple()[2].split(",")
        width = 32 if has_avx2 else 16
        count = nibbles.type.count
        if count > width:
            halves = (range(count // 2), range(count // 2, count))
            low, high = (self.shuffle(table, self.pick(nibbles, nibbles, h)) for h in halves)
            return self.pick(low, high, range(count))
        if has_avx2:
            doubled = self.pick(table, table, range(32))
            return self.call("llvm.x86.avx2.pshuf.b", nibbles.type, doubled, nibbles)
        # LLVM recognises this form as one byte shuffle on processors that have one.
        result = nibbles.type(None)
        for lane in map(_I32, range(count)):
            entry = self.builder.extract_element(table, self.builder.extract_element(nibbles, lane))
            result = self.builder.insert_element(result, entry, lane)
        return result


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits instructions into one that kernels can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *argument_types: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                arguments = cgutils.unpack_tuple(builder, packed[0])
                value = emit(_Emitter(context, builder, result(*argument_types), arguments))
                return context.get_dummy_value() if result is types.void else value

            return result(types.StarArgTuple.from_types(argument_types)), generate

        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typer)

    return define


@_operation(NARROW)
def load(emit: _Emitter) -> Any:
    """(array, offset): BLOCK bytes."""
    return emit.load(0, _I8, BLOCK)


@_operation(types.void)
def prefetch(emit: _Emitter) -> None:
    """(array, offset): ask for a cache line early. The offset may lie past the end."""
    emit.call("llvm.prefetch.p0", ir.VoidType(), emit.pointer(0, _I8), _I32(0), _I32(3), _I32(1))


@_operation(NARROW)
def low_nibbles(emit: _Emitter) -> Any:
    """(narrow): bits 0 to 3 of each lane."""
    return emit.builder.and_(emit.arguments[0], NARROW.vector(15))


@_operation(NARROW)
def high_nibbles(emit: _Emitter) -> Any:
    """(narrow): bits 4 to 7 of each lane."""
    return emit.builder.lshr(emit.arguments[0], NARROW.vector(4))


@_operation(NARROW)
def look_up(emit: _Emitter) -> Any:
    """(tables, offset, nibbles): each nibble's entry in the 16 bytes at `offset`."""
    return emit.shuffle(emit.load(0, _I8, 16), emit.arguments[2])


@_operation(NARROW)
def add_saturating(emit: _Emitter) -> Any:
    """(narrow, narrow): the sums, stopping at 255."""
    return emit.call(f"llvm.uadd.sat.v{BLOCK}i8", NARROW.vector, *emit.arguments)


@_operation(WIDE)
def widen(emit: _Emitter) -> Any:
    """(narrow): the same numbers in 16 bits."""
    return emit.builder.zext(emit.arguments[0], WIDE.vector)


@_operation(WIDE)
def pair_up(emit: _Emitter) -> Any:
    """(narrow): each two lanes as one 16-bit number, then each second lane alone.

    These can be added up like widened lanes, and cost no shuffle.
    """
    pairs = emit.builder.bitcast(emit.arguments[0], _HALF)
    return emit.pick(pairs, emit.builder.lshr(pairs, _HALF(8)), range(BLOCK))


@_operation(WIDE)
def unpair(emit: _Emitter) -> Any:
    """(wide): the sums of the lanes themselves, from a sum of what `pair_up` gave."""
    sums, half = emit.arguments[0], BLOCK // 2
    pairs, odd = emit.pick(sums, sums, range(half)), emit.pick(sums, sums, range(half, BLOCK))
    even = emit.builder.sub(pairs, emit.builder.shl(odd, _HALF(8)))
    return emit.pick(even, odd, (lane // 2 + lane % 2 * half for lane in range(BLOCK)))


@_operation(WIDE)
def add(emit: _Emitter) -> Any:
    """(wide, wide): the sums."""
    return emit.builder.add(*emit.arguments)


@_operation(types.boolean)
def any_below(emit: _Emitter) -> Any:
    """(lanes, bound): whether any lane is less than `bound`, which must fit in a lane."""
    lanes, bound = emit.arguments
    below = emit.builder.icmp_unsigned("<", lanes, emit.splat(bound, lanes.type))
    return emit.call(f"llvm.vector.reduce.or.v{BLOCK}i1", _I1, below)


@_operation(types.void)
def store(emit: _Emitter) -> None:
    """(array, offset, lanes): write the lanes to an array of their width."""
    lanes = emit.arguments[2]
    emit.builder.store(lanes, emit.pointer(0, lanes.type), align=1)


@_operation(types.uint64)
def bits_below(emit: _Emitter) -> Any:
    """(array, offset, bound): a bit for each of 64 uint16 values, set if it is below `bound`."""
    values = emit.load(0, _I16, 64)
    below = emit.builder.icmp_unsigned("<", values, emit.splat(emit.arguments[2], values.type))
    return emit.builder.bitcast(below, _I64)


@_operation(types.int64)
def lowest_bit(emit: _Emitter) -> Any:
    """(word): the position of the lowest set bit of a nonzero uint64."""
    return emit.builder.cttz(emit.arguments[0], _I1(1))
