"""The benchmark's architectures in PyTorch, set up as a careful user would serve them.

Weights lie in the precision under test, so nothing is cast in a call but the input and the output.
Batch norms are folded, images are channels-last, attention is fused, and inputs go through pinned
memory. `python -m benchmarks.gpu_baselines NAME` only fills `torch.compile`'s cache.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch._inductor.config
from torch import Tensor, nn
from torch._dynamo.utils import counters
from torch.nn.functional import gelu, scaled_dot_product_attention

DTYPES = {
    "float32": torch.float32,
    "tf32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
}
_WORDS, _TOKENS, _HEADS, _EPSILON = 30_522, 128, 12, 1e-3


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    """Its bias stands for a folded batch norm."""
    return nn.Conv2d(inputs, outputs, size, stride, size // 2)


class Bottleneck(nn.Module):
    """As in Keras's ResNet50, the first convolution has the stride."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _convolution(inputs, width, 1, stride),
            nn.ReLU(inplace=True),
            _convolution(width, width, 3),
            nn.ReLU(inplace=True),
            _convolution(width, 4 * width, 1),
        )
        keeps_shape = inputs == 4 * width
        self.shortcut = nn.Identity() if keeps_shape else _convolution(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


class ResNet50(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
        channels = 64
        for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
            for block in range(blocks):
                layers.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
                channels = 4 * width
        self.features = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.classifier = nn.Linear(channels, 1000)

    def forward(self, images: Tensor) -> Tensor:
        images = images.to(self.classifier.weight.dtype).permute(0, 3, 1, 2)
        return self.classifier(self.features(images).mean((2, 3))).float()


class EncoderLayer(nn.Module):
    """Not PyTorch's own, which in inference is one op that `torch.compile` cannot see into."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width, _EPSILON) for _ in range(2))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        heads = self.project(x).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(*heads.unbind(), mask)
        x = self.norms[0](x + self.merge(attended.transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.narrow(gelu(self.widen(x))))


class Encoder(nn.Module):
    def __init__(self, width: int = 384) -> None:
        super().__init__()
        blocks = [EncoderLayer(width) for _ in range(6)]
        self.layers = nn.Sequential(
            nn.Embedding(_WORDS, width), nn.LayerNorm(width, _EPSILON), *blocks
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(tokens).mean(1).float()


class BertBase(nn.Module):
    def __init__(self, width: int = 768) -> None:
        super().__init__()
        self.words = nn.Embedding(_WORDS, width)
        self.positions = nn.Parameter(0.02 * torch.randn(_TOKENS, width))
        self.norm, self.pooler = nn.LayerNorm(width, _EPSILON), nn.Linear(width, width)
        self.layers = nn.ModuleList(EncoderLayer(width) for _ in range(12))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm(self.words(tokens) + self.positions)
        # Attention would turn a mask of booleans into this, once in each layer.
        mask = torch.where(tokens == 0, -torch.inf, 0).to(x.dtype)[:, None, None]
        for layer in self.layers:
            x = layer(x, mask)
        return self.pooler(x[:, 0]).tanh().float()


BASELINES = {"resnet50": ResNet50, "bert_base": BertBase, "encoder": Encoder}


def made_up_batch(name: str, rows: int) -> np.ndarray:
    rng = np.random.default_rng(rows)
    if BASELINES[name] is ResNet50:
        return rng.random((rows, 224, 224, 3), np.float32)
    return rng.integers(0, _WORDS, (rows, _TOKENS), np.int32)


def baseline(
    name: str, precision: str, device: str, batch: np.ndarray, compiled: bool
) -> Callable[[], np.ndarray]:
    """A call that takes the batch to the device, and waits for its answer to come back."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    model = BASELINES[name]().eval().to(device, DTYPES[precision])
    if compiled:
        # The cache may have been filled on a busy GPU, so kernels are tuned afresh.
        torch._inductor.config.autotune_local_cache = False
        model = torch.compile(model, fullgraph=True, dynamic=False, mode="reduce-overhead")
    staged = torch.from_numpy(batch).clone()
    return partial(_call, model, batch, staged if device == "cpu" else staged.pin_memory(), device)


@torch.inference_mode()
def _call(model: nn.Module, batch: np.ndarray, staged: Tensor, device: str) -> np.ndarray:
    staged.copy_(torch.from_numpy(batch))
    return model(staged.to(device, non_blocking=True)).cpu().numpy()


def skipped_cuda_graphs() -> int:
    return counters["inductor"]["cudagraph_skips"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BASELINES)
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--torch_device", default="cuda")
    options = parser.parse_args()
    batch = made_up_batch(options.name, options.rows)
    baseline(options.name, "float16", options.torch_device, batch, compiled=True)()
