"""TensorFlow runs these ops only on a GPU, so the answers are those of Keras's layers on a CPU."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

import engine
from engine import EngineError
from tests.support import oracle
from tests.support.oracle import assert_same, floats, program

raw, layers = tf.raw_ops, keras.layers
UNITS, LENGTHS = 3, np.int32([5, 1, 3, 4])
GATES = {
    "lstm": [0, 1, 2, 3],
    "gru": [1, 0, 2],
    "rnn_relu": [0],
    "rnn_tanh": [0],
}  # in Keras's order


def ops_in(signature):
    return {node.op for step in signature.plan.steps for node in step.nodes}


@pytest.mark.parametrize("masks", [False, True])
def test_keras_layers_exported_beside_a_gpu(tmp_path, monkeypatch, masks):
    keras.utils.set_random_seed(0)
    settings = {"bias_initializer": "normal"}
    ids = keras.Input([None], dtype="int32", name="ids")
    x = layers.Embedding(9, 4, "normal", mask_zero=masks)(ids) * 20
    x = layers.Bidirectional(layers.LSTM(UNITS, return_sequences=True, **settings))(x)
    model = keras.Model(ids, layers.GRU(2, **settings)(x))
    given = oracle.ints(4, 5, low=1, high=9) * (np.arange(5) < LENGTHS[:, None])
    wanted = model(given).numpy()
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    monkeypatch.setattr(
        tf.sysconfig, "get_build_info", lambda: {"is_cuda_build": True, "is_rocm_build": False}
    )
    model.export(str(tmp_path), verbose=False)
    assert b"CudnnRNNV3" in (tmp_path / "saved_model.pb").read_bytes()
    signature = engine.load(tmp_path, engine.Options(device="cpu", threads=1)).signature()
    assert_same(*signature({"ids": given}).values(), wanted)
    assert "CudnnRNNV3" not in ops_in(signature)
    assert signature.unbatchable_reason is None


def cell_answer(mode, weights, x, states, lengths, is_backward):
    """One direction of one layer, a row at a time."""
    kernel, recurrent_kernel, biases = weights
    if mode == "gru":
        cell = layers.GRUCell(UNITS)
    else:
        biases = biases.sum(0)
        cell = layers.LSTMCell(UNITS) if mode == "lstm" else layers.SimpleRNNCell(UNITS, mode[4:])
    cell.build(x.shape[1:])
    cell.set_weights([kernel, recurrent_kernel, biases])
    outputs = np.zeros((*x.shape[:2], UNITS), np.float32)
    for time in range(len(x))[:: -1 if is_backward else 1]:
        output, new = cell(x[time], states)
        live = (time < lengths)[:, None]
        outputs[time] = np.where(live, output, 0)
        states = [np.where(live, *pair) for pair in zip(tf.nest.flatten(new), states, strict=True)]
    return outputs, states


def stack_answer(mode, depth, sides, x, states, lengths):
    """With the matrices and biases that cuDNN would be given."""
    order, matrices, rows, finals = GATES[mode], [], [], []
    for first in range(0, depth * sides, sides):
        outputs = []
        for index in range(first, first + sides):
            shapes = [(x.shape[2], UNITS * len(order)), (UNITS, UNITS * len(order))]
            weights = [floats(*shapes[i], seed=(index, i)) / 2 for i in (0, 1)]
            weights.append(floats(2, UNITS * len(order), seed=index) / 2)
            matrices += [np.split(w, len(order), 1)[gate].T for w in weights[:2] for gate in order]
            rows += [np.split(bias, len(order))[gate] for bias in weights[2] for gate in order]
            own = [state[index] for state in states]
            output, last = cell_answer(mode, weights, x, own, lengths, index > first)
            outputs.append(output)
            finals.append(last)
        x = np.concatenate(outputs, 2)
    return [x, *map(np.stack, zip(*finals, strict=True))], matrices, rows


def answers(build, inputs, is_lowered=True):
    """From the op's own kernel, which gets what has no known shape, and from the fused layers."""
    traced = oracle.trace(program(build, *inputs))
    fed = {f"in{i:03}": array for i, array in enumerate(inputs)}
    for device, declare in [("reference", lambda _: None), ("cpu", lambda shape: shape)]:
        signature = oracle.engine_signature(traced, device, declare)
        assert ("Recurrent" in ops_in(signature)) == (is_lowered and device == "cpu")
        yield list(signature(fed).values())


