"""Gives each run the same random numbers, and the caller its own state back afterwards."""

import random
from typing import Any, Self

import numpy as np
import torch


def _generators() -> list[torch.Generator]:
    """torch.manual_seed would also queue a seed for a device that has yet to start."""
    on_devices = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [torch.default_generator, *on_devices]


class Randomness:
    def __init__(self, seed: int) -> None:
        self.seed = seed

    def __enter__(self) -> Self:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._states = [one.get_state() for one in _generators()]
        self._first_seeds: dict[int, int] = {}  # Of the devices that start during the check.
        return self

    def reset(self) -> None:
        random.seed(self.seed)
        np.random.seed(self.seed % 2**32)
        for i, generator in enumerate(_generators()):
            self._first_seeds.setdefault(i, generator.initial_seed())
            generator.manual_seed(self.seed)

    def has_moved(self) -> bool:
        """Whether anything has drawn a number since reset()."""

        def states() -> list[Any]:
            in_torch = [one.get_state().tolist() for one in _generators()]
            return [random.getstate(), np.random.random(), *in_torch]

        found = states()
        self.reset()
        return found != states()

    def __exit__(self, *_: Any) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        for i, generator in enumerate(_generators()):
            if i < len(self._states):
                generator.set_state(self._states[i])
            else:
                generator.manual_seed(self._first_seeds.get(i, generator.initial_seed()))
