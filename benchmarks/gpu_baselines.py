"""The benchmark's architectures in PyTorch, as `make_models.py` has them in Keras."""

import torch
from torch import Tensor, nn


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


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
        return self.classifier(self.features(images.permute(0, 3, 1, 2)).mean((2, 3)))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        blocks = [
            nn.TransformerEncoderLayer(384, 12, 1536, 0.0, "gelu", 1e-3, batch_first=True)
            for _ in range(6)
        ]
        self.layers = nn.Sequential(nn.Embedding(30_522, 384), nn.LayerNorm(384, 1e-3), *blocks)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(tokens).mean(1)


BASELINES = {"resnet50": ResNet50, "encoder": Encoder}
