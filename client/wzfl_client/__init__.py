"""What runs at a site: `join` a run, and answer its rounds."""

from wzfl_client.loop import Membership, join
from wzfl_client.privacy import PrivacyBudget
from wzfl_client.step import Step

__all__ = ["Membership", "PrivacyBudget", "Step", "join"]
