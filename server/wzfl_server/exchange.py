"""Asking clients a question, and deciding how long to wait for each."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

from wzfl.errors import PayloadError
from wzfl.pb import federation_pb2 as pb
from wzfl.wire import Message
from wzfl_server.lobby import Answered, Event, Joined, Left, Lobby, Tick
from wzfl_server.session import Request, Session

log = logging.getLogger(__name__)

SHORTEST_DEADLINE = 30.0
FIRST_DEADLINE = 300.0
"""For a client whose pace is unknown, and which may have a whole model to download."""
_GENEROSITY = 4
_REMINDER_SECONDS = 60.0
_NAMES_SHOWN = 10


@dataclass(frozen=True)
class Question:
    names: Collection[str]
    ask: Callable[[Session], Request]
    """Sends the question. It is called again for a client that reconnects before it answers."""
    receive: Callable[[str, Message[pb.ClientFrame]], None]
    """Takes an answer, or rejects it with a `PayloadError`."""
    quorum: int | None = 0
    """How many answers are enough once the deadline has passed. None means no deadline."""


class Exchanges:
    def __init__(
        self,
        lobby: Lobby,
        deadline: float | None,
        chores: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._lobby, self._deadline, self._chores = lobby, deadline, chores
        self._reminded_at = -_REMINDER_SECONDS
        self._reminder = ""

    async def wait_until(self, done: Callable[[], bool], why: Callable[[], str] = str) -> None:
        """Wait with no question open, so any answer that comes is a late one."""
        while not done():
            event = await self._next_event()
            if isinstance(event, Answered):
                _reject(event, "it came after the round had closed")
            elif isinstance(event, Tick):
                self._remind(event.time, why())

    async def pose(self, question: Question) -> None:
        """Return when all who are connected have answered, or a quorum has and the rest are late.

        Without a quorum, late clients are waited for, unless others could make one in their place.
        """
        unanswered = set(question.names)
        ready = self._lobby.ready
        awaited = {ready[name]: question.ask(ready[name]) for name in unanswered & ready.keys()}
        accepted, slowest = 0, 0.0
        while awaited:
            match event := await self._next_event():
                case Answered(session, request, message) if awaited.get(session) is request:
                    del awaited[session]
                    unanswered.remove(session.name)
                    slowest = max(slowest, time.monotonic() - request.sent_at)
                    try:
                        question.receive(session.name, message)
                        accepted += 1
                    except PayloadError as error:
                        _reject(event, str(error))
                case Answered():
                    _reject(event, "it came after the round had closed")
                case Joined(session) if session.name in unanswered and session.idle:
                    if ready.get(session.name) is session and session not in awaited:
                        awaited[session] = question.ask(session)
                case Left(session):
                    awaited.pop(session, None)
                case Tick(now) if question.quorum is not None and all(
                    now - request.sent_at > self._allowance(session, request, slowest)
                    for session, request in awaited.items()
                ):
                    late = listing([session.name for session in awaited])
                    spares = set(self._lobby.idle()).difference(question.names)
                    if accepted + len(spares) >= question.quorum:
                        log.warning("going on without %s: no answer by the deadline", late)
                        return
                    self._remind(now, f"too few replies to go on: waiting for {late}")

    def _allowance(self, session: Session, request: Request, slowest: float) -> float:
        if self._deadline:
            return self._deadline
        if recent := session.recent_seconds[request.answer_kind]:
            return max(SHORTEST_DEADLINE, _GENEROSITY * max(recent))
        return max(FIRST_DEADLINE, _GENEROSITY * slowest)

    async def _next_event(self) -> Event:
        event = await self._lobby.events.get()
        if self._lobby.halt:
            raise self._lobby.halt
        if self._chores and isinstance(event, Tick):
            await self._chores()
        return event

    def _remind(self, now: float, text: str) -> None:
        if text and (text != self._reminder or now - self._reminded_at > _REMINDER_SECONDS):
            self._reminder, self._reminded_at = text, now
            log.warning("%s", text)


class Absences:
    """Names a client that has missed 3 rounds in a row, and again at 30, 300 and so on."""

    def __init__(self) -> None:
        self._streaks: Counter[str] = Counter()

    def note(self, present: Collection[str], absent: Collection[str]) -> None:
        for name in self._streaks.keys() & present:
            del self._streaks[name]
        self._streaks.update(absent)
        for name in absent:
            if str(self._streaks[name]).rstrip("0") == "3":
                log.warning("%s has missed %d rounds in a row", name, self._streaks[name])


def listing(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + more


def _reject(answer: Answered, reason: str) -> None:
    session, request = answer.session, answer.request
    log.warning(
        "round %d: rejected the %s of %s: %s",
        request.round,
        request.answer_kind,
        session.name,
        reason,
    )
    rejection = pb.Rejection(round=request.round, reason=reason)
    session.send(Message(pb.ServerFrame(rejection=rejection)))
