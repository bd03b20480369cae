"""The settings of a run, each declared once, and the combinations that cannot work."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from wzfl.errors import flag
from wzfl.protocol import limits, link
from wzfl.schemes import check_options
from wzfl.secure import requirements

SCHEME_OPTIONS = ("norm_bound", "deviation_bound", "epsilon", "client_memory", "memory_cap_mib")

ADJUSTABLE = "adjustable"
"""Marks a setting that may change when a run is resumed."""
REMEMBERED = "remembered"
"""Marks an adjustable one that keeps its stored value if left out. Its changes are recorded."""

_NOT_ASYNCHRONOUS = {
    "sample": "a slow client has to be asked in every round",
    "secure_aggregation": "an update that is in two sums could show in their difference",
    "dp_epsilon": "an update that counts in several rounds leaks more than is accounted for",
    "epsilon": "an update that counts in several rounds would spend privacy in each",
    "deviation_bound": "no bound holds for updates that were trained from an older model",
}


class RunSettings(BaseSettings):
    """Each field is a flag, a key of RUN.toml and a variable; its docstring is the flag's help."""

    model_config = SettingsConfigDict(
        env_prefix="WZFL_",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    clients: Annotated[int, ADJUSTABLE, Field(ge=1, le=limits.CLIENTS)]
    """How many clients the run has. It waits for all of them before its first round."""
    start_with: Annotated[PositiveInt | None, ADJUSTABLE] = None
    """Begin when so many have joined, and let the others in as they come. Default: all."""
    rounds: Annotated[PositiveInt, ADJUSTABLE, REMEMBERED] = 100
    """Rounds in all. A larger number extends a finished run."""
    out: Annotated[Path, ADJUSTABLE] = Path("wzfl-run")
    """The run folder. An unfinished run in it is resumed."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    """The seed of all shared randomness."""
    initial_model: Annotated[Path | None, ADJUSTABLE] = None
    """A safetensors file to start from. Default: the model of the client whose name sorts first."""

    scheme: str = "auto"
    """auto, wz-sgd, ratq, none, ldp, rcd or an installed plug-in."""
    bits: Annotated[PositiveFloat | None, ADJUSTABLE, REMEMBERED] = None
    """Uplink bits a coordinate. For auto: 0.25, or 0.5 if few are sampled, and at least 2 KiB."""
    budget_bits: Annotated[PositiveInt | None, ADJUSTABLE, REMEMBERED] = None
    """The uplink budget in bits a message."""
    downlink_bits: Annotated[float | None, Field(gt=0, le=32), ADJUSTABLE, REMEMBERED] = None
    """Bits a coordinate in the broadcast; 32 is float32. For auto: twice --bits, up to 2."""
    norm_bound: PositiveFloat | None = None
    """B, for wz-sgd, ratq, ldp and private sums: longer updates are clipped to this norm."""
    deviation_bound: PositiveFloat | None = None
    """Sigma, for wz-sgd: the largest distance of an update from the mean."""
    epsilon: PositiveFloat | None = None
    """For ldp: the privacy loss of one message."""
    client_memory: bool | None = None
    """For auto: whether clients keep a vector to predict or smooth updates. Default: they do."""
    memory_cap_mib: Annotated[float | None, ADJUSTABLE, Field(ge=0)] = None
    """For auto: the most memory that the server spends on remembering clients."""
    scheme_options: dict[str, Any] = Field(default_factory=dict)
    """Further options of the scheme."""

    optimizer: Literal["sgd", "momentum", "nesterov", "adam", "yogi"] = "sgd"
    """How the server applies the mean update."""
    lr: Annotated[PositiveFloat | None, ADJUSTABLE, REMEMBERED] = None
    """The server's learning rate. Default: 1 for sgd, 0.1 with momentum, 0.01 for adam, yogi."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """The decay of the first moment, for every optimizer but sgd."""
    schedule: Annotated[
        Literal["constant", "cosine", "inverse", "inverse-sqrt", "lemma"], ADJUSTABLE, REMEMBERED
    ] = "constant"
    """How the learning rate changes. lemma is the step size of the paper's Lemma II.2."""
    error_bound: Annotated[PositiveFloat | None, ADJUSTABLE, REMEMBERED] = None
    """Alpha, for the lemma schedule: the root mean squared error of the estimated gradient."""
    smoothness: Annotated[float, Field(ge=0), ADJUSTABLE, REMEMBERED] = 0.0
    """L, for the lemma schedule: the Lipschitz constant of the gradient."""
    ball_radius: PositiveFloat | None = None
    """Project the model onto the ball of this radius around zero."""
    box_radius: PositiveFloat | None = None
    """Project each weight onto the interval of this radius around zero."""
    average: bool = False
    """End with the mean of all iterates instead of the last."""

    sample: Annotated[PositiveInt | None, ADJUSTABLE, REMEMBERED] = None
    """How many clients to draw each round. Default: all."""
    min_clients: Annotated[PositiveInt | None, ADJUSTABLE] = None
    """The fewest replies that close a round. Default: a majority."""
    deadline: Annotated[PositiveFloat | None, ADJUSTABLE] = None
    """Seconds that a client has to reply. Default: follows each client's recent times."""
    asynchronous: Annotated[bool, ADJUSTABLE] = False
    """Do not wait for slow clients: their updates count when they come."""
    evaluate_every: Annotated[PositiveInt | None, ADJUSTABLE] = None
    """Rounds between evaluations on the clients' held-out data. Default: only at the end."""
    best_by: Annotated[str | None, Field(pattern="^(min|max):."), ADJUSTABLE, REMEMBERED] = None
    """What makes a model the best, such as max:f1. Default: the loss, else the accuracy."""

    secure_aggregation: bool = False
    """Let the server learn only the sum over a round's clients."""
    dp_epsilon: PositiveFloat | None = None
    """Differential privacy of the model for each site, over the whole run. Needs --norm-bound."""
    dp_delta: Annotated[float | None, Field(gt=0, lt=1)] = None
    """The delta that goes with --dp-epsilon."""

    keep_every: Annotated[PositiveInt | None, ADJUSTABLE] = None
    """Keep the checkpoint of every so many rounds. Default: only the latest good ones."""
    resume_from: Annotated[PositiveInt | None, ADJUSTABLE] = None
    """Go back to the checkpoint that was kept of this round. A mere restart does not again."""
    linger: Annotated[float, ADJUSTABLE, Field(ge=0)] = 0
    """Seconds to go on serving the final model to clients that come back late."""

    listen: Annotated[str, ADJUSTABLE] = link.DEFAULT_ADDRESS
    """HOST:PORT to serve on."""
    credentials: Annotated[Path | None, ADJUSTABLE] = None
    """The server's folder from `wzfl provision`. With it, every link is mutual TLS."""
    insecure: Annotated[bool, ADJUSTABLE] = False
    """Allow plaintext on an address other than loopback."""
    link_timeout: Annotated[float, ADJUSTABLE, Field(ge=1, le=86_400)] = link.DEFAULT_TIMEOUT
    """Seconds of silence after which a client's link counts as lost."""
    prometheus: Annotated[str | int | None, ADJUSTABLE] = None
    """Serve metrics on this PORT of loopback, or on HOST:PORT. Default: off."""
    track: Annotated[Literal["tensorboard", "mlflow"] | None, ADJUSTABLE] = None
    """Also write each round's metrics to this tracker."""
    log_format: Annotated[Literal["plain", "json"] | None, ADJUSTABLE] = None
    """Default: a progress bar on a terminal, and plain lines elsewhere."""

    settings: Annotated[dict[str, Any], ADJUSTABLE] = Field(default_factory=dict)
    """Your own values, which clients see as step.settings."""

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any]:
        return (sources["init_settings"],)  # only `load_settings` reads the environment

    @field_validator("out", "initial_model", "credentials")
    @classmethod
    def _expand_home(cls, path: Path | None) -> Path | None:
        """No shell does it in RUN.toml, or after `--out=`."""
        return path.expanduser() if path and path.is_relative_to("~") else path

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        requirements.check(self)
        check_options(self.scheme, self.options)
        if self.bits and self.budget_bits:
            raise ValueError("give --bits or --budget-bits, not both")
        if self.ball_radius and self.box_radius:
            raise ValueError("give --ball-radius or --box-radius, not both")
        if self.schedule == "lemma" and not (self.has_domain and self.error_bound and not self.lr):
            raise ValueError(
                "--schedule lemma needs --error-bound and --ball-radius or --box-radius, not --lr"
            )
        if self.clients_per_round > self.clients:
            raise ValueError(f"--sample must be at most --clients, which is {self.clients}")
        if self.quorum > self.clients_per_round:
            raise ValueError(f"--min-clients must be at most {self.clients_per_round}")
        if not self.quorum <= self.clients_at_start <= self.clients:
            raise ValueError(f"--start-with must be from {self.quorum} to {self.clients}")
        if self.asynchronous:
            self._check_asynchronous()
        if (address := self.prometheus_address) and not (address.is_loopback or self.insecure):
            raise ValueError(
                f"metrics are plain HTTP, so serving them on {address} needs --insecure"
            )
        return self

    def _check_asynchronous(self) -> None:
        for name, reason in _NOT_ASYNCHRONOUS.items():
            if getattr(self, name) or self.options.get(name):
                raise ValueError(f"--asynchronous cannot go with {flag(name)}: {reason}")

    @property
    def prometheus_address(self) -> link.Address | None:
        if self.prometheus is None:
            return None
        text = str(self.prometheus)
        return link.Address.parse(f"127.0.0.1:{text}" if text.isdigit() else text)

    @property
    def has_domain(self) -> bool:
        return bool(self.ball_radius or self.box_radius)

    @property
    def clients_per_round(self) -> int:
        return self.sample or self.clients

    @property
    def clients_at_start(self) -> int:
        return self.start_with or self.clients

    @property
    def quorum(self) -> int:
        majority = min(self.clients_per_round // 2 + 1, self.clients_at_start)
        fewest = requirements.FEWEST_CLIENTS if self.secure_aggregation else 1
        return self.min_clients or max(majority, fewest)

    @property
    def sums_in_private(self) -> bool:
        """Whether updates are added in the modulo code, in place of the scheme's own."""
        return self.secure_aggregation or self.dp_epsilon is not None

    @property
    def options(self) -> dict[str, Any]:
        """Everything that the scheme takes beside its budget and seed."""
        names = set(SCHEME_OPTIONS) - ({"norm_bound"} if self.sums_in_private else set())
        return self.scheme_options | self.model_dump(include=names, exclude_none=True)

    def identity(self) -> dict[str, Any]:
        """The settings that a resumed run must share with its checkpoint."""
        return self.model_dump(mode="json", exclude=self.marked(ADJUSTABLE))

    @classmethod
    def marked(cls, mark: str) -> set[str]:
        return {name for name, field in cls.model_fields.items() if mark in field.metadata}
