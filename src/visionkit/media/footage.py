"""Decoding a video into the frames that a player shows."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from PIL import ImageSequence

from visionkit.errors import FileError, import_extra
from visionkit.media.containers import is_cut
from visionkit.media.images import refuse_huge
from visionkit.media.signatures import open_image, open_video

DEFAULT_RATE = 25


class Clip(NamedTuple):
    """`length` is the number of frames, or 0 if the file does not say, and `rate` the frames a second.

    `mm_per_pixel` is across and down, and `doubt` says why a file's own scale is not used. `banner` is whether a
    scanner's text may still be in the frames, since the file does not say where its scan is.
    """

    length: int
    rate: float
    mm_per_pixel: tuple[float, float] | None = None
    doubt: str = ""
    banner: bool = False


def first_plausible_rate(*rates: Any) -> float:
    """
    >>> first_plausible_rate(None, 90_000, 30), first_plausible_rate(0)
    (30.0, 25.0)
    """
    return float(next((rate for rate in rates if rate and 0.1 <= float(rate) <= 500), DEFAULT_RATE))


def decode_video(path: Path, content: IO[bytes], as_stored: bool = False) -> Iterator[tuple[Clip, np.ndarray]]:
    """The RGB frames in the `content` of `path`: upright and with square pixels, unless wanted `as_stored`.

    A file that is cut short gives the frames that it has, and then an error.
    """
    av = import_extra("av", "video")
    with open_video(content) as file:
        if not file.streams.video:
            raise FileError(path, "holds no video")
        stream, demuxer, count = file.streams.best("video"), file.format.name, 0
        if stream.cctx is None:
            raise FileError(path, "is in a video codec that PyAV cannot decode")
        aspect = 1.0 if as_stored else float(stream.sample_aspect_ratio or 1)
        aspect = aspect if 1 / 8 <= aspect <= 8 else 1.0
        refuse_huge(path, (round(stream.cctx.width * max(aspect, 1)), stream.cctx.height))
        clip = Clip(stream.frames, first_plausible_rate(stream.average_rate, stream.guessed_rate))
        damage = None
        for packet in file.demux(stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError as error:
                if not count:  # a recording of a live stream starts between key frames
                    continue
                damage = error
                break
            for frame in frames:
                pixels = frame.to_ndarray(format="rgb24")
                yield clip, pixels if as_stored else _as_displayed(pixels, aspect, frame.side_data.get("DISPLAYMATRIX"))
                count += 1
        indexed_end = max((entry.pos + entry.size for entry in stream.index_entries), default=0)
    only_index_lost = demuxer == "avi" and 0 < clip.length <= count
    frames_lost = demuxer.startswith("mov") and indexed_end > content.seek(0, 2)
    if frames_lost or (is_cut(content, demuxer) and not only_index_lost):
        raise FileError(path, f"is cut short: the file ends after {count} frames, in the middle of the recording")
    if damage:
        raise damage


def decode_animation(path: Path, content: IO[bytes]) -> Iterator[tuple[Clip, np.ndarray]]:
    """The RGB frames of a GIF, WebP or PNG animation."""
    image = open_image(content)
    refuse_huge(path, image.size)
    length = getattr(image, "n_frames", 1)
    image.load()
    clip = Clip(length, first_plausible_rate(1000 / (image.info.get("duration") or 1)))
    for frame in ImageSequence.Iterator(image):
        yield clip, np.array(frame.convert("RGB"))


def _as_displayed(pixels: np.ndarray, aspect: float, display_matrix: Any) -> np.ndarray:
    """Stretch the width by the pixels' `aspect`, then turn and mirror. The matrix takes x, y to ax + cy, bx + dy."""
    height, width = pixels.shape[:2]
    if (shown_width := max(round(width * aspect), 1)) != width:
        pixels = cv2.resize(pixels, (shown_width, height), interpolation=cv2.INTER_LINEAR)
    if display_matrix is not None:
        a, b, _, c, d = np.frombuffer(display_matrix, np.int32)[:5].tolist()
        pixels, across, down = (pixels.swapaxes(0, 1), c, b) if abs(b) > abs(a) else (pixels, a, d)
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return np.ascontiguousarray(pixels)
