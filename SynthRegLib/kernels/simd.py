"""A SIMD vector of 16 float32 lanes for kernels, with + - * / between vectors and with scalars.

numba vectorizes only the simplest loops. This type passes an explicit vector to LLVM, which splits it to fit the
processor's registers. Offsets count elements from the start of a contiguous array, and are checked if
`NUMBA_BOUNDSCHECK` is set.
"""

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.core import cgutils, config, datamodel, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model

LANE_COUNT = 16

_INT32 = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_FASTMATH_FLAGS = ("contract", "arcp", "nsz")
# The type of an intrinsic: a signature and its code generator.
type _Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: datamodel.DataModelManager, value_type: types.Type) -> None:
        super().__init__(manager, value_type, _VECTOR)


def _shuffle_lanes(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lane_indices: list[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lane_indices)), lane_indices))


def _broadcast_arguments(
    context: BaseContext, builder: ir.IRBuilder, value_types: Sequence[types.Type], values: Sequence[ir.Value]
) -> list[ir.Value]:
    """Return `values` as vectors, with each scalar broadcast to all lanes."""

    def broadcast_value(value_type: types.Type, value: ir.Value) -> ir.Value:
        vector = builder.insert_element(
            _VECTOR(None), context.cast(builder, value, value_type, types.float32), _INT32(0)
        )
        return _shuffle_lanes(builder, vector, vector, [0] * LANE_COUNT)

    return [
        value if value_type == _LANES else broadcast_value(value_type, value)
        for value_type, value in zip(value_types, values, strict=True)
    ]


def _get_vector_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    array_type, offset_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    offset = context.cast(builder, values[1], offset_type, types.intp)
    if config.BOUNDSCHECK:
        for element_index in (offset, builder.add(offset, offset.type(LANE_COUNT - 1))):
            cgutils.do_boundscheck(context, builder, element_index, array.nitems)
    element_type = context.get_data_type(array_type.dtype)
    return builder.bitcast(builder.gep(array.data, [offset]), ir.VectorType(element_type, LANE_COUNT).as_pointer())


def _is_supported_array(array: types.Array) -> bool:
    return array.layout == "C" and array.dtype in (types.float32, types.uint8)


@intrinsic
def load_lanes(typing_context: Context, array: types.Array, offset: types.Integer) -> _Intrinsic | None:
    """Load 16 consecutive elements of a float32 or uint8 `array`, starting at `offset`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        loaded = builder.load(_get_vector_pointer(context, builder, signature, values), align=1)
        return loaded if array.dtype == types.float32 else builder.uitofp(loaded, _VECTOR)

    return (_LANES(array, offset), generate_code) if _is_supported_array(array) else None


@intrinsic
def store_lanes(
    typing_context: Context, array: types.Array, offset: types.Integer, lanes: _LanesType
) -> _Intrinsic | None:
    """Store `lanes` in `array` at `offset`. For a uint8 array the lanes must be in [0, 255], and are rounded."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> None:
        pointer, vector = _get_vector_pointer(context, builder, signature, values), values[2]
        if array.dtype == types.uint8:
            rounded = builder.fptosi(
                builder.fadd(vector, _VECTOR([0.5] * LANE_COUNT)), ir.VectorType(_INT32, LANE_COUNT)
            )
            vector = builder.trunc(rounded, ir.VectorType(ir.IntType(8), LANE_COUNT))
        builder.store(vector, pointer, align=1)

    return (types.void(array, offset, _LANES), generate_code) if _is_supported_array(array) else None


def _make_lanewise_generator(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    return lambda context, builder, signature, values: emit(
        builder, *_broadcast_arguments(context, builder, signature.args, values)
    )


@intrinsic
def broadcast_scalar(typing_context: Context, scalar: types.Number) -> _Intrinsic:
    return _LANES(scalar), _make_lanewise_generator(lambda builder, vector: vector)


@intrinsic
def select_if_less(
    typing_context: Context, a: types.Type, b: types.Type, if_true: types.Type, if_false: types.Type
) -> _Intrinsic:
    """Return `if_true` in the lanes where `a < b`, and `if_false` in the other lanes."""
    emit = _make_lanewise_generator(
        lambda builder, a, b, true_vector, false_vector: builder.select(
            builder.fcmp_ordered("<", a, b), true_vector, false_vector
        )
    )
    return _LANES(a, b, if_true, if_false), emit


def _emit_horizontal_sums(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """Return a vector whose lane n is the sum of `vectors[n]`. Pairs of vectors share shuffles, as in a transpose.

    Each shuffle moves aligned blocks of four or eight lanes, or lanes within a block of four, which is cheap at any
    register width.
    """

    def add_shuffled_lanes(a: ir.Value, b: ir.Value, lane_indices: list[int], lane_distance: int) -> ir.Value:
        return builder.fadd(
            *(_shuffle_lanes(builder, a, b, [lane + offset for lane in lane_indices]) for offset in (0, lane_distance))
        )

    vectors = vectors + [_VECTOR(None)] * (LANE_COUNT - len(vectors))
    for half_width in (8, 4):
        lane_indices = [lane + (LANE_COUNT - half_width) * (lane // half_width % 2) for lane in range(LANE_COUNT)]
        vectors = [
            add_shuffled_lanes(a, b, lane_indices, half_width)
            for a, b in zip(vectors[:half_width], vectors[half_width:], strict=True)
        ]
    even_lanes = [block + lane for block in range(0, LANE_COUNT, 4) for lane in (0, 2, LANE_COUNT, LANE_COUNT + 2)]
    return add_shuffled_lanes(
        add_shuffled_lanes(vectors[0], vectors[1], even_lanes, 1),
        add_shuffled_lanes(vectors[2], vectors[3], even_lanes, 1),
        even_lanes,
        1,
    )


@intrinsic
def sum_each_vector(typing_context: Context, vectors: types.Type) -> _Intrinsic:
    """Return a vector whose lane n is the sum of `vectors[n]`, for a tuple of up to 16. The remaining lanes are 0."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return _emit_horizontal_sums(builder, cgutils.unpack_tuple(builder, values[0]))

    return _LANES(vectors), generate_code


def _make_reduction_generator(
    combine: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value],
) -> Callable[..., ir.Value]:
    def emit(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        for half_width in (8, 4, 2, 1):
            lower, upper = (
                _shuffle_lanes(builder, vector, vector, list(range(start, start + half_width)))
                for start in (0, half_width)
            )
            vector = combine(builder, lower, upper)
        return builder.extract_element(vector, _INT32(0))

    return _make_lanewise_generator(emit)


@intrinsic
def sum_lanes(typing_context: Context, lanes: _LanesType) -> _Intrinsic:
    return types.float32(_LANES), _make_reduction_generator(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def reduce_min(typing_context: Context, lanes: _LanesType) -> _Intrinsic:
    return types.float32(_LANES), _make_reduction_generator(
        lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
    )


def _overload_operators(instruction: str, *operators: Callable[..., object]) -> None:
    @intrinsic
    def apply_instruction(typing_context: Context, a: types.Type, b: types.Type) -> _Intrinsic:
        return _LANES(a, b), _make_lanewise_generator(
            lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FASTMATH_FLAGS)
        )

    for python_operator in operators:
        overload(python_operator)(lambda a, b: (lambda a, b: apply_instruction(a, b)) if _LANES in (a, b) else None)


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fsub", operator.sub, operator.isub)
_overload_operators("fmul", operator.mul, operator.imul)
_overload_operators("fdiv", operator.truediv, operator.itruediv)
