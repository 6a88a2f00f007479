"""Converting sound whose format, channels or rate change midway, as in a broadcast or joined recordings."""

import av


class Resampler:
    def __init__(self, form: str, layout: str, rate: int) -> None:
        self._target, self._source = (form, layout, rate), ("", "", 0)
        self._resampler = av.AudioResampler(*self._target)

    def convert(self, samples: av.AudioFrame | None) -> list[av.AudioFrame]:
        """None gives what is held back."""
        source, held = (samples.format.name, samples.layout.name, samples.rate) if samples else None, []
        if source and source != self._source:
            held = self._resampler.resample(None)
            self._source, self._resampler = source, av.AudioResampler(*self._target)
        return held + self._resampler.resample(samples)
