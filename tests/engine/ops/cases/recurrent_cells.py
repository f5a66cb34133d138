import numpy as np
import tensorflow as tf

from tests.support.oracle import case, const, floats, program

STATE = {"cs_prev": floats(2, 4), "h_prev": floats(2, 4, seed=1)}
WEIGHTS = {
    "w": floats(7, 16),
    "b": floats(16),
    **{name: floats(4, seed=seed) for seed, name in enumerate(["wci", "wcf", "wco"])},
}
LSTM = STATE | {name: const(value) for name, value in WEIGHTS.items()}
GRU = {"w_ru": floats(7, 8), "w_c": floats(7, 4), "b_ru": floats(8), "b_c": floats(4)}
STEPS = floats(5, 2, 3)


def stopped_early(x):
    """Past the last step, TensorFlow sets only these two outputs."""
    results = tf.raw_ops.BlockLSTMV2(seq_len_max=np.int64(3), x=x, **STATE, **WEIGHTS)
    return results.cs, results.h


CASES = [
    case("LSTMBlockCell", x=STEPS[0], **LSTM),
    case("LSTMBlockCell", x=STEPS[0], **LSTM, use_peephole=True, cell_clip=0.5, id="peephole"),
    case("LSTMBlockCell", x=STEPS[0, :1], **LSTM, fails=True, id="batch"),
    case("BlockLSTM", seq_len_max=5, x=STEPS, **LSTM, forget_bias=0.3, cell_clip=-1),
    case("BlockLSTMV2", seq_len_max=5, x=STEPS, **LSTM, use_peephole=True),
    program(stopped_early, STEPS, ops=["BlockLSTMV2"], id="stopped early"),
    case("BlockLSTMV2", seq_len_max=5, x=floats(5, 2, 2), **LSTM, fails=True, id="features"),
    case("GRUBlockCell", x=STEPS[0], h_prev=STATE["h_prev"], **GRU),
    case("GRUBlockCell", x=STEPS[0], h_prev=floats(1, 4), **GRU, fails=True, id="batch"),
]