@pytest.mark.parametrize(
    ("op", "mode", "depth", "sides", "time_major"),
    [
        ("CudnnRNN", "lstm", 2, 1, True),
        ("CudnnRNN", "rnn_relu", 1, 2, True),
        ("CudnnRNNV2", "gru", 2, 2, True),
        ("CudnnRNNV3", "lstm", 2, 2, True),
        ("CudnnRNNV3", "gru", 1, 2, False),
        ("CudnnRNNV3", "rnn_tanh", 3, 1, False),
    ],
)
def test_stacks(op, mode, depth, sides, time_major):
    x, lengths = floats(5, 4, 2), LENGTHS if op.endswith("3") else np.full(4, 5)
    states = [floats(depth * sides, 4, UNITS, seed=i) for i in range(1 + (mode == "lstm"))]
    wanted, matrices, rows = stack_answer(mode, depth, sides, x, states, lengths)
    inputs = [x, *states]
    if not time_major:
        inputs, wanted = ([a.swapaxes(0, 1) for a in arrays] for arrays in (inputs, wanted))
    kind = {"rnn_mode": mode, "direction": "bidirectional" if sides == 2 else "unidirectional"}
    sizes = {"num_layers": depth, "num_units": UNITS, "input_size": 2}

    def build(x, h, c=0.0):
        params = raw.CudnnRNNCanonicalToParams(**sizes, weights=matrices, biases=rows, **kind)
        more = {"sequence_lengths": lengths, "time_major": time_major} if op.endswith("3") else {}
        results = getattr(raw, op)(input=x, input_h=h, input_c=c, params=params, **kind, **more)
        return results[: len(wanted)]

    for results in answers(build, inputs):
        for got, want in zip(results, wanted, strict=True):
            assert_same(got, want)


def test_a_projection_is_the_next_steps_state():
    """An LSTM whose recurrent kernel has taken in the projection has the same cell outputs."""
    x, projection = floats(5, 4, 2), floats(2, UNITS, seed=1) / 2
    kernel, recurrent_kernel, biases = (floats(2, 4 * UNITS, seed=i) / 2 for i in range(3))
    h, c = floats(4, UNITS), floats(4, UNITS, seed=1)
    weights = kernel, projection.T @ recurrent_kernel, biases
    outputs, (last, memory) = cell_answer("lstm", weights, x, [h, c], LENGTHS, False)
    matrices = [part.T for w in (kernel, recurrent_kernel) for part in np.split(w, 4, 1)]

    def build(x):
        params = raw.CudnnRNNCanonicalToParamsV2(
            num_layers=1,
            num_units=UNITS,
            input_size=2,
            weights=[*matrices, projection],
            biases=list(biases.reshape(8, UNITS)),
            num_proj=2,
        )
        states = {"input_h": (h @ projection.T)[None], "input_c": c[None]}
        return raw.CudnnRNNV3(
            input=x, **states, params=params, sequence_lengths=LENGTHS, num_proj=2
        )[:3]

    for results in answers(build, [x], is_lowered=False):
        wanted = outputs @ projection.T, (last @ projection.T)[None], memory[None]
        for got, want in zip(results, wanted, strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("input_mode", ["skip_input", "auto_select"])
def test_a_skipped_input_is_added_to_each_gate(input_mode):
    x, h, recurrent_kernel, biases = (
        floats(5, 4, UNITS),
        floats(4, UNITS),
        floats(3, 9),
        floats(2, 9),
    )
    weights = np.tile(np.eye(UNITS), 3), recurrent_kernel, biases
    wanted, _ = cell_answer("gru", weights, x, [h], np.full(4, 5), False)
    parts = (
        recurrent_kernel.T.reshape(3, -1)[GATES["gru"]],
        biases.reshape(2, 3, 3)[:, GATES["gru"]],
    )
    params = np.concatenate([part.ravel() for part in parts])

    def build(x, h):
        given = {"input": x, "input_h": h, "input_c": 0.0, "params": params}
        return raw.CudnnRNN(**given, rnn_mode="gru", input_mode=input_mode)[0]

    for (got,) in answers(build, [x, h[None]]):
        assert_same(got, wanted)


@pytest.mark.parametrize("version", ["", "V2"])
def test_a_buffer_holds_all_matrices_and_then_all_biases(version):
    """Two layers of a two-way RNN: the second reads both directions of the first."""
    shapes = [(3, 2), (3, 3)] * 2 + [(3, 6), (3, 3)] * 2 + [(3,)] * 8
    parts = [floats(*shape, seed=i) for i, shape in enumerate(shapes)]
    buffer = np.concatenate([part.ravel() for part in parts])
    kind = {
        "num_layers": 2,
        "num_units": 3,
        "input_size": 2,
        "rnn_mode": "rnn_tanh",
        "direction": "bidirectional",
    }
    counts = {"num_params_weights": 8, "num_params_biases": 8} if version else {"num_params": 8}

    def build(params):
        unpack = getattr(raw, f"CudnnRNNParamsToCanonical{version}")
        return raw.CudnnRNNParamsSize(**kind, T=tf.float32, S=tf.int32), unpack(
            params=params, **kind, **counts
        )

    for size, *results in answers(build, [buffer], is_lowered=False):
        assert size.tolist() == [buffer.size]
        for got, want in zip(results, parts, strict=True):
            assert_same(got, want)


@pytest.mark.parametrize(
    ("size", "dropout", "cause"), [(47, 0, "need 48 parameters"), (48, 0.5, "dropout")]
)
def test_refusals(size, dropout, cause):
    def build(x, h):
        given = {"input": x, "input_h": h, "input_c": 0.0, "params": floats(size)}
        return raw.CudnnRNN(**given, rnn_mode="rnn_tanh", dropout=dropout)[0]

    with pytest.raises(EngineError, match=cause):
        list(answers(build, [floats(5, 4, 3), floats(2, 4, 3)]))
