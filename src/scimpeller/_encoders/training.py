"""The training loop: a bounded number of mini-batch steps, stopped early on held-out data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise

import numpy as np
import torch
from scipy import sparse

from scimpeller._encoders.adam import Adam
from scimpeller._encoders.network import Network
from scimpeller._encoders.objectives import Objective
from scimpeller._encoders.targets import row_reader
from scimpeller._features.feature_map import View
from scimpeller._runtime.devices import BatchSize, by_rows, device_of, put
from scimpeller._runtime.progress import stage

BATCH_SIZE = 256
# The held-out loss is found so many times, and training stops after so many checks without a gain.
_N_CHECKS = 6
_PATIENCE = 2
_DECAY = 0.2  # of the weights, for each unit of learning rate
_STRETCH = 16  # steps whose inputs are made together
_READ_AHEAD = 2**22  # the most target values that are made with them


@dataclass(frozen=True)
class TrainingSet:
    """Views with their targets (cells numbered view after view), and one more pair that decides when to stop."""

    views: list[View]
    targets: sparse.csr_array
    stop_view: View
    stop_targets: sparse.csr_array


class Best:
    """Keeps the parameters that had the lowest held-out loss."""

    def __init__(self, optimiser: Adam, patience: int) -> None:
        self._optimiser, self._patience, self._values = optimiser, patience, optimiser.values.clone()
        self._losses: dict[int, float] = {}

    def is_past(self, step: int, loss: float) -> bool:
        """Note the `loss` at `step`, and tell whether `patience` checks have gone by without a better one."""
        self._losses[step] = loss
        if loss <= min(self._losses.values()):
            self._values.copy_(self._optimiser.values)
            return False
        return bool(len(self._losses) - 1 - np.nanargmin(list(self._losses.values())) >= self._patience)

    def restore(self) -> dict[str, np.ndarray]:
        """Go back to the best parameters, and return the loss at each check."""
        self._optimiser.values.copy_(self._values)
        return {"step": np.array(list(self._losses)), "held_out": np.array(list(self._losses.values()))}


def train(
    network: Network,
    objective: Objective,
    examples: TrainingSet,
    n_steps: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Leave both modules at their best held-out loss, and return that loss at each check."""
    optimiser, n_rows = Adam([*network.parameters(), *objective.parameters()]), examples.targets.shape[0]
    scale = n_rows / min(BATCH_SIZE, n_rows) / max(objective.size(examples.targets.data), 1)
    checks = set(np.linspace(0, n_steps, _N_CHECKS + 1).round().astype(int))
    best, size = Best(optimiser, _PATIENCE), BatchSize(2 * BATCH_SIZE)
    best.is_past(0, _held_out_loss(network, objective, examples))  # the untrained network is a candidate too
    with stage("Training") as advance:
        for step, (backward, length) in zip(range(1, n_steps + 1), _batches(network, objective, examples, rng)):
            accumulate(optimiser, backward, length, size)
            optimiser.gradient.mul_(scale)
            optimiser.step(learning_rate * schedule(step, n_steps), _DECAY)
            advance(step / n_steps)
            if step in checks and best.is_past(step, _held_out_loss(network, objective, examples)):
                break
    return best.restore()


def accumulate(optimiser: Adam, backward: Callable[[slice], object], length: int, size: BatchSize) -> list:
    """One mini-batch's gradient, from `backward` on as many of its rows at a time as the memory allows."""

    def from_zero(parts: list[slice]) -> list:
        optimiser.gradient.zero_()
        return list(map(backward, parts))

    return size.attempt(from_zero, length)


def schedule(step: int, n_steps: int) -> float:
    """A short warm-up, then a linear fall."""
    return min(step / (0.05 * n_steps + 1), 1.5 * (n_steps + 1 - step) / n_steps, 1)


def mini_batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless batches, each row once an epoch."""
    while True:
        yield from np.array_split(rng.permutation(n_rows), max(n_rows // size, 1))


def _batches(
    network: Network, objective: Objective, examples: TrainingSet, rng: np.random.Generator
) -> Iterator[tuple[Callable[[slice], None], int]]:
    """For each mini-batch, a function that adds the gradient of some of its rows, and their number."""
    device, trainer = device_of(network), network.trainer(examples.views)
    read, batches = row_reader(examples.targets, device), mini_batches(examples.targets.shape[0], BATCH_SIZE, rng)

    def stretch(rows: np.ndarray, seed: int) -> Callable[[int, slice], None]:
        index = put(rows, device)
        embed = trainer(index, seed)
        targets = read(rows, index) if len(rows) * examples.targets.shape[1] <= _READ_AHEAD else None

        def backward(start: int, part: slice) -> None:
            part = slice(start + part.start, start + part.stop)
            output = objective.decoder(embed(part))
            target = read(rows[part], index[part]) if targets is None else targets[part]
            output.backward(objective.gradient(output.detach(), target))

        return backward

    while True:
        rows = list(islice(batches, _STRETCH))
        backward = stretch(np.concatenate(rows), int(rng.integers(2**62)))
        for start, stop in pairwise(np.cumsum([0, *map(len, rows)]).tolist()):
            yield partial(backward, start), stop - start


def _held_out_loss(network: Network, objective: Objective, examples: TrainingSet) -> float:
    embedding, device = network.embed(examples.stop_view), device_of(network)
    read = row_reader(examples.stop_targets, device)

    def losses(part: slice) -> torch.Tensor:
        rows = np.arange(part.start, part.stop)
        return objective.loss(objective.decoder(put(embedding[part], device)), read(rows, put(rows, device)))

    total = by_rows(losses, len(embedding), objective.decoder.out_features, device).sum(dtype=float)
    return float(total) / max(objective.size(examples.stop_targets.data), 1)
