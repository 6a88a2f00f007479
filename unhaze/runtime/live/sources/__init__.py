"""From a camera that may come and go to frames on one steady clock."""

from unhaze.runtime.config import endpoints
from unhaze.runtime.live.sources.broadcasts import RtmpSource, SrtSource
from unhaze.runtime.live.sources.cameras import DeviceSource, PipelineSource, RtspSource
from unhaze.runtime.live.sources.clips import ClipSource
from unhaze.runtime.live.sources.http import HttpSource
from unhaze.runtime.live.sources.source import Source

SOURCES: dict[type[endpoints.Endpoint], type[Source]] = {
    endpoints.File: ClipSource,
    endpoints.Demo: ClipSource,
    endpoints.StandardInput: ClipSource,
    endpoints.Numbered: ClipSource,
    endpoints.Rtsp: RtspSource,
    endpoints.Http: HttpSource,
    endpoints.Rtmp: RtmpSource,
    endpoints.Srt: SrtSource,
    endpoints.Device: DeviceSource,
    endpoints.Gstreamer: PipelineSource,
}
