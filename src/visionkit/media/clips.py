"""Video and DICOM files, frame by frame. Of a DICOM file, only the tags that describe its pixels are looked at."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visionkit.errors import FileError, VisionkitError, import_extra
from visionkit.media.files import VIDEO_SUFFIXES, replacing
from visionkit.media.images import refuse_huge
from visionkit.media.pixels import size_of, to_rgb, used_bits

_CONTAINERS = "mov,avi,matroska,asf,mpeg,mpegts"  # and no playlist, which could name other files or hosts
_CENTIMETRES, _TISSUE_2D = 3, 1  # DICOM's codes for an ultrasound region's unit and kind
DEFAULT_RATE = 25


class Clip(NamedTuple):
    """`length` is the number of frames, or 0 if the file does not say, and `rate` the frames a second.

    `mm_per_pixel` is across and down, and `doubt` says why a file's own scale is not used. `banner` is whether a
    scanner's text may still be in the frames.
    """

    length: int
    rate: float
    mm_per_pixel: tuple[float, float] | None = None
    doubt: str = ""
    banner: bool = False


def require_decoder(path: Path) -> None:
    """Fail now if this file would need a package that is not installed."""
    for package in ["av"] if path.suffix.lower() in VIDEO_SUFFIXES else ["pydicom", "av"]:
        import_extra(package, "video")


def read_clip(path: Path) -> Iterator[tuple[Clip, np.ndarray]]:
    """Each frame as upright RGB uint8, with what the file says of them all. One frame is in memory at a time."""
    is_video, frames = path.suffix.lower() in VIDEO_SUFFIXES, 0
    try:
        for item in _read_video(path) if is_video else _read_dicom(path):
            yield item
            frames += 1
    except VisionkitError:
        raise
    except Exception as error:  # the decoders share no error type, and their messages may quote a DICOM field
        kind = "video" if is_video else "DICOM image"
        raise FileError(path, f"is damaged after {frames} frames" if frames else f"is no readable {kind}") from error
    if not frames:
        raise FileError(path, "holds no frame")


def _read_video(path: Path) -> Iterator[tuple[Clip, np.ndarray]]:
    av = import_extra("av", "video")
    with av.open(path, options={"format_whitelist": _CONTAINERS}) as file:
        stream = file.streams.video[0]
        refuse_huge(path, (stream.cctx.width, stream.cctx.height))
        clip = Clip(stream.frames, float(stream.average_rate or DEFAULT_RATE))
        for frame in file.decode(stream):
            yield clip, np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))


def _read_dicom(path: Path) -> Iterator[tuple[Clip, np.ndarray]]:
    pydicom = import_extra("pydicom", "video")
    tags = pydicom.dcmread(path, stop_before_pixels=True)
    refuse_huge(path, (tags.Columns, tags.Rows))
    if not pydicom.pixels.get_decoder(syntax := tags.file_meta.TransferSyntaxUID).is_available:
        raise FileError(path, f"is compressed as {syntax.name}, which needs another package: pip install python-gdcm")
    (clip, scans), bits = _describe(tags), tags.BitsStored if tags.BitsStored < 16 else 8
    for pixels in pydicom.pixels.iter_pixels(path):
        if tags.PhotometricInterpretation == "PALETTE COLOR":
            pixels = pydicom.pixels.apply_color_lut(pixels, tags)[..., :3]
        if pixels.dtype != np.uint8:  # 16 stored bits are often not all used. The scale never follows a dark frame
            pixels = pixels.astype(np.int64) - min(int(pixels.min()), 0)
            bits = max(bits, used_bits(pixels))
            pixels = np.rint(pixels * (255 / (2**bits - 1))).astype(np.uint8)
        pixels = to_rgb(255 - pixels if tags.PhotometricInterpretation == "MONOCHROME1" else pixels)
        shown = np.zeros_like(pixels) if scans else pixels  # scanners write names outside the scan
        for x1, y1, x2, y2 in scans:
            shown[y1:y2, x1:x2] = pixels[y1:y2, x1:x2]
        yield clip, shown


def _describe(tags: Any) -> tuple[Clip, Sequence[tuple[int, int, int, int]]]:
    """The clip, and the x1, y1, x2, y2 of the parts of a frame that the scanner says are its scan."""
    regions = tags.get("SequenceOfUltrasoundRegions") or ()
    scales = {
        (10 * abs(region.PhysicalDeltaX), 10 * abs(region.PhysicalDeltaY))
        for region in regions
        if region.get("RegionSpatialFormat") == _TISSUE_2D
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    }
    scans = tuple(
        (own.RegionLocationMinX0, own.RegionLocationMinY0, own.RegionLocationMaxX1 + 1, own.RegionLocationMaxY1 + 1)
        for own in regions
    )
    if not scales and tags.get("PixelSpacing"):
        scales = {(float(tags.PixelSpacing[1]), float(tags.PixelSpacing[0]))}  # the spacing of the rows comes first
    milliseconds = float(tags.get("FrameTime") or 0)
    rate = 1000 / milliseconds if milliseconds > 0 else float(tags.get("CineRate") or DEFAULT_RATE)
    clip = Clip(int(tags.get("NumberOfFrames") or 1), rate, banner=not scans)
    if any(x2 > tags.Columns + 1 or y2 > tags.Rows + 1 for _, _, x2, y2 in scans):
        doubt = "states a scale for a larger picture, so it was shrunk or cropped after the scan"
        shrunk = min(tags.Columns / max(x2 for _, _, x2, _ in scans), 1)
        # Names stand above the scan, whose other sides are now unknown.
        top = round(shrunk * min(y1 for _, y1, _, _ in scans))
        below_banner = 0, top if top < tags.Rows / 4 else 0, tags.Columns, tags.Rows
        return clip._replace(doubt=doubt, banner=True), [below_banner]
    if len(scales) > 1:
        return clip._replace(doubt="shows several views at different scales"), scans
    return clip._replace(mm_per_pixel=next((scale for scale in scales if min(scale) > 0), None)), scans


@contextmanager
def writing_video(path: Path, rate: float, size_wh: tuple[int, int]) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds an RGB frame to an MP4 file."""
    av = import_extra("av", "video")
    with replacing(path, sync=False) as scratch, av.open(scratch, "w", format="mp4") as file:
        # FFmpeg's own encoder, since that of H.264 is under the GPL.
        stream = file.add_stream("mpeg4", Fraction(rate).limit_denominator(100), {"qmin": "2", "qmax": "3"})
        stream.cctx.width, stream.cctx.height = (side + side % 2 for side in size_wh)  # players need even sides

        def write(pixels: np.ndarray) -> None:
            width, height = size_of(pixels)
            even = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0))) if width % 2 or height % 2 else pixels
            file.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))

        yield write
        file.mux(stream.encode())
