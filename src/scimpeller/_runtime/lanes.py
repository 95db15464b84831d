"""Sixteen float32 values as one variable of a kernel.

numba vectorises loops over arrays, but keeps their running sums in memory. These stay in registers, of whatever width
the processor has. Offsets count the elements of a C-contiguous array, and are not checked.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

WIDTH = 16
intrinsic: Any = extending.intrinsic  # its own hints would ask callers for the typing context
_VECTOR, _INT32 = ir.VectorType(ir.FloatType(), WIDTH), ir.IntType(32)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("scimpeller.lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def aligned(n_rows: int, n_columns: int) -> np.ndarray:
    """An empty float32 matrix that starts on a cache line, so that reading a row touches as few as can be."""
    buffer = np.empty(n_rows * n_columns + WIDTH, dtype=np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: n_rows * n_columns].reshape(n_rows, n_columns)


def padded(values: np.ndarray, width: int | None = None) -> np.ndarray:
    """An aligned copy of a matrix, with zeros up to the multiple of 16 that holds `width` columns, or its own."""
    out = aligned(len(values), -(-(width or values.shape[1]) // WIDTH) * WIDTH)
    out[:, : values.shape[1]], out[:, values.shape[1] :] = values, 0
    return out


def _address(context: Any, builder: Any, signature: Any, arguments: Any, target: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), target.as_pointer())


def _is_plain(array: Any) -> bool:
    return array.layout == "C" and array.dtype == types.float32


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, _VECTOR), align=4, typ=_VECTOR)

    return (_LANES(array, types.int64), build) if _is_plain(array) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, _VECTOR), align=4)

    return (types.void(array, types.int64, _LANES), build) if _is_plain(array) else None


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element into the cache. One beyond the array does no harm."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.int64), build


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """`value` in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], _INT32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT32, WIDTH)(None))

    return _LANES(types.float32), build


@intrinsic
def below(_: Any, first: Any, second: Any) -> Any:
    """An integer whose bit i tells whether lane i of `first` is less than that of `second`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(_LANES, _LANES), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""
    return types.int64(types.int64), lambda context, builder, _, given: builder.cttz(given[0], cgutils.true_bit)


def _define(instruction: str, *operators: Any) -> None:
    @intrinsic
    def lanewise(_: Any, first: Any, second: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return _LANES(_LANES, _LANES), build

    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: lanewise(a, b)) if a == b == _LANES else None)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
