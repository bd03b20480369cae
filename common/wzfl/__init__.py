"""What both sides of a run need: shared randomness, quantizers, schemes and the wire format."""

from wzfl.errors import PayloadError, SettingsError, WzflError
from wzfl.estimator import Estimate, MeanEstimator

__all__ = ["Estimate", "MeanEstimator", "PayloadError", "SettingsError", "WzflError"]
