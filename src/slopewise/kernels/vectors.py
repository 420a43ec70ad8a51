"""The innermost loops of a pass, written on the processor's vectors.

From plain loops LLVM keeps the sums in memory instead of registers, and moves one value at a time.
Arrays here have two axes, are row-major, and hold float64. Nothing checks their bounds.

`runs` are some rows or columns of a table: the address of the first, the bytes from one to the next, how
many there are (up to eight are read), the values in each, and the bytes of a value.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Rows that `add_dots` and `write_products` take together, and the side of the square that is transposed.
GROUP, SIDE = 4, 8
# The length of a row must be a multiple of this.
STRETCH = 3 * SIDE
# How far ahead of its reading a pass asks for memory. The processor's own guess reaches a third of the speed.
BYTES_AHEAD = 16_384
_WHOLE, _DOUBLE = ir.IntType(32), ir.DoubleType()
_RUN = ir.VectorType(_DOUBLE, SIDE)


class _Emitter:
    """Writes instructions for vectors as wide as the processor's, or twice that."""

    def __init__(self, context: Any, code: Any, signature: Any, arguments: Any) -> None:
        self.code = code
        self.arguments = [
            context.make_array(kind)(context, code, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        self.lanes = 8 if "+avx512f" in context.codegen().magic_tuple()[2] else 4
        self.vector = ir.VectorType(_DOUBLE, self.lanes)

    def plus(self, index: Any, step: int) -> Any:
        return self.code.add(index, index.type(step))

    def length(self, array: Any) -> Any:
        return self.code.extract_value(array.shape, 1)

    def at(self, array: Any, row: Any, column: Any, kind: Any) -> Any:
        code = self.code
        place = code.gep(array.data, [code.add(code.mul(row, self.length(array)), column)])
        return code.bitcast(place, kind.as_pointer())

    def load(self, array: Any, row: Any, column: Any, kind: Any = None) -> Any:
        return self.code.load(self.at(array, row, column, kind or self.vector), align=8)

    def store(self, value: Any, array: Any, row: Any, column: Any) -> None:
        self.code.store(value, self.at(array, row, column, value.type), align=8)

    def pick(self, first: Any, second: Any, lanes: Any) -> Any:
        return self.code.shuffle_vector(first, second, ir.VectorType(_WHOLE, len(lanes))(list(lanes)))

    def transposed(self, square: list[Any]) -> list[Any]:
        """Each round swaps one bit of every value's row with that bit of its column."""
        side = range(len(square))
        for bit in (1, 2, 4)[: len(square).bit_length() - 1]:
            picks = [[at + (row & bit) + (len(side) - bit) * bool(at & bit) for at in side] for row in side]
            square = [self.pick(square[row & ~bit], square[row | bit], picks[row]) for row in side]
        return square

    def spread(self, value: Any, lanes: int) -> Any:
        first = self.code.insert_element(ir.VectorType(value.type, lanes)(None), value, _WHOLE(0))
        return self.pick(first, first, [0] * lanes)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.code.call(cgutils.get_or_insert_function(self.code.module, kind, name), arguments)

    def sums(self, rows: Any, columns: Any) -> dict[tuple[int, int], Any]:
        return {
            key: cgutils.alloca_once_value(self.code, self.vector(None)) for key in product(rows, columns)
        }

    def add_product(self, total: Any, first: Any, second: Any) -> None:
        name = f"llvm.fmuladd.v{first.type.count}f64"
        self.code.store(self.call(name, first.type, first, second, self.code.load(total)), total)

    def add_totals(self, sums: list[Any], out: Any, row: Any, left: Any) -> None:
        """out[row, left : left + 4] += the sum of each of four vectors."""
        vectors = [self.code.load(total) for total in sums]
        while vectors[0].type.count > GROUP or len(vectors) > 1:
            size = vectors[0].type.count * min(len(vectors), 2)
            pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
            vectors = [
                self.code.fadd(*(self.pick(*pair, range(odd, size, 2)) for odd in (0, 1))) for pair in pairs
            ]
        self.store(self.code.fadd(self.load(out, row, left, vectors[0].type), vectors[0]), out, row, left)

    def prefetch(self, address: Any) -> None:
        # To be read, kept in every level of cache, and data rather than code.
        pointer, flags = self.code.inttoptr(address, ir.IntType(8).as_pointer()), map(_WHOLE, (0, 3, 1))
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, *flags)

    def either(self, condition: Any) -> Iterator[bool]:
        """The loop's body is written once for each outcome."""
        with self.code.if_else(condition) as branches:
            for holds, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield holds

    def precisions(self, runs: Any) -> Iterator[int]:
        size = self.code.extract_value(runs, 4)
        for is_double in self.either(self.code.icmp_signed("==", size, size.type(8))):
            yield 64 if is_double else 32

    def squares(self, runs: Any, bits: int, fetch_ahead: bool) -> Iterator[tuple[Any, list[Any]]]:
        """Each place along the runs, and its square."""
        code, (address, step, _, length, _) = self.code, cgutils.unpack_tuple(self.code, runs)

        def at(place: Any, is_whole: bool) -> tuple[Any, list[Any]]:
            # The next eight runs, in the order in which they lie.
            ahead = code.add(code.mul(step, step.type(SIDE)), code.mul(place, place.type(bits)))
            for line in range(bits // 8 if fetch_ahead else 0):
                self.prefetch(self.plus(code.add(address, ahead), BYTES_AHEAD + 64 * line))
            return place, self.square(runs, bits, place, is_whole)

        whole = code.and_(length, length.type(-SIDE))
        with self.steps(whole, SIDE) as (place, _):
            yield at(place, is_whole=True)
        with code.if_then(code.icmp_signed("<", whole, length)):
            yield at(whole, is_whole=False)

    def square(self, runs: Any, bits: int, place: Any, is_whole: bool) -> list[Any]:
        """Eight values of each of eight runs, from `place` on, padded with zeros and with the last run.

        Loads that stop at the runs' end run at half the speed on AVX2, so a whole square does without.
        """
        code, source, square = self.code, ir.VectorType(_DOUBLE if bits == 64 else ir.FloatType(), SIDE), []
        address, step, count, length, _ = cgutils.unpack_tuple(code, runs)
        address, left = code.add(address, code.mul(place, place.type(bits // 8))), code.sub(length, place)
        within = code.icmp_signed(
            "<", ir.VectorType(left.type, SIDE)(list(range(SIDE))), self.spread(left, SIDE)
        )
        last = code.mul(step, self.plus(count, -1))
        for at in range(SIDE):
            is_there = code.icmp_signed(">", count, count.type(at))
            start = code.add(address, code.select(is_there, code.mul(step, step.type(at)), last))
            name, pointer = f"llvm.masked.load.v{SIDE}f{bits}.p0", code.inttoptr(start, source.as_pointer())
            if is_whole:
                run = code.load(pointer, align=1)
            else:
                run = self.call(name, source, pointer, _WHOLE(1), within, source(None))
            square.append(run if bits == 64 else code.fpext(run, _RUN))
        return square

    def steps(self, stop: Any, step: int) -> Any:
        return cgutils.for_range_slice(self.code, stop.type(0), stop, stop.type(step))


def _generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(*given: Any) -> Any:
        emitter = _Emitter(*given)
        return emit(emitter, *emitter.arguments)

    return generate


def dots_adder(height: int) -> Any:
    """out[top : top + height, left : left + 4] += a[first : first + height] @ b[left : left + 4].T"""

    def emit(e: _Emitter, a: Any, first: Any, b: Any, out: Any, top: Any, left: Any) -> None:
        # Processors with narrow vectors also have half as many registers.
        for rows in (range(height)[at : at + e.lanes // 2] for at in range(0, height, e.lanes // 2)):
            sums = e.sums(rows, range(GROUP))
            with e.steps(e.length(a), e.lanes) as (place, _):
                across = [e.load(b, e.plus(left, column), place) for column in range(GROUP)]
                for (row, column), total in sums.items():
                    e.add_product(total, e.load(a, e.plus(first, row), place), across[column])
            for row in rows:
                e.add_totals([sums[row, column] for column in range(GROUP)], out, e.plus(top, row), left)

    def add_dots(_: Any, a: Any, first: Any, b: Any, out: Any, top: Any, left: Any) -> Any:
        return types.void(a, types.intp, b, out, types.intp, types.intp), _generator(emit)

    return intrinsic(add_dots)


def _emit_tall_dots(e: _Emitter, a: Any, top: Any, b: Any, out: Any, left: Any) -> Any:
    # As many sums as leave registers for the factors: twelve of sixteen with narrow vectors.
    rows, zero = range(3 if e.lanes == 4 else GROUP), top.type(0)
    sums = e.sums(rows, range(GROUP))
    with e.steps(e.length(a), e.lanes) as (place, _):
        down = [e.load(a, e.plus(top, row), place) for row in rows]
        for column in range(GROUP):
            across = e.load(b, e.plus(zero, column), place)
            for row in rows:
                e.add_product(sums[row, column], down[row], across)
    for row in rows:
        e.add_totals([sums[row, column] for column in range(GROUP)], out, e.plus(top, row), left)
    return top.type(len(rows))


# out[top : top + n, left : left + 4] += a[top : top + n] @ b[:4].T, and returns n, which is 3 or 4.
add_tall_dots = intrinsic(
    lambda _, a, top, b, out, left: (
        types.intp(a, types.intp, b, out, types.intp),
        _generator(_emit_tall_dots),
    )
)


def products_writer(height: int) -> Any:
    """out[top : top + height] = a[top : top + height] @ b[: a.shape[1]]"""

    def emit(e: _Emitter, a: Any, b: Any, out: Any, top: Any) -> None:
        columns = range(0, 3 * e.lanes, e.lanes)
        with e.steps(e.length(b), 3 * e.lanes) as (place, _):
            sums = e.sums(range(height), columns)
            with e.steps(e.length(a), 1) as (inner, _):
                across = {column: e.load(b, inner, e.plus(place, column)) for column in columns}
                for (row, column), total in sums.items():
                    factor = e.spread(e.load(a, e.plus(top, row), inner, _DOUBLE), e.lanes)
                    e.add_product(total, factor, across[column])
            for (row, column), total in sums.items():
                e.store(e.code.load(total), out, e.plus(top, row), e.plus(place, column))

    def write_products(_: Any, a: Any, b: Any, out: Any, top: Any) -> Any:
        return types.void(a, b, out, types.intp), _generator(emit)

    return intrinsic(write_products)


def _emit_copy(e: _Emitter, runs: Any, out: Any, top: Any, left: Any) -> None:
    length = e.code.extract_value(runs, 3)
    for bits in e.precisions(runs):
        for is_whole in e.either(e.code.icmp_signed(">=", length, length.type(SIDE))):
            for row, run in enumerate(e.square(runs, bits, top.type(0), is_whole)):
                e.store(run, out, e.plus(top, row), left)


# out[top : top + 8, left : left + 8] = the first square of the runs
copy_square = intrinsic(
    lambda _, runs, out, top, left: (types.void(runs, out, types.intp, types.intp), _generator(_emit_copy))
)


def _emit_turned(e: _Emitter, runs: Any, out: Any, left: Any) -> None:
    for bits in e.precisions(runs):
        for place, square in e.squares(runs, bits, fetch_ahead=True):
            for first, top in product(range(0, SIDE, e.lanes), repeat=2):
                part = [e.pick(run, run, range(top, top + e.lanes)) for run in square[first:][: e.lanes]]
                for row, run in enumerate(e.transposed(part)):
                    e.store(run, out, e.plus(place, 1 + top + row), e.plus(left, first))


# out[1:, left : left + 8] = runs.T, padded to whole squares
write_turned = intrinsic(
    lambda _, runs, out, left: (types.void(runs, out, types.intp), _generator(_emit_turned))
)


def _emit_run_dots(e: _Emitter, runs: Any, coef: Any, out: Any, left: Any) -> None:
    zero = left.type(0)
    for bits in e.precisions(runs):
        sums = [cgutils.alloca_once_value(e.code, e.vector(None)) for _ in range(SIDE)]
        for place, square in e.squares(runs, bits, fetch_ahead=True):
            # Sums wider than the processor's vectors would not fit in its registers.
            for lanes in (range(at, at + e.lanes) for at in range(0, SIDE, e.lanes)):
                factors = e.load(coef, zero, e.plus(place, lanes.start))
                for total, run in zip(sums, square, strict=True):
                    e.add_product(total, e.pick(run, run, lanes), factors)
        for first in range(0, SIDE, GROUP):
            e.add_totals(sums[first : first + GROUP], out, zero, e.plus(left, first))


# out[0, left : left + 8] += runs @ coef[0]
add_run_dots = intrinsic(
    lambda _, runs, coef, out, left: (types.void(runs, coef, out, types.intp), _generator(_emit_run_dots))
)


def run_adder(n_powers: int) -> Any:
    """out[-n_powers:] += weights[0, left : left + 8] @ runs, and for a second power the same of runs**2."""

    def emit(e: _Emitter, runs: Any, weights: Any, left: Any, out: Any) -> None:
        zero = left.type(0)
        factors = [e.spread(e.load(weights, zero, e.plus(left, at), _DOUBLE), SIDE) for at in range(SIDE)]
        for bits in e.precisions(runs):
            # The gradient's rows were read for their scores just before.
            for place, square in e.squares(runs, bits, fetch_ahead=n_powers > 1):
                terms = factors
                for row in map(left.type, range(2 - n_powers, 2)):
                    terms = [
                        e.code.fmul(*pair, flags=["contract"]) for pair in zip(terms, square, strict=True)
                    ]
                    total = reduce(
                        partial(e.code.fadd, flags=["contract"]), terms, e.load(out, row, place, _RUN)
                    )
                    e.store(total, out, row, place)

    return intrinsic(
        lambda _, runs, weights, left, out: (types.void(runs, weights, types.intp, out), _generator(emit))
    )


# Only a hint, so an address past the end is harmless.
prefetch = intrinsic(lambda _, address: (types.void(types.intp), _generator(_Emitter.prefetch)))
