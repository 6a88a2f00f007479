"""From dehazed frames to recordings, servers and pipelines, any of which may stall or fail."""

from unhaze.runtime.config import endpoints
from unhaze.runtime.live.outputs.broadcasts import HlsOutput, RtmpOutput, SrtOutput
from unhaze.runtime.live.outputs.local import NumberedOutput, StdoutOutput
from unhaze.runtime.live.outputs.pipelines import PipelineOutput
from unhaze.runtime.live.outputs.publisher import Publisher
from unhaze.runtime.live.outputs.recording import Recorder
from unhaze.runtime.live.outputs.served import ServedOutput
from unhaze.runtime.live.outputs.sink import Output

OUTPUTS: dict[type[endpoints.Endpoint], type[Output]] = {
    endpoints.File: Recorder,
    endpoints.StandardOutput: StdoutOutput,
    endpoints.Numbered: NumberedOutput,
    endpoints.Rtsp: Publisher,
    endpoints.Rtmp: RtmpOutput,
    endpoints.Srt: SrtOutput,
    endpoints.Playlist: HlsOutput,
    endpoints.Gstreamer: PipelineOutput,
    endpoints.Served: ServedOutput,
}
