"""From a camera's wavering reading to a state that does not flap."""

from collections import defaultdict

from unhaze.runtime.config.alarm import AlarmSettings
from unhaze.runtime.status.statistics import FOG_LEVELS, FogState

# Both are cut to the hold time. An outage counts once it is more than a reconnection.
OUTAGE_SECONDS = 10.0
# A camera that has just come up has no state to defend, and only its exposure must settle.
FIRST_SECONDS = 5.0
# A second in favour of the present state undoes this many against it. So a lorry that passes now and then
# delays an alarm but cannot prevent it, and a reading that sits on a threshold changes nothing.
RECOVERY = 3.0


def level_of(reading: float, settings: AlarmSettings, state: FogState) -> FogState:
    """A level is entered at its threshold, and kept down to `hysteresis` under that."""
    held = FOG_LEVELS.index(state) if state in FOG_LEVELS else 0
    thresholds = enumerate((settings.haze, settings.fog, settings.dense))
    return FOG_LEVELS[sum(reading >= least - settings.hysteresis * (i < held) for i, least in thresholds)]


class HeldState:
    """Takes what each look at a camera suggests, and changes once that has long gone against it."""

    def __init__(self, first_seconds: float = FIRST_SECONDS) -> None:
        self._first_seconds = first_seconds
        self.state: FogState = "unknown"
        self._doubt = self._outage = 0.0  # seconds
        self._suggested: dict[FogState, float] = defaultdict(float)  # seconds, since the doubt began

    def add(self, seen: FogState, seconds: float, hold: float) -> None:
        """`seconds` have passed since the last look."""
        self._outage = self._outage + seconds if seen == "offline" else 0.0
        if seen == "disabled" or (seen == "offline" and self._outage >= min(hold, OUTAGE_SECONDS)):
            self._enter(seen)
        elif seen == self.state:
            self._doubt -= RECOVERY * seconds
            if self._doubt <= 0:
                self._enter(seen)
        elif seen != "offline":
            self._doubt += seconds
            self._suggested[seen] += seconds
            is_first = self.state in ("unknown", "offline", "disabled")
            # A single look may not decide for the others, nor a view that has gone.
            is_usual = self._suggested[seen] == max(self._suggested.values())
            if is_usual and self._doubt >= (min(hold, self._first_seconds) if is_first else hold):
                self._enter(seen)

    def _enter(self, state: FogState) -> None:
        self.state, self._doubt = state, 0.0
        self._suggested.clear()
