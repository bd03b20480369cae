"""Log lines that stay few and short, however many clients there are and whatever they do."""

import logging
import time
from collections import Counter
from collections.abc import Collection
from typing import Any

_SECONDS_A_LINE = 10.0
_NAMES_SHOWN = 10


class ThrottledLog(logging.LoggerAdapter[logging.Logger]):
    """Each kind of line gets through `burst` times at once, and after that every 10 seconds."""

    def __init__(self, logger: logging.Logger, burst: int) -> None:
        super().__init__(logger)
        self._burst = burst
        self._paid_until: dict[object, float] = {}
        self._left_out: Counter[object] = Counter()

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        now = time.monotonic()
        debt = max(self._paid_until.get(msg, now) - now, 0) + _SECONDS_A_LINE
        if debt > self._burst * _SECONDS_A_LINE:
            self._left_out[msg] += 1
            return
        self._paid_until[msg] = now + debt
        if count := self._left_out.pop(msg, 0):
            msg = f"{msg} (and {count} more lines like this)"
        super().log(level, msg, *args, **options)


def listing(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + more
