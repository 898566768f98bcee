"""What the other boxes of a group ask of this one.

Each box tells only what its own sensors call for, never what it took over from a peer. So no two
boxes can keep each other stopped or slow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from thermoledger.control.guard.demands import Demand
from thermoledger.control.guard.ladder import Step


@dataclass(frozen=True, slots=True)
class PeerAnswer:
    seen_s: float
    host: str
    reason: str
    needs_stop: bool
    is_ready: bool
    clock_cap_mhz: int | None = None


@dataclass(slots=True)
class _Peer:
    seen_s: float
    answer: PeerAnswer | None = None
    is_lost: bool = False


class Group:
    """Peers go by their addresses. Times are seconds on any clock that does not step."""

    def __init__(
        self, addresses: Sequence[str], now_s: float, *, timeout_s: float, hold_s: float
    ) -> None:
        self._peers = {address: _Peer(now_s) for address in addresses}
        self._timeout_s = timeout_s
        self._hold_s = hold_s
        self._now_s = now_s

    def observe(
        self, now_s: float, answers: Mapping[str, PeerAnswer], problems: Mapping[str, str]
    ) -> list[Step]:
        """Takes each peer's latest answer, however old, and why its last try failed."""
        self._now_s, steps = now_s, []
        for address, peer in self._peers.items():
            if answer := answers.get(address):
                peer.answer, peer.seen_s = answer, answer.seen_s
            was_lost, peer.is_lost = peer.is_lost, now_s - peer.seen_s > self._timeout_s
            if peer.is_lost and not was_lost:
                cause = f" ({problems[address]})" if address in problems else ""
                hot = " It was critical." if peer.answer and peer.answer.needs_stop else ""
                reason = (
                    f"The peer {self._name(address)} has not answered for {self._timeout_s:g} s"
                    f"{cause}.{hot} This box goes on without it."
                )
                steps.append(Step("peer_lost", reason, subject=address))
            elif was_lost and not peer.is_lost:
                reason = f"The peer {self._name(address)} answers again."
                steps.append(Step("peer_back", reason, subject=address))
        return steps

    def answering(self) -> dict[str, bool]:
        return {name: bool(peer.answer and not peer.is_lost) for name, peer in self._peers.items()}

    def stop_reason(self) -> str | None:
        for address, answer in self._live().items():
            if answer.needs_stop:
                return f"The peer {self._name(address)} needs the group to stop: {answer.reason}"
        return None

    def waiting_for(self) -> list[str]:
        """The peers that keep a stopped group from starting."""
        names = []
        for address, peer in self._peers.items():
            if peer.answer is None:
                waits = not peer.is_lost
            else:
                # One that was lost while hot gets a hold's time, in case it is only restarting.
                is_recent = self._now_s - peer.seen_s <= self._timeout_s + self._hold_s
                waits = is_recent and not peer.answer.is_ready
            if waits:
                names.append(self._name(address))
        return names

    def clock_cap(self, lowest_mhz: int) -> Demand | None:
        caps = [
            (answer.clock_cap_mhz, address)
            for address, answer in self._live().items()
            if answer.clock_cap_mhz
        ]
        if not caps:
            return None
        cap_mhz, address = min(caps)
        why = f"the peer {self._name(address)} is capped, and the ranks wait for the slowest"
        return Demand(max(cap_mhz, lowest_mhz), why, drifts=True)

    def _live(self) -> dict[str, PeerAnswer]:
        peers = self._peers.items()
        return {address: peer.answer for address, peer in peers if peer.answer and not peer.is_lost}

    def _name(self, address: str) -> str:
        answer = self._peers[address].answer
        return answer.host if answer and answer.host else address
