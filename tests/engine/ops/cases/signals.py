import io
import wave

import numpy as np

from tests.engine.ops.numeric import values
from tests.support.oracle import case, floats, ints, strings


def wav(width=2):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(ints(6, 2, dtype="int16", low=-32768, high=32768).tobytes())
    return buffer.getvalue()


def transforms(suffix, lengths):
    for real, complex_ in ("float32", "complex64"), ("float64", "complex128"):
        x = values(2, 4, 5, 7, dtype=complex_, low=-1, high=1)
        yield case(f"FFT{suffix}", input=x, id=real)
        yield case(f"IFFT{suffix}", input=x, id=real)
        yield case(f"RFFT{suffix}", input=x.real, fft_length=lengths, Tcomplex=complex_, id=real)
        yield case(f"IRFFT{suffix}", input=x, fft_length=lengths, Treal=real, id=real)


POWER = floats(2, 3, 257, low=0, high=9)
LOGITS = floats(12, 3, 4)
LENGTHS = np.int32([12, 0, 7])
BEAM = {"inputs": LOGITS, "sequence_length": LENGTHS + np.int32([0, 2, 0])}

CASES = [
    *transforms("", [6]),
    *transforms("2D", [4, 7]),
    *transforms("3D", [3, 5, 4]),
    case("FFT2D", input=np.complex64([1]), fails=True, id="rank"),
    case("RFFT", input=floats(0, 4), fft_length=[4], id="no rows"),
    case("RFFT", input=floats(2, 4), fft_length=np.int32([8]), fails=True, id="short input"),
    case("RFFT", input=floats(2, 4), fft_length=np.int32([-1]), fails=True, id="negative"),
    *(
        case(
            "IRFFT",
            input=values(11, 70, dtype=np.complex64),
            fft_length=np.int32([length]),
            id=f"length {length}",
        )
        for length in (2, 4, 64, 128)
    ),
    case("IRFFT", input=np.complex64([1, 2]), fft_length=np.int32([4]), fails=True, id="short"),
    case("DecodeWav", contents=strings(wav())),
    case("DecodeWav", contents=strings(wav()), desired_channels=3, desired_samples=9, id="more"),
    case("DecodeWav", contents=strings(wav()), desired_channels=1, desired_samples=2, id="less"),
    case(
        "DecodeWav",
        contents=strings(wav()[:12] + b"JUNK\2\0\0\0ab" + wav()[12:]),
        id="wrong total size",
    ),
    case("DecodeWav", contents=strings(wav(width=1)), fails=True, id="8 bits"),
    case("DecodeWav", contents=strings(wav()[:-4]), fails=True, id="cut data"),
    case("DecodeWav", contents=strings(wav()[:30]), fails=True, id="cut header"),
    case("DecodeWav", contents=strings("not audio"), fails=True, id="text"),
    case("EncodeWav", audio=floats(9, 2), sample_rate=44100),
    case("EncodeWav", audio=floats(0, 1), sample_rate=8000, id="empty"),
    case("EncodeWav", audio=floats(9, 2), sample_rate=np.int32(0), fails=True, id="rate"),
    case("AudioSpectrogram", input=floats(50, 2), window_size=12, stride=5),
    case(
        "AudioSpectrogram",
        input=floats(50, 1),
        window_size=8,
        stride=11,
        magnitude_squared=True,
        id="squared",
    ),
    case("AudioSpectrogram", input=floats(5, 1), window_size=8, stride=2, id="short"),
    case("Mfcc", spectrogram=POWER, sample_rate=16000),
    case(
        "Mfcc",
        spectrogram=POWER[..., :17],
        sample_rate=8000,
        lower_frequency_limit=300,
        filterbank_channel_count=20,
        dct_coefficient_count=20,
        id="empty bands",
    ),
    case("Mfcc", spectrogram=POWER, sample_rate=4000, id="above the Nyquist rate"),
    case("Mfcc", spectrogram=POWER, sample_rate=np.int32(0), fails=True, id="rate"),
    case("CTCGreedyDecoder", inputs=LOGITS, sequence_length=LENGTHS),
    case(
        "CTCGreedyDecoder",
        inputs=LOGITS.astype(float),
        sequence_length=LENGTHS,
        merge_repeated=True,
        blank_index=1,
        id="merged",
    ),
    case("CTCGreedyDecoder", inputs=LOGITS, sequence_length=LENGTHS + 1, fails=True, id="long"),
    case("CTCBeamSearchDecoder", **BEAM, beam_width=4, top_paths=3),
    case(
        "CTCBeamSearchDecoder",
        **BEAM,
        beam_width=50,
        top_paths=2,
        merge_repeated=False,
        id="unmerged",
    ),
    case(
        "CTCBeamSearchDecoder",
        inputs=LOGITS,
        sequence_length=LENGTHS,
        beam_width=1,
        top_paths=1,
        id="empty path",
    ),
    case(
        "CTCBeamSearchDecoder",
        inputs=floats(50, 3, 12, low=-4, high=4),
        sequence_length=np.int32([50, 31, 3]),
        beam_width=16,
        top_paths=3,
        id="long",
    ),
    case("CTCBeamSearchDecoder", **BEAM, beam_width=2, top_paths=3, fails=True, id="too narrow"),
]
