"""The matrix product of a backward pass: `strong_matmul` of `ir/strong_zeros.py`.

`void tj_mend_product_<bits>(ptr record, ptr operands, ptr sizes, ptr steps)` follows a call of
NumPy's `matmul` loop, and takes that loop's record and arguments. An infinity or NaN in an operand
spoils a whole row or column of the product, so only the first row and column need a look. If they
are not finite, the product is made again from masked copies. Without memory for those it stays NaN.
"""

from __future__ import annotations

from dataclasses import dataclass

from tracejit.backend.abi.ufunc_loops import call_record
from tracejit.backend.builder import Function, Module, Reg
from tracejit.ir.originals import np

#: The function for each dtype.
NAMES = {np.dtype(f"f{size}"): f"tj_mend_product_{8 * size}" for size in (2, 4, 8)}


@dataclass
class _Matrix:
    """A strided matrix. Its floats are read as integers, which raises no flag."""

    dtype: np.dtype[np.floating]
    data: Reg
    rows: Reg
    columns: Reg
    row_step: Reg
    column_step: Reg

    def transposed(self) -> _Matrix:
        steps = self.column_step, self.row_step
        return _Matrix(self.dtype, self.data, self.columns, self.rows, *steps)

    def address(self, row: Reg, column: Reg) -> Reg:
        return self.data.fn.offset(self.data, row * self.row_step + column * self.column_step)

    def bits(self, row: Reg, column: Reg) -> Reg:
        return self.data.fn.load(self.address(row, column), f"i{8 * self.dtype.itemsize}")

    def is_finite(self, bits: Reg) -> Reg:
        exponent = int(np.array(np.inf, self.dtype).view(f"i{self.dtype.itemsize}"))
        return bits.fn.icmp("ne", bits & exponent, exponent)


def build(module: Module) -> None:
    for dtype, name in NAMES.items():
        _build_for(module.function(name, "void", ["ptr"] * 4, public=True), dtype)


def _build_for(fn: Function, dtype: np.dtype[np.floating]) -> None:
    record, operands, sizes, steps = fn.parameters
    count, rows, inner, columns = (fn.load(fn.offset(sizes, 8 * k), "i64") for k in range(4))
    step = [fn.load(fn.offset(steps, 8 * k), "i64") for k in range(9)]
    zero, shapes = count.like(0), [(rows, inner), (inner, columns), (rows, columns)]
    with fn.when(fn.icmp("eq", rows * columns, 0)):
        fn.ret()
    with fn.count(zero, count) as item:
        starts = [fn.load(fn.offset(operands, 8 * k), "ptr") for k in range(3)]
        a, b, product = (
            _Matrix(dtype, fn.offset(start, item * step[k]), *shapes[k], *step[3 + 2 * k :][:2])
            for k, start in enumerate(starts)
        )
        is_finite = fn.alloca("i1")
        fn.store(fn.const("i1", 1), is_finite)
        for side in (product, product.transposed()):
            with fn.count(zero, side.columns) as k:
                fn.store(fn.load(is_finite, "i1") & side.is_finite(side.bits(zero, k)), is_finite)
        with fn.when(~fn.load(is_finite, "i1"), rare=True):
            _multiply_again(fn, record, a, b, product)
    fn.ret()


def _multiply_again(fn: Function, record: Reg, a: _Matrix, b: _Matrix, product: _Matrix) -> None:
    size = a.rows.like(a.dtype.itemsize)
    block = fn.call("malloc", "ptr", (a.rows + b.columns) * b.rows * size)
    with fn.when(fn.icmp("ne", fn.convert("ptrtoint", block, "i64"), 0)):
        left = _Matrix(a.dtype, block, a.rows, a.columns, size, a.rows * size)
        rest = fn.offset(block, a.rows * a.columns * size)
        right = _Matrix(a.dtype, rest, b.rows, b.columns, b.columns * size, size)
        _copy_masked(fn, left.transposed(), a.transposed(), b)
        _copy_masked(fn, right, b, a.transposed())
        matrices, one = (left, right, product), size.like(1)
        steps = [step for x in matrices for step in (x.row_step, x.column_step)]
        sizes = [one, a.rows, a.columns, b.columns]
        call_record(fn, record, [x.data for x in matrices], sizes, [one.like(0)] * 3 + steps)
        fn.call("free", "void", block)


def _copy_masked(fn: Function, copy: _Matrix, source: _Matrix, other: _Matrix) -> None:
    """Copy `source`, with zeros for each row whose counterpart in `other` is all zero."""
    zero, is_used = source.rows.like(0), fn.alloca("i1")
    with fn.count(zero, source.rows) as row:
        fn.store(fn.const("i1", 0), is_used)
        with fn.count(zero, other.columns) as k:
            is_nonzero = fn.icmp("ne", other.bits(row, k) << 1, 0)  # The sign does not count.
            fn.store(fn.load(is_used, "i1") | is_nonzero, is_used)
        with fn.count(zero, source.columns) as k:
            bits = fn.select(fn.load(is_used, "i1"), source.bits(row, k), 0)
            fn.store(bits, copy.address(row, k))
