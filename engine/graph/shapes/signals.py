"""Shapes of Fourier transforms, audio ops and sequence decoders."""

from engine.graph import dims
from engine.graph.dims import Measure, Shape
from engine.graph.ir import Node
from engine.graph.shapes.registry import content_rule, integers, shape, shape_of_rank, shape_rule

# Each transform, and how many of the last axes it spans.
TRANSFORMS = {
    name + suffix: span
    for name in ("FFT", "IFFT", "RFFT", "IRFFT")
    for span, suffix in enumerate(("", "2D", "3D"), 1)
}
CTC_DECODERS = ("CTCBeamSearchDecoder", "CTCGreedyDecoder")


@shape_rule(*TRANSFORMS)
def transform(node: Node) -> Shape:
    source = shape(node.inputs[0])
    if "RFFT" not in node.op:
        return source
    *lengths, last = integers(node.inputs[1])
    halved = last and last // 2 + 1
    return (*source[: -TRANSFORMS[node.op]], *lengths, halved if node.op[0] == "R" else last)


@shape_rule("DecodeWav")
def decode_wav(node: Node) -> list[Shape | None]:
    asked = node.attrs["desired_samples"], node.attrs["desired_channels"]
    return [tuple(size if size > 0 else dims.unknown() for size in asked), ()]


@shape_rule("AudioSpectrogram")
def spectrogram(node: Node) -> Shape:
    samples, channels = shape_of_rank(node.inputs[0], 2)
    window, stride = node.attrs["window_size"], node.attrs["stride"]
    bins = (1 << (window - 1).bit_length()) // 2 + 1
    if isinstance(samples, int):
        return channels, max((samples - window) // stride + 1, 0), bins
    return channels, dims.derived("frames", samples, window, stride), bins


@shape_rule("Mfcc")
def mfcc(node: Node) -> Shape:
    return (*shape_of_rank(node.inputs[0], 3)[:2], node.attrs["dct_coefficient_count"])


@shape_rule(*CTC_DECODERS)
def ctc_decoder(node: Node) -> list[Shape | None]:
    counts = [dims.measured(Measure.COUNT) for _ in range(node.attrs.get("top_paths", 1))]
    return [
        *((count, 2) for count in counts),
        *((count,) for count in counts),
        *((2,) for _ in counts),
        (shape_of_rank(node.inputs[0], 3)[1], len(counts)),
    ]


@content_rule(*CTC_DECODERS)
def decoded_shapes(node: Node) -> list[Shape | None]:
    rows, paths = shape(node.outputs[-1])[0], len(node.outputs) // 3
    found = [(rows, dims.measured(Measure.WIDTH)) for _ in range(paths)]
    return [*[None] * (2 * paths), *found, None]
