"""A learner class for other programs to import."""

import torch
from accelerate import Accelerator


class Surrogate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.width = 8
        self.layer = torch.nn.Linear(8, 1)

    def forward(self, x):
        return self.layer(x)


class Fitter:
    def __init__(self):
        self.accelerator = Accelerator()
        self.net = self.accelerator.prepare(Surrogate())

    def draw_points(self, count):
        width = self.net.width  # expect: wrapped-attribute
        low = torch.full((width,), -1.0)
        high = torch.full((width,), 1.0)
        span = high - low
        points = torch.rand(count, width)
        points = low + points * span
        jitter = torch.randn_like(points)
        jitter = jitter * 0.01
        points = points + jitter
        points = points.clamp(-1, 1)
        mirrored = -points
        points = torch.cat([points, mirrored])
        centre = points.mean(0)
        points = points - centre
        spread = points.std(0)
        points = points / spread
        corners = torch.stack([low, high])
        points = torch.cat([points, corners])
        order = torch.randperm(len(points))
        points = points[order]
        points = points[:count]
        target = points.sin()
        target = target.sum(1)
        target = target.unsqueeze(1)
        target = target.to(self.accelerator.device)
        points = points.to(self.accelerator.device)
        return points, target

    def fit(self, steps):
        """Call fit as often as needed."""
        for _ in range(steps):
            points, target = self.draw_points(64)
            self.accelerator.backward((self.net(points) - target).square().mean())
