"""Adam on one flat vector. `torch.optim` imports the whole compiler stack on first use, which takes seconds."""

from collections.abc import Iterable

import torch


class Adam:
    """Moves the parameters and their gradients into two flat tensors, so that a step is a handful of operations."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], betas: tuple[float, float] = (0.9, 0.99)) -> None:
        parameters = list(parameters)
        self.values = torch.cat([parameter.detach().ravel() for parameter in parameters])
        self.gradient, self.mean, self.square = (torch.zeros_like(self.values) for _ in range(3))
        self.betas, self.n_steps = betas, 0
        sizes = [parameter.numel() for parameter in parameters]
        for parameter, value, gradient in zip(parameters, self.values.split(sizes), self.gradient.split(sizes)):
            parameter.data, parameter.grad = value.view_as(parameter), gradient.view_as(parameter)

    def step(self, learning_rate: float, decay: float = 0) -> None:
        """Update the parameters, with decoupled weight `decay`. It uses up the gradient."""
        self.n_steps += 1
        first, second = self.betas
        # The tiny term keeps the moments of dead units from decaying into slow denormal numbers.
        self.gradient.add_(1e-15)
        self.mean.lerp_(self.gradient, 1 - first)
        self.square.mul_(second).addcmul_(self.gradient, self.gradient, value=1 - second)
        correction = (1 - second**self.n_steps) ** 0.5
        pace = torch.add(self.square, (1e-8 * correction) ** 2, out=self.gradient).rsqrt_()
        if decay:
            self.values.mul_(1 - learning_rate * decay)
        self.values.addcmul_(self.mean, pace, value=-learning_rate * correction / (1 - first**self.n_steps))

    def restart(self, values: torch.Tensor) -> None:
        """Forget all steps, and start again from `values`."""
        self.values.copy_(values)
        self.mean.zero_()
        self.square.zero_()
        self.n_steps = 0
