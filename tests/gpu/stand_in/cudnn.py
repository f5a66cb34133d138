"""Stands in for cuDNN's front end, as its manual defines our calls.

Like some real engines, its only one takes no uneven padding. A test may set `declines`, a function
of a graph's op names, or put errors in `failures` under "plan", "serialise", "copy" or "execute".
`built` counts its plans, by "handle" or "description" of the card.
"""

import pickle
from collections import Counter
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from engine.dtypes import BFLOAT16
from tests.gpu.stand_in.libraries import ACTIVATIONS, as_tf32, strided


class NotSupported(Exception):
    pass


class _Tensor:
    def __init__(self, graph, compute=None, **fields):
        self._graph, self.compute = graph, compute
        vars(self).update(fields)

    def __getstate__(self):
        return vars(self) | {"_graph": None}

    def set_output(self, is_output):
        self._graph.output = self
        return self

    def __getattr__(self, name):
        if name not in ("set_data_type", "set_dim", "set_stride", "set_uid"):
            raise AttributeError(name)
        return lambda value: setattr(self, name.removeprefix("set_"), value) or self


def _convolve(images, filters, before, after, strides, rates):
    images = np.pad(images, [(0, 0), (0, 0), *zip(before, after, strict=True)])
    spans = [(size - 1) * rate + 1 for size, rate in zip(filters.shape[2:], rates, strict=True)]
    patches = sliding_window_view(images, spans, tuple(range(2, images.ndim)))
    patches = patches[(..., *(slice(None, None, step) for step in (*strides, *rates)))]
    groups, rank = images.shape[1] // filters.shape[1], len(spans)
    parts = zip(np.split(patches, groups, 1), np.split(filters, groups), strict=True)
    places, window = "dhw"[:rank], "trs"[:rank]
    formula = f"nc{places}{window},kc{window}->nk{places}"
    return np.concatenate([np.einsum(formula, *part, optimize=True) for part in parts], 1)


def _attend(q, k, v, bias=0, *, scale):
    scores = q @ k.mT * scale + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


_OPS = ACTIVATIONS | {
    "add": np.add,
    "attention": _attend,
    "bias": np.add,
    "convolution": _convolve,
    "mul": np.multiply,
    "relu": lambda x, limits: np.clip(x, *limits),
}


def _device_properties(card):
    """From a device's number, or from what that serialises to."""
    text = f"card {card}" if isinstance(card, int) else card
    assert text.startswith("card ")
    return SimpleNamespace(serialize=lambda: text)


def frontend(machine):
    """Planning from a description of the card needs no machine."""

    def fail(step):
        if module.failures.get(step):
            raise module.failures[step].pop()

    class Graph:
        def __init__(self, *, handle=None, device_property=None, **data_types):
            assert (handle is None) != (device_property is None)
            self._made_by = "description" if device_property else "handle"
            self.ops, self._tensor_cores, self._is_even, self._stream = [], True, True, None

        def tensor(self, *, dim, stride, data_type, uid):
            return _Tensor(self, dim=dim, stride=stride, data_type=data_type, uid=uid)

        def _op(self, name, *operands, **attributes):
            self.ops.append(name)
            return _Tensor(self, (name, operands, attributes))

        def conv_fprop(self, *, image, weight, pre_padding, post_padding, stride, dilation):
            assert image.stride[1] == weight.stride[1] == 1 and min(pre_padding) >= 0
            self._is_even = pre_padding == post_padding
            margins = {"before": pre_padding, "after": post_padding}
            return self._op("convolution", image, weight, **margins, strides=stride, rates=dilation)

        def add(self, *, a, b):
            return self._op("add", a, b)

        def mul(self, *, a, b):
            return self._op("mul", a, b)

        def bias(self, *, input, bias):
            return self._op("bias", input, bias)

        def relu(self, *, input, lower_clip=0, upper_clip=None):
            return self._op("relu", input, limits=(lower_clip, upper_clip))

        def __getattr__(self, name):
            if name not in ACTIVATIONS:
                raise AttributeError(name)
            return lambda *, input: self._op(name, input)

        def sdpa(self, *, q, k, v, bias, attn_scale, generate_stats):
            assert all(x.stride[3] == 1 and x.data_type.itemsize == 2 for x in (q, k, v))
            assert not generate_stats and (not bias or bias.dim[2:] == [q.dim[2], k.dim[2]])
            return self._op("attention", q, k, v, *[bias] * bool(bias), scale=attn_scale), None

        def deselect_numeric_notes(self, notes):
            self._tensor_cores = "tensor cores" not in notes

        def check_support(self):
            if not self._is_even or module.declines(self.ops):
                raise NotSupported("no engine")

        def build_plans(self):
            fail("plan")
            module.built[self._made_by] += 1

        def get_workspace_size(self):
            return 4096

        def _step(self, *_):
            """Planning has nothing to do here."""

        validate = build_operation_graph = create_execution_plans = _step
        deselect_workspace_greater_than = deselect_behavior_notes = _step

        def serialize(self):
            fail("serialise")
            return list(pickle.dumps((self.output, self._tensor_cores)))

        def deserialize(self, handle, data):
            fail("copy")
            is_capturing = machine.stream(handle["stream"]).recording is not None
            machine.require(is_capturing, "loading a plan waits for the device, with the GIL held")
            self.output, self._tensor_cores = pickle.loads(bytes(data))

        def execute(self, pointers, workspace, handle):
            fail("execute")
            self._stream = self._stream or handle["stream"]
            machine.require(self._stream == handle["stream"], "streams share a plan of cuDNN's")
            machine.calls["cudnn"] += 1
            machine.enqueue(handle["stream"], lambda: self._run(pointers, workspace))

        def _run(self, pointers, workspace):
            def array(t):
                return strided(machine, pointers[t.uid], t.data_type, t.dim, t.stride)

            def evaluated(tensor):
                if not tensor.compute:
                    assert not np.shares_memory(array(tensor), array(self.output))
                    return array(tensor).astype(np.float32)
                name, operands, attributes = tensor.compute
                operands = map(evaluated, operands)
                if name == "convolution" and self._tensor_cores:
                    operands = map(as_tf32, operands)
                return _OPS[name](*operands, **attributes)

            machine.memory(workspace, self.get_workspace_size()).fill(0xFF)
            result = evaluated(self.output)
            assert list(result.shape) == self.output.dim
            array(self.output)[...] = result

    module = SimpleNamespace(
        pygraph=Graph,
        create_handle=dict,
        create_device_properties=_device_properties,
        set_stream=lambda *, handle, stream: handle.update(stream=stream),
        cudnnGraphNotSupportedError=NotSupported,
        data_type=SimpleNamespace(FLOAT=np.dtype("f4"), HALF=np.dtype("f2"), BFLOAT16=BFLOAT16),
        behavior_note=SimpleNamespace(RUNTIME_COMPILATION="compiled"),
        heur_mode=SimpleNamespace(A="A", FALLBACK="fallback"),
        numerical_note=SimpleNamespace(
            TENSOR_CORE="tensor cores",
            DOWN_CONVERT_INPUTS="narrow",
            REDUCED_PRECISION_REDUCTION="narrow sums",
        ),
        declines=lambda ops: False,
        failures={},
        built=Counter(),
    )
    return module
