"""What the server and every client must agree on to code updates and apply steps alike."""

import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from wzfl.arrays import Tensors
from wzfl.errors import PayloadError
from wzfl.model.layout import Layout
from wzfl.schemes import Scheme, budget_for, choose_budget, create_scheme, scheme_class

if TYPE_CHECKING:
    from wzfl.compression.downlink import Downlink
    from wzfl.compression.subset import Subset
    from wzfl.compression.subset.guard import Guard
    from wzfl.config import RunSettings

DEFAULT_BITS = 0.25
"""For each weight, in the uplink of `auto`."""
LEAST_DEFAULT_BUDGET = 16_384
"""Small models get 2 KiB, which is about what their messages' envelopes cost under Flower."""
_DOWNLINK_BITS_PER_VALUE = 2
_LEAST_STATEFUL = 256
_SMOOTHING = {"momentum": 0.7, "nesterov": 0.7, "adam": 0.8, "yogi": 0.8}
_COARSE_RATE = 1.5
"""Below so many bits a slot, a broadcast's noise is worth feeding back."""


@dataclass(frozen=True)
class RunConfig:
    scheme: str
    scheme_options: dict[str, Any]
    budget_bits: int
    subset_size: int
    """The values in a payload. Below the model's size, each round codes a sample of the model."""
    downlink_budget: int | None
    """In bits. Without one, each round's model is sent whole."""
    stateful_sample: bool
    """Whether clients that code a sample keep vectors between rounds."""
    smoothing: float
    """The decay of the moving average that such a client keeps of its updates."""
    seed: int
    optimizer: str
    momentum: float
    ball_radius: float | None
    box_radius: float | None
    asynchronous: bool
    secure_aggregation: bool = False
    private: bool = False
    """Whether the model is differentially private."""
    norm_bound: float | None = None
    """With either of those, clients clip their updates to it."""
    symbol_bits: int = 0
    """With either of those, the bits that a client sends for each value."""

    @classmethod
    def of(cls, settings: "RunSettings", layout: Layout) -> Self:
        """The config for this model, or a `SettingsError` if the settings cannot suit it."""
        dim, is_auto = layout.dim, settings.scheme == "auto"
        is_default = is_auto and not (settings.bits or settings.budget_bits)
        if is_default:
            budget = max(budget_for(DEFAULT_BITS, dim), LEAST_DEFAULT_BUDGET)
        else:
            budget = choose_budget(settings.scheme, dim, settings.bits, settings.budget_bits)
        private_sum: dict[str, Any] = {}
        if settings.sums_in_private:
            from wzfl.secure.code import sum_config  # loads kernels that other runs never need

            private_sum = sum_config(settings, dim, budget)
            budget = private_sum.pop("budget_bits")
        size = min(dim, max(budget // private_sum.get("symbol_bits", 1), 1)) if is_auto else dim
        downlink = _downlink_budget(settings, dim, size)
        if is_default and _sits_out_most_rounds(settings):
            budget = max(min(budget_for(2 * DEFAULT_BITS, dim), downlink or dim), budget)
            size = min(dim, budget)
        if downlink and size < dim:
            size = min(size, downlink)
        stateful = bool(downlink) and _LEAST_STATEFUL <= size < dim and _can_remember(settings)
        config = cls(
            scheme=settings.scheme,
            scheme_options=settings.options,
            budget_bits=budget,
            subset_size=size,
            downlink_budget=downlink,
            stateful_sample=stateful,
            smoothing=_smoothing(settings, size / dim) if stateful else 0,
            seed=settings.seed,
            optimizer=settings.optimizer,
            momentum=settings.momentum,
            ball_radius=settings.ball_radius,
            box_radius=settings.box_radius,
            asynchronous=settings.asynchronous,
            **private_sum,
        )
        subset = config.create_subset(layout, {})
        config.create_scheme(layout, subset).check_clients(settings.clients_per_round)
        config.create_downlink(subset)
        return config

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            return cls(**json.loads(text))
        except (TypeError, ValueError):
            raise PayloadError("the server's run config cannot be read") from None

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    # The imports below load kernels, which a float32 run never needs.

    def create_subset(self, layout: Layout, state: Tensors) -> "Subset | None":
        if self.scheme != "auto" and self.downlink_budget is None:
            return None
        from wzfl.compression.subset import create_subset

        shapes = [spec.shape for spec, _ in layout.slices]
        # A float32 downlink would have to carry every coordinate's scale in every round.
        adaptive = self.optimizer in ("adam", "yogi") and self.downlink_budget is not None
        return create_subset(
            shapes, layout.trained_dim, self.subset_size, self.seed, state, adaptive
        )

    def create_scheme(self, layout: Layout, subset: "Subset | None") -> Scheme:
        shared: dict[str, Any] = {"budget_bits": self.budget_bits, "seed": self.seed}
        if self.scheme != "auto" or subset is None:
            return create_scheme(self.scheme, layout.dim, **shared, **self.scheme_options)
        from wzfl.schemes.auto.stateful import StatefulSubsetScheme
        from wzfl.schemes.auto.training import SubsetScheme

        shared |= {"dim": layout.dim, "subset": subset, "options": self.scheme_options}
        if not self.stateful_sample:
            return SubsetScheme(**shared)
        is_momentum = self.optimizer != "sgd"
        return StatefulSubsetScheme(**shared, smoothing=self.smoothing, is_momentum=is_momentum)

    def create_downlink(self, subset: "Subset | None") -> "Downlink | None":
        if self.downlink_budget is None or subset is None:
            return None
        from wzfl.compression.downlink import Downlink

        is_coarse = subset.sampled and self.downlink_budget < _COARSE_RATE * subset.size
        feeds_back = is_coarse and not self.stateful_sample
        return Downlink(subset, self.downlink_budget, bool(self.ball_radius), self.seed, feeds_back)

    def create_guard(
        self, subset: "Subset", downlink_error: float, reach: float, state: Tensors
    ) -> "Guard":
        from wzfl.compression.subset.guard import Guard, codec_error

        of_one_client = codec_error(self.budget_bits / subset.size)

        def uplink_error(clients: int) -> float:
            if self.scheme != "auto" or self.private:
                return 0
            if self.secure_aggregation:
                from wzfl.secure.code import relative_error

                return relative_error(self.symbol_bits, clients)
            return of_one_client / clients

        return Guard(subset, uplink_error, downlink_error, reach, state)


def _downlink_budget(settings: "RunSettings", dim: int, subset_size: int) -> int | None:
    if settings.downlink_bits is not None:
        return budget_for(settings.downlink_bits, dim) if settings.downlink_bits < 32 else None
    if not scheme_class(settings.scheme).compresses_downlink:
        return None
    return _DOWNLINK_BITS_PER_VALUE * max(subset_size, LEAST_DEFAULT_BUDGET)


def _sits_out_most_rounds(settings: "RunSettings") -> bool:
    """Such a client gets every broadcast but seldom replies, so a longer reply adds few bytes."""
    return 2 * settings.clients_per_round <= settings.clients and not settings.sums_in_private


def _can_remember(settings: "RunSettings") -> bool:
    """Memory is of use only if the same clients send a fresh update in every round."""
    regular = settings.clients_per_round == settings.clients and not settings.asynchronous
    allowed = settings.options.get("client_memory") is not False and not settings.sums_in_private
    return regular and allowed


def _smoothing(settings: "RunSettings", share: float) -> float:
    if settings.optimizer in _SMOOTHING:
        return min(_SMOOTHING[settings.optimizer], settings.momentum)
    # Without a first moment some lag remains, which only a thin sample is worth.
    return 0.4 if share > 0.2 else 0.7
