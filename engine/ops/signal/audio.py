"""WAV files, spectrograms and mel-frequency cepstra."""

import io
import struct
import wave
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import shape_of_rank
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import check_rank, int_scalar, round_half_away
from engine.ops.registry import op
from engine.ops.rules.rows import inner_axes
from engine.ops.rules.shapes import one_string_shape

_FULL_SCALE = 1 << 15


def _decode_wav_shape(node: Node) -> list[Shape | None]:
    asked = node.attrs["desired_samples"], node.attrs["desired_channels"]
    return [tuple(size if size > 0 else dims.unknown() for size in asked), ()]


@op("DecodeWav", shape=_decode_wav_shape)
def decode_wav(
    contents: Array, *, desired_channels: int, desired_samples: int
) -> tuple[Array, Array]:
    check_rank(contents, 0, "contents")
    raw = contents.item()
    unsized = raw[:4] + b"\xff" * 4 + raw[8:]  # recorders often get the total size wrong
    try:
        with wave.open(io.BytesIO(unsized)) as file:
            channels, width, rate, frames, *_ = file.getparams()
            data = file.readframes(frames)
    except (wave.Error, EOFError, RuntimeError, struct.error) as error:
        raise InvalidInput(
            f"This is not a PCM WAV file: {str(error) or 'it ends early'}."
        ) from error
    if width != 2:
        raise InvalidInput(f"WAV samples must have 16 bits, but have {8 * width}.")
    if len(data) < frames * channels * width:
        raise InvalidInput(f"The WAV file ends before its {frames} samples do.")
    samples = np.frombuffer(data, np.int16).reshape(frames, channels)
    shape = (
        frames if desired_samples == -1 else desired_samples,
        channels if desired_channels == -1 else desired_channels,
    )
    audio = np.zeros(check_allocation(shape, np.float32), np.float32)
    sources = np.minimum(np.arange(shape[1]), channels - 1)  # extra channels repeat the last
    audio[:frames] = samples[: shape[0], sources]
    return audio / _FULL_SCALE, np.array(rate)


@op("EncodeWav", shape=one_string_shape)
def encode_wav(audio: Array, sample_rate: Array) -> bytes:
    check_rank(audio, 2, "audio")
    rate, channels = int_scalar(sample_rate, "sample_rate"), audio.shape[1]
    if not (0 < channels < 1 << 15 and 0 < rate * channels < 1 << 31):
        raise InvalidInput(f"A WAV file cannot hold {channels} channels at {rate} Hz.")
    samples = round_half_away(np.clip(audio * _FULL_SCALE, -_FULL_SCALE, _FULL_SCALE - 1))
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((channels, 2, rate, len(audio), "NONE", ""))
        file.writeframes(samples.astype(np.int16).tobytes())
    return buffer.getvalue()


def _spectrogram_shape(node: Node) -> Shape:
    samples, channels = shape_of_rank(node.inputs[0], 2)
    window, stride = node.attrs["window_size"], node.attrs["stride"]
    bins = (1 << (window - 1).bit_length()) // 2 + 1
    if isinstance(samples, int):
        return channels, max((samples - window) // stride + 1, 0), bins
    return channels, dims.derived("frames", samples, window, stride), bins


def _spectrogram_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    require(rows_of(states).axis == 1)  # as channels
    return replace(states[0], axis=0)


@op("AudioSpectrogram", shape=_spectrogram_shape, rows=[_spectrogram_rows])
def spectrogram(audio: Array, *, window_size: int, stride: int, magnitude_squared: bool) -> Array:
    check_rank(audio, 2, "The input")
    if window_size < 2 or stride < 1:
        raise InvalidInput(f"The window must exceed 1 and the stride 0: {window_size}, {stride}.")
    length = 1 << (window_size - 1).bit_length()
    frames = max(0, 1 + (len(audio) - window_size) // stride)
    shape = check_allocation((audio.shape[1], frames, length // 2 + 1), np.complex128)
    if not frames:
        return np.zeros(shape)
    windows = sliding_window_view(audio.T, window_size, -1)[:, ::stride]
    magnitude = np.abs(np.fft.rfft(windows * np.hanning(window_size + 1)[:-1], length))
    return magnitude**2 if magnitude_squared else magnitude


def _mel(hertz: Array) -> Array:
    return 1127 * np.log1p(hertz / 700)


def _mel_filters(bins: int, rate: int, channels: int, lowest: float, highest: float) -> Array:
    """Overlapping triangles, evenly spaced in mels; one column for each."""
    check_allocation((bins + channels, channels), np.float64)
    hertz_per_bin = rate / 2 / (bins - 1)
    low, high = _mel(np.array([lowest, highest]))
    position = (_mel(np.arange(bins) * hertz_per_bin) - low) / (high - low) * (channels + 1)
    filters = np.maximum(1 - np.abs(position[:, None] - np.arange(1, channels + 1)), 0)
    filters[: int(1.5 + lowest / hertz_per_bin)] = 0
    return filters


def _mfcc_shape(node: Node) -> Shape:
    return (*shape_of_rank(node.inputs[0], 3)[:2], node.attrs["dct_coefficient_count"])


@op("Mfcc", shape=_mfcc_shape, rows=[inner_axes(2)])
def mfcc(
    power: Array,
    sample_rate: Array,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Array:
    check_rank(power, 3, "spectrogram")
    rate, bins = int_scalar(sample_rate, "sample_rate"), power.shape[-1]
    channels, low, high = filterbank_channel_count, lower_frequency_limit, upper_frequency_limit
    if not (rate > 0 and bins > 1 and 0 <= low < high and 0 < dct_coefficient_count <= channels):
        raise InvalidInput(
            f"{bins} bins at {rate} Hz cannot give {dct_coefficient_count} coefficients of "
            f"{channels} bands from {low} to {high} Hz."
        )
    shape = check_allocation((*power.shape[:2], channels), np.float64)
    if int(high / (rate / 2 / (bins - 1))) >= bins:  # TensorFlow's answer above the Nyquist rate
        return np.zeros((*shape[:2], dct_coefficient_count))
    bands = np.sqrt(power, dtype=np.float64) @ _mel_filters(bins, rate, channels, low, high)
    angles = (
        np.outer(np.arange(channels) + 0.5, np.arange(dct_coefficient_count)) * np.pi / channels
    )
    return np.log(np.maximum(bands, 1e-12)) @ (np.sqrt(2 / channels) * np.cos(angles))
