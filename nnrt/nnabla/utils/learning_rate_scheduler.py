"""Learning rates as functions of the iteration, which counts from 0."""

import math
from collections.abc import Sequence

from nnrt.nnabla.errors import missing_names


class BaseLearningRateScheduler:
    def get_learning_rate(self, iter: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define get_learning_rate(iter)")


class PolynomialScheduler(BaseLearningRateScheduler):
    """Falls as a power of the iterations that are left, and stays at its last rate."""

    def __init__(self, init_lr: float, max_iter: int, power: float) -> None:
        self.init_lr, self.max_iter, self.power = init_lr, max_iter, power

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * math.pow(max(0, 1 - iter / self.max_iter), self.power)


class CosineScheduler(BaseLearningRateScheduler):
    """Falls along half a cosine wave, and stays at 0 from `max_iter` on."""

    def __init__(self, init_lr: float, max_iter: int) -> None:
        self.init_lr, self.max_iter = init_lr, max_iter

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * (1 + math.cos(math.pi * min(1, iter / self.max_iter))) / 2


class ExponentialScheduler(BaseLearningRateScheduler):
    """Is multiplied by `gamma` after every `iter_interval` iterations."""

    def __init__(self, init_lr: float, gamma: float, iter_interval: int = 1) -> None:
        self.init_lr, self.gamma, self.iter_interval = init_lr, gamma, iter_interval

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * math.pow(self.gamma, iter // self.iter_interval)


class StepScheduler(BaseLearningRateScheduler):
    """Is multiplied by `gamma` at each of `iter_steps`."""

    def __init__(self, init_lr: float, gamma: float, iter_steps: Sequence[int]) -> None:
        self.init_lr, self.gamma, self.iter_steps = init_lr, gamma, iter_steps

    def get_learning_rate(self, iter: int) -> float:
        return self.init_lr * math.pow(self.gamma, sum(step <= iter for step in self.iter_steps))


class LinearWarmupScheduler(BaseLearningRateScheduler):
    """Gives a share of the rate of `scheduler` that grows to all of it in `warmup_iter` steps."""

    def __init__(self, scheduler: BaseLearningRateScheduler, warmup_iter: int) -> None:
        self.scheduler, self.warmup_iter = scheduler, warmup_iter

    def get_learning_rate(self, iter: int) -> float:
        share = (iter + 1) / self.warmup_iter if iter < self.warmup_iter else 1
        return share * self.scheduler.get_learning_rate(iter)


__getattr__ = missing_names(__name__)
