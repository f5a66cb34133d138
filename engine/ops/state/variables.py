"""Variables: resource variables, and TF1's reference variables in the same form."""

from engine import dtypes
from engine.dtypes import Array, DType
from engine.errors import InvalidInput, OutOfRange
from engine.ir.op import Effect
from engine.ops.arguments import scalar, zeros
from engine.ops.context import Context
from engine.ops.registry import op
from engine.ops.variable import Variable

_UNLOCKED = object()


@op("VarHandleOp", "VariableV2", "Variable")
def variable(*, container: str, shared_name: str, node_name: str, context: Context) -> Variable:
    name = shared_name or node_name
    return context.resource(("variable", container, name), lambda: Variable(name))


@op("ReadVariableOp", effect=Effect.READS)
def read_variable(variable: Variable, *, dtype: DType) -> Array:
    value = variable.read()
    if not dtypes.is_opaque(dtype) and value.dtype != dtype:
        raise InvalidInput(
            f"Variable {variable.name!r} holds {dtypes.name(value.dtype)}, "
            f"but is read as {dtypes.name(dtype)}."
        )
    return value


@op("VarIsInitializedOp", "IsVariableInitialized", effect=Effect.READS)
def is_initialized(variable: Variable) -> bool:
    return variable.value is not None


@op("VariableShape", effect=Effect.READS)
def variable_shape(variable: Variable) -> tuple[int, ...]:
    return variable.read().shape


@op("DisableCopyOnRead")
def disable_copy_on_read(_variable: Variable) -> None:
    """Reads never copy."""


@op("AssignVariableOp", "Assign", effect=Effect.WRITES)
def assign(variable: Variable, value: Array, *, validate_shape: bool) -> Variable:
    if validate_shape and variable.value is not None:
        _check_same_shape(variable, value)
    variable.value = value
    return variable


@op("AssignAddVariableOp", "AssignAdd", effect=Effect.WRITES)
def assign_add(variable: Variable, value: Array) -> Variable:
    _check_same_shape(variable, value)
    variable.value = (variable.read() + value)[...]
    return variable


@op("AssignSubVariableOp", "AssignSub", effect=Effect.WRITES)
def assign_sub(variable: Variable, value: Array) -> Variable:
    _check_same_shape(variable, value)
    variable.value = (variable.read() - value)[...]
    return variable


@op("ResourceCountUpTo", "CountUpTo", effect=Effect.WRITES)
def count_up_to(variable: Variable, *, limit: int) -> Array:
    before = variable.read()
    if scalar(before, "The counter") >= limit:
        raise OutOfRange(f"Variable {variable.name!r} has reached its limit of {limit}.")
    variable.value = (before + 1)[...]
    return before


@op("TemporaryVariable", effect=Effect.SCRATCH)
def temporary_variable(*, shape: tuple[int, ...], dtype: DType, node_name: str) -> Variable:
    variable = Variable(node_name)
    variable.value = zeros(shape, dtype)
    return variable


@op("DestroyTemporaryVariable", effect=Effect.SCRATCH)
def last_value(variable: Variable) -> Array:
    return variable.read()


@op("DestroyResourceOp", effect=Effect.WRITES)
def destroy(resource: object) -> None:
    """Other resources last as long as the model."""
    if isinstance(resource, Variable):
        resource.value = None


@op("MutexV2", "MutexLock", "ConsumeMutexLock")
def critical_section(*_: object) -> object:
    """There is nothing to lock, because signatures that write run one at a time."""
    return _UNLOCKED


def _check_same_shape(variable: Variable, value: Array) -> None:
    if (shape := variable.read().shape) != value.shape:
        raise InvalidInput(
            f"Variable {variable.name!r} has shape {shape}, but the update has {value.shape}."
        )
