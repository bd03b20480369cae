"""Projected descent on the server: Algorithm 1 of the paper, with momentum and Adam beside SGD."""

import math

import numpy as np

from wzfl.arrays import Tensors, Vector
from wzfl.config import RunSettings
from wzfl.updates import clip

_DEFAULT_RATES = {"sgd": 1.0, "momentum": 0.1, "adam": 0.01}
_ADAM_DECAY = 0.99
_ADAM_EPSILON = 1e-8
_LARGEST_SQUARABLE = 1e18


def descend(
    settings: RunSettings, point: Vector, gradient: Vector, moments: Tensors, round: int
) -> Vector:
    """The next point. It is written over `gradient`, and `moments` are updated in place."""
    if settings.optimizer == "momentum":
        velocity = _decayed(moments, "velocity", settings.momentum, like=gradient)
        velocity += gradient
        gradient[:] = velocity
    elif settings.optimizer == "adam":
        _adam_direction(gradient, moments, settings.momentum, round)
    if (rate := learning_rate(settings, round, point.size)) != 1:
        gradient *= rate
    return project(settings, np.subtract(point, gradient, out=gradient))


def learning_rate(settings: RunSettings, round: int, dim: int) -> float:
    rate = settings.lr or _DEFAULT_RATES[settings.optimizer]
    match settings.schedule:
        case "constant":
            return rate
        case "cosine":
            return rate * (1 + math.cos(math.pi * (round - 1) / settings.rounds)) / 2
        case "inverse":
            return rate / round
        case "inverse-sqrt":
            return rate / math.sqrt(round)
        case "lemma":  # min(1 / L, D / (alpha * sqrt(2T)))
            diameter = 2 * (settings.ball_radius or (settings.box_radius or 0) * math.sqrt(dim))
            noise = (settings.error_bound or 0) * math.sqrt(2 * settings.rounds) / diameter
            return 1 / max(settings.smoothness, noise)


def project(settings: RunSettings, point: Vector) -> Vector:
    if settings.box_radius:
        return np.clip(point, -settings.box_radius, settings.box_radius, out=point)
    return clip(point, settings.ball_radius or math.inf)[0]


def _adam_direction(gradient: Vector, moments: Tensors, decay: float, round: int) -> None:
    first = _decayed(moments, "first_moment", decay, like=gradient)
    second = _decayed(moments, "second_moment", _ADAM_DECAY, like=gradient)
    np.clip(gradient, -_LARGEST_SQUARABLE, _LARGEST_SQUARABLE, out=gradient)
    first += (1 - decay) * gradient
    second += (1 - _ADAM_DECAY) * np.square(gradient, out=gradient)
    spread = np.sqrt(second / (1 - _ADAM_DECAY**round), out=gradient)
    spread += _ADAM_EPSILON
    np.divide(first / (1 - decay**round), spread, out=gradient)


def _decayed(moments: Tensors, name: str, decay: float, like: Vector) -> Vector:
    if name not in moments:
        moments[name] = np.zeros_like(like)
    moments[name] *= decay
    return moments[name]
