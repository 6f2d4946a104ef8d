"""A small detector of YOLOv8's design: SiLU, C2f, SPPF, a two-way neck, and a DFL head that decodes in the graph."""

import torch
from torch import nn
from torch.nn.functional import interpolate, max_pool2d

STRIDES = (8, 16, 32)
BINS = 16


def conv(inputs, outputs, kernel=1, stride=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class C2f(nn.Module):
    """Half of the channels pass a bottleneck; both halves and its result are mixed."""

    def __init__(self, inputs, outputs, residual=False):
        super().__init__()
        self.half_width = half = outputs // 2
        self.widen = conv(inputs, outputs)
        self.bottleneck = nn.Sequential(conv(half, half, 3), conv(half, half, 3))
        self.mix = conv(3 * half, outputs)
        self.residual = residual

    def forward(self, x):
        kept, passed = self.widen(x).split([self.half_width] * 2, 1)
        deep = self.bottleneck(passed)
        return self.mix(torch.cat([kept, passed, passed + deep if self.residual else deep], 1))


class SPPF(nn.Module):
    """Three pools in a row see ever more of the picture."""

    def __init__(self, channels):
        super().__init__()
        self.narrow = conv(channels, channels // 2)
        self.mix = conv(2 * channels, channels)

    def forward(self, x):
        views = [self.narrow(x)]
        for _ in range(3):
            views.append(max_pool2d(views[-1], 5, 1, 2))
        return self.mix(torch.cat(views, 1))


class Detector(nn.Module):
    def __init__(self, classes, size):
        super().__init__()
        self.to8 = nn.Sequential(
            conv(3, 8, 3, 2), conv(8, 16, 3, 2), C2f(16, 16, True), conv(16, 32, 3, 2), C2f(32, 32, True)
        )
        self.to16 = nn.Sequential(conv(32, 48, 3, 2), C2f(48, 48, True))
        self.to32 = nn.Sequential(conv(48, 48, 3, 2), C2f(48, 48, True), SPPF(48))
        self.up16, self.up8 = C2f(96, 32), C2f(64, 32)
        self.halve8, self.down16 = conv(32, 32, 3, 2), C2f(64, 32)
        self.halve16, self.down32 = conv(32, 32, 3, 2), C2f(80, 32)
        self.parts = [4 * BINS, classes]
        self.boxes, self.classes = (
            nn.ModuleList(nn.Sequential(conv(32, 24, 3), conv(24, 24, 3), nn.Conv2d(24, outputs, 1)) for _ in STRIDES)
            for outputs in self.parts
        )
        for box_branch, class_branch in zip(self.boxes, self.classes, strict=True):
            box_branch[-1].bias.data = -0.5 * torch.arange(BINS).repeat(4)
            nn.init.constant_(class_branch[-1].bias, -5)

        grids = [torch.cartesian_prod(*[torch.arange(size // stride) + 0.5] * 2).flip(1).T for stride in STRIDES]
        strides = [torch.full((1, grid.shape[1]), float(s)) for grid, s in zip(grids, STRIDES, strict=True)]
        self.register_buffer("centres", torch.cat(grids, 1)[None])
        self.register_buffer("strides", torch.cat(strides, 1))
        self.register_buffer("bin_values", torch.arange(float(BINS)).view(1, BINS, 1, 1))

    def logits(self, images):
        """[batch, 4, bins, cells] for the distances to a box's sides, and [batch, classes, cells]."""
        at8 = self.to8(images)
        at16 = self.to16(at8)
        at32 = self.to32(at16)
        at16 = self.up16(torch.cat([interpolate(at32, scale_factor=2), at16], 1))
        at8 = self.up8(torch.cat([interpolate(at16, scale_factor=2), at8], 1))
        at16 = self.down16(torch.cat([self.halve8(at8), at16], 1))
        at32 = self.down32(torch.cat([self.halve16(at16), at32], 1))
        levels = [
            torch.cat([box(features), kind(features)], 1).reshape(len(images), sum(self.parts), -1)
            for features, box, kind in zip((at8, at16, at32), self.boxes, self.classes, strict=True)
        ]
        sides, classes = torch.cat(levels, 2).split(self.parts, 1)
        return sides.reshape(len(images), 4, BINS, -1), classes

    def corners(self, sides):
        """Top left and bottom right, in cells."""
        distances = nn.functional.conv2d(sides.transpose(1, 2).softmax(1), self.bin_values)
        before, after = distances.reshape(len(sides), 4, -1).split(2, 1)
        return self.centres - before, self.centres + after

    def forward(self, images):
        """[batch, 4 + classes, cells]: each box's centre and size in pixels, then its scores."""
        sides, classes = self.logits(images)
        low, high = self.corners(sides)
        return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * self.strides, classes.sigmoid()], 1)
