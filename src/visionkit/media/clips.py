"""Video and DICOM files, frame by frame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from visionkit.errors import FileError, VisionkitError, import_extra
from visionkit.media.dicom import read_dicom
from visionkit.media.files import ANIMATION_SUFFIXES, DICOM_SUFFIXES, replacing
from visionkit.media.footage import Clip, decode_animation, decode_video
from visionkit.media.images import as_file_error
from visionkit.media.pixels import size_of
from visionkit.media.signatures import holds_dicom


def _is_dicom(path: Path) -> bool:
    return path.suffix.lower() in DICOM_SUFFIXES or holds_dicom(path)


def require_decoder(path: Path) -> None:
    """Fail now if this file would need a package that is not installed."""
    for package in ["pydicom", "av"] if _is_dicom(path) else ["av"]:
        import_extra(package, "video")


def read_clip(path: Path) -> Iterator[tuple[Clip, np.ndarray]]:
    """Each frame as upright RGB uint8, with what the file says of them all. One frame is in memory at a time.

    A damaged file gives the frames before the damage, and then a `FileError`.
    """
    is_dicom, frames = _is_dicom(path), 0
    try:
        for item in read_dicom(path) if is_dicom else _read_video(path):
            yield item
            frames += 1
    except VisionkitError:
        raise
    except Exception as error:  # its own message may quote a DICOM field
        unreadable = f"is no readable {'DICOM image' if is_dicom else 'video'}. It may be damaged or cut short"
        raise as_file_error(error, path, f"is damaged after {frames} frames" if frames else unreadable) from error
    if not frames:
        raise FileError(path, "holds no frame")


def _read_video(path: Path) -> Iterator[tuple[Clip, np.ndarray]]:
    with path.open("rb") as content:
        yield from (decode_animation if path.suffix.lower() in ANIMATION_SUFFIXES else decode_video)(path, content)


@contextmanager
def writing_video(path: Path, rate: float, size_wh: tuple[int, int]) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds an RGB frame to an MP4 file or, by the suffix, to a WebM file, which browsers play."""
    av = import_extra("av", "video")
    container, codec, options = "mp4", "mpeg4", {"qmin": "2", "qmax": "3"}  # H.264's encoder is under the GPL
    if path.suffix == ".webm":
        container, codec = "webm", "libvpx"
        options = {"deadline": "realtime", "cpu-used": "-8", "b": "800k", "crf": "20", "g": "50"}
        options["threads"] = "1"  # its threads spin while they wait, on the cores that the network needs
    with replacing(path, sync=False) as scratch, av.open(scratch, "w", format=container) as file:
        stream = file.add_stream(codec, Fraction(rate).limit_denominator(100), options)
        stream.cctx.width, stream.cctx.height = (side + side % 2 for side in size_wh)  # players need even sides

        def write(pixels: np.ndarray) -> None:
            width, height = size_of(pixels)
            even = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0))) if width % 2 or height % 2 else pixels
            try:
                packets = stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24"))
            except av.FFmpegError as error:
                raise FileError(path, f"could not be written: frames of {width}×{height} cannot be encoded") from error
            file.mux(packets)

        yield write
        file.mux(stream.encode())
