"""Replaces a loop that runs one recurrent cell over a list of steps with `Recurrent`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine.dtypes import VARIANT
from engine.ir import dims
from engine.ir.decline import Attempt, Decline, only, require
from engine.ir.facts import (
    integer,
    integers,
    known,
    rank,
    shape,
    shape_of_rank,
)
from engine.ir.graph import Tensor
from engine.ir.loops import Loop, Variable
from engine.ir.op import Effect
from engine.ops.lists.shape_rules import facts_of
from engine.ops.rules.views import holds_only
from engine.rewrite.builder import Builder
from engine.rewrite.fuse.cells import Cell, recognise
from engine.rewrite.pattern import Is, Match, fusion


class _Choice(NamedTuple):
    """A tensor of the body, as `where(mask, live, skipped)`."""

    mask: Tensor | None  # outside the loop: `[time, batch]` or `[time, batch, 1]`
    live: Tensor
    skipped: Tensor | None


@fusion("recurrent layer", Is("For"))
def fuse_recurrent(m: Match, builder: Builder) -> Sequence[Tensor]:
    require(m.root.effect is Effect.NONE, "its body has checks, state or random numbers")
    loop, reason = Loop(m.root), "it carries no matrix of floats"
    for variable in loop.variables:
        state = variable.initial
        if state.dtype in (np.float32, np.float64) and state.rank and not variable.is_invariant:
            with Attempt() as attempt:
                fused = _Fusion(loop, variable).outputs(builder)
                # The loop stays for its other outputs, and is pruned if nothing uses them.
                results = zip(loop.variables, builder.emit(m.root), strict=True)
                return [fused.get(v, tensor) for v, tensor in results]
            reason = attempt.reason
    raise Decline(reason)


class _Fusion:
    def __init__(self, loop: Loop, hidden: Variable) -> None:
        self._loop, self._variables = loop, {v.before: v for v in loop.variables}
        self._units = known(shape(hidden.initial)[-1])
        self._mask, self._new, skipped = self._choice(hidden.after)
        require(skipped in (None, hidden.before))
        self._cell: Cell = recognise(hidden.before, self._new)
        self._states = [hidden]
        if self._cell.memory:
            before, new = self._cell.memory
            self._states.append(self._variable(before))
            kept = None if self._mask is None else before
            require(self._choice(self._states[1].after) == (self._mask, new, kept))
        require(all(shape(state.initial)[1:] == (self._units,) for state in self._states))

        (sources,) = {frozenset(gate.argument.matrices) for gate in self._cell.gates}
        self._step = only(sources - {hidden.before})
        self._steps = self._sequence(self._step)
        require(hidden.before in sources and rank(self._steps) == 3)
        require(shape(self._steps)[0] == loop.count)

    def _variable(self, before: Tensor) -> Variable:
        require(before in self._variables)
        return self._variables[before]

    def _sequence(self, item: Tensor) -> Tensor:
        """The outer tensor of which `item` is the current step."""
        require(item.node.op == "TensorListGetItem" and item.node.inputs[1] is self._loop.index)
        source = self._variable(item.node.inputs[0])
        require(source.is_invariant and source.initial.node.op == "TensorListFromTensor")
        return source.initial.node.inputs[0]

    def _choice(self, tensor: Tensor) -> _Choice:
        if tensor.node.op not in ("SelectRows", "Select"):
            return _Choice(None, tensor, None)
        condition, live, skipped = tensor.node.inputs
        by_row = tensor.node.op == "SelectRows" and rank(condition) == 1
        if not by_row and condition.node.op == "Tile":
            require(integers(condition.node.inputs[1]) in ([1, 1], [1, self._units]))
            condition = condition.node.inputs[0]
        require(by_row or shape(condition)[1:] == (1,))
        if not by_row and condition.node.op == "ExpandDims":
            require(integer(condition.node.inputs[1]) in (1, -1))
            condition = condition.node.inputs[0]
        return _Choice(self._sequence(condition), live, skipped)

    def _masked_output(self, item: Tensor) -> str | None:
        """What `item` is at a masked step, given that it is the cell's output at the others."""
        mask, live, skipped = self._choice(item)
        require(mask is self._mask and live is self._new)
        if skipped is None:
            return None
        if skipped.node.op == "ZerosLike" and skipped.node.inputs[0] is live:
            return "zero"
        if self._is_zero(skipped):
            return "zero"
        previous = self._variable(skipped)
        require(self._is_zero(previous.initial) and previous.after in (item, skipped))
        return "zero" if previous.is_invariant else "previous"

    def _is_zero(self, tensor: Tensor) -> bool:
        """Zeros whose shape follows from the cell's inputs, and so changes no other shape."""
        if tensor.node.op != "ZerosLike" and not holds_only(tensor, 0):
            return False
        batch, units = shape_of_rank(tensor, 2)
        batches = {shape(self._steps)[1], *(shape(state.initial)[0] for state in self._states)}
        symbols = {symbol for size in batches for symbol in dims.roots(size)}
        follows = isinstance(batch, dims.Size) and dims.is_determined_by(batch, symbols)
        return units == self._units and (batch in batches or follows)

    def _weights(self, builder: Builder) -> list[Tensor]:
        arguments, units = [gate.argument for gate in self._cell.gates], self._units
        require(all(argument.bias.shape == (units,) for argument in arguments))
        kernel, recurrent_kernel = (
            np.concatenate([argument.matrices[source] for argument in arguments], 1)
            for source in (self._step, self._states[0].before)
        )
        biases = np.zeros((2, kernel.shape[1]), kernel.dtype)
        biases[0] = np.concatenate([argument.bias for argument in arguments])
        if self._cell.bias_under_reset is not None:
            biases[1, -units:] = self._cell.bias_under_reset
        weights = [kernel, recurrent_kernel, biases]
        require(len(recurrent_kernel) == units and all(np.isfinite(w).all() for w in weights))
        return list(map(builder.constant, weights))

    def outputs(self, builder: Builder) -> dict[Variable, Tensor]:
        """The last values of the states, and of the list of outputs if the loop has one."""
        written, masked_output = None, self._mask and "zero"
        for variable in self._loop.variables:
            write = variable.after.node
            if write.op == "TensorListSetItem" and write.inputs[0] is variable.before:
                written, masked_output = variable, self._masked_output(write.inputs[2])
        inputs = [self._steps, *self._weights(builder), *(s.initial for s in self._states)]
        if (mask := self._mask) is not None:
            inputs.append(
                mask if rank(mask) == 2 else builder.call("Squeeze", mask, squeeze_dims=(2,))
            )
        attrs = {
            "cell": self._cell.kind,
            "activations": self._cell.activations,
            "reset_after": self._cell.bias_under_reset is not None,
            "masked_output": masked_output,
        }
        dtypes = [self._steps.dtype] * (1 + len(self._states))
        sequence, *states = builder.add("Recurrent", inputs, attrs, dtypes)
        fused = dict(zip(self._states, states, strict=True))
        return fused | ({written: self._as_list(written, sequence, builder)} if written else {})

    def _as_list(self, written: Variable, sequence: Tensor, builder: Builder) -> Tensor:
        """Each step has an item of its own, or else all steps write the list's only item."""
        facts, index = facts_of(written.initial), written.after.node.inputs[1]
        if facts is None or not facts.is_blank:
            raise Decline
        if written.initial.is_constant:
            sizes = [-1 if size is None else size for size in facts.declared or ()]
            declared = builder.constant(-1 if facts.declared is None else sizes, "int32")
        else:
            require(written.initial.node.op == "TensorListReserve")
            declared = written.initial.node.inputs[0]

        def listed(tensor: Tensor) -> Tensor:
            op = "TensorListFromTensor"
            return builder.call(op, tensor, declared, dtype=VARIANT, element_dtype=tensor.dtype)

        if index is self._loop.index:
            require(facts.length == self._loop.count)
            return listed(sequence)
        require(facts.length == 1 and index.shape == () and integer(index) == 0)
        bounds = (builder.constant([bound], "int32") for bound in (-1, 0, 1))
        last = builder.call("StridedSlice", sequence, *bounds, end_mask=1)
        return builder.call("TensorListResize", listed(last), builder.constant(1, "int32"))
