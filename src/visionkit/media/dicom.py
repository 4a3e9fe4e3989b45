"""DICOM stills and cines. Only the tags that describe the pixels are looked at."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from visionkit.errors import FileError, import_extra
from visionkit.media.footage import Clip, decode_video, first_plausible_rate
from visionkit.media.images import refuse_huge
from visionkit.media.pixels import to_rgb, used_bits
from visionkit.media.screens import find_surroundings

# DICOM's codes for an ultrasound region's spatial format, data type and unit.
_TWO_D, _UNSTATED, _TISSUE, _COLOUR_FLOW, _CENTIMETRES = 1, 0, 1, 2, 3
_CORNERS = "RegionLocationMinX0", "RegionLocationMinY0", "RegionLocationMaxX1", "RegionLocationMaxY1"
_ULTRASOUND = {"US", "IVUS", "OT", "SC", ""}  # modalities, with those that a screen capture may state
_SAME_SCALE = 0.01  # the relative difference up to which two views have one scale


def read_dicom(path: Path) -> Iterator[tuple[Clip, np.ndarray]]:
    """A clip's grey scale and the position of its scan may depend on all frames. It is then decoded twice."""
    tags, frames = _open(path)
    shown, located = _stated_scan(tags)
    clip = _describe(tags)._replace(banner=not located)
    search = not located and (tags.get("Modality") or "") in _ULTRASOUND
    inverted = tags.PhotometricInterpretation == "MONOCHROME1"
    low, full = 0.0, 255
    if search or tags.BitsAllocated != 8 or tags.get("PixelRepresentation") or _has_palette(tags):
        darkest, brightest = _extremes(frames())
        low = min(float(darkest.min()), 0)
        stored = tags.BitsStored if tags.BitsStored < 16 and not _has_palette(tags) else 1
        full = 1 if stored == tags.BitsAllocated == 1 else 2 ** max(stored, used_bits(brightest - low)) - 1

    def to_screen(pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype != np.uint8 or full != 255:
            pixels = np.rint((pixels - low) * (255 / full)).astype(np.uint8)
        return to_rgb(255 - pixels if inverted else pixels)

    if search:
        shown &= ~find_surroundings(to_screen(darkest if inverted else brightest).max(2) * shown)
    count = 0
    for count, pixels in enumerate(frames(), 1):  # noqa: B007
        yield clip, to_screen(pixels) * shown[..., None]  # scanners write names outside the scan
    if 0 < count < clip.length:
        raise FileError(path, f"is cut short: it holds {count} of its {clip.length} frames")


def _open(path: Path) -> tuple[Any, Callable[[], Iterator[np.ndarray]]]:
    """The tags, and a function that decodes the frames. Where pydicom can, it reads them from disk one by one."""
    pydicom = import_extra("pydicom", "video")
    uid = pydicom.uid

    def read(**options: Any) -> Any:
        with path.open("rb") as file:
            file.seek(4 if file.read(132).find(b"DICM") == 0 else 0)  # the prefix, without the preamble before it
            return pydicom.dcmread(io.BytesIO(file.read()) if file.tell() else file, force=True, **options)

    tags = read(stop_before_pixels=True)
    if not tags.get("Rows") and "SOPClassUID" in tags:
        raise FileError(path, "is a DICOM file that holds no picture")
    refuse_huge(path, (tags.Columns, tags.Rows))
    syntax = tags.file_meta.get("TransferSyntaxUID")
    if not syntax or not tags.preamble or syntax.is_deflated or syntax in uid.MPEGTransferSyntaxes:
        tags = read()
    if not syntax:
        implicit, little_endian = tags.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        syntax = tags.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit

    def video_frames() -> Iterator[np.ndarray]:
        _, *fragments = pydicom.encaps.generate_fragments(tags.PixelData)  # the first item is a table of offsets
        for _, pixels in decode_video(path, io.BytesIO(b"".join(fragments)), as_stored=True):
            yield pixels[: tags.Rows, : tags.Columns]

    def frames() -> Iterator[np.ndarray]:
        for pixels in pydicom.pixels.iter_pixels(tags if "PixelData" in tags else path):
            yield pydicom.pixels.apply_color_lut(pixels, tags)[..., :3] if _has_palette(tags) else pixels

    if syntax in uid.MPEGTransferSyntaxes:
        tags.BitsAllocated = tags.BitsStored = 8  # as they are decoded
        return tags, video_frames
    _require_plugin(path, syntax, tags.BitsStored)
    return tags, frames


def _require_plugin(path: Path, syntax: Any, bits: int) -> None:
    pydicom = import_extra("pydicom", "video")
    try:
        plugins = set(pydicom.pixels.get_decoder(syntax).available_plugins)
    except NotImplementedError:
        raise FileError(path, f"is stored as {syntax.name}, which pydicom cannot decode") from None
    packages = "python-gdcm"
    if syntax == pydicom.uid.JPEGExtended12Bit and bits > 8:
        plugins, packages = plugins & {"pylibjpeg"}, "pylibjpeg pylibjpeg-libjpeg"
    elif syntax in pydicom.uid.JPEG2000TransferSyntaxes:
        packages = "pylibjpeg pylibjpeg-openjpeg"
    if syntax.is_compressed and not plugins:
        raise FileError(path, f"is compressed as {syntax.name}, which needs another package: pip install {packages}")


def _has_palette(tags: Any) -> bool:
    return tags.PhotometricInterpretation == "PALETTE COLOR"


def _extremes(frames: Iterator[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's least and greatest value over the clip."""
    darkest = brightest = next(frames)
    with suppress(Exception):  # the second pass reports the damage, after it has given the frames before it
        for pixels in frames:
            darkest, brightest = np.minimum(darkest, pixels), np.maximum(brightest, pixels)
    return darkest, brightest


def _regions(tags: Any, *kinds: int) -> list[Any]:
    """The two-dimensional regions of these data types. ECG strips, spectra and grey bars are regions too."""
    return [
        region
        for region in tags.get("SequenceOfUltrasoundRegions") or ()
        if region.get("RegionSpatialFormat") == _TWO_D and (region.get("RegionDataType") or _UNSTATED) in kinds
    ]


def _boxes(regions: list[Any]) -> list[tuple[int, int, int, int]]:
    corners = ([region.get(name) or 0 for name in _CORNERS] for region in regions)
    return [(x1, y1, x2 + 1, y2 + 1) for x1, y1, x2, y2 in corners if x2 > x1 and y2 > y1]


def _was_resized(tags: Any) -> bool:
    boxes = _boxes(tags.get("SequenceOfUltrasoundRegions") or [])
    return any(x2 > tags.Columns + 1 or y2 > tags.Rows + 1 for _, _, x2, y2 in boxes)


def _stated_scan(tags: Any) -> tuple[np.ndarray, bool]:
    """(H, W) bool of where the tags allow the scan to be, and whether that leaves out the banner."""
    shown = np.ones((tags.Rows, tags.Columns), bool)
    if not _boxes(_regions(tags, _UNSTATED, _TISSUE)):
        return shown, False
    boxes = _boxes(_regions(tags, _UNSTATED, _TISSUE, _COLOUR_FLOW))
    top = min(y1 for _, y1, _, _ in boxes)
    if _was_resized(tags):  # names stand above the scan, whose other sides are now unknown
        top = round(top * min(tags.Columns / max(x2 for _, _, x2, _ in boxes), 1))
        if top < tags.Rows / 4:
            shown[:top] = False
        return shown, False
    shown[:] = False
    for x1, y1, x2, y2 in boxes:
        shown[y1:y2, x1:x2] = True
    return shown, top > 0.02 * tags.Rows


def _numbers(tags: Any, name: str) -> list[float]:
    """The positive, finite numbers in a tag, which may be missing or malformed."""
    with suppress(TypeError, ValueError):
        values = np.array(tags.get(name), float).ravel()
        return values[np.isfinite(values) & (values > 0)].tolist()
    return []


def _rate(tags: Any) -> float:
    times = [float(np.mean(own)) for name in ("FrameTimeVector", "FrameTime") if (own := _numbers(tags, name))]
    stated = _numbers(tags, "CineRate") + _numbers(tags, "RecommendedDisplayFrameRate")
    in_seconds = (1 / time for time in times if time < 1)  # some writers give seconds where milliseconds belong
    return first_plausible_rate(*(1000 / time for time in times), *stated, *in_seconds)


def _describe(tags: Any) -> Clip:
    clip = Clip(int(tags.get("NumberOfFrames") or 1), _rate(tags))
    if _was_resized(tags):
        return clip._replace(doubt="states a scale for a larger picture, so it was shrunk or cropped after the scan")
    scales: list[tuple[float, float]] = [
        (10 * abs(region.get("PhysicalDeltaX") or 0), 10 * abs(region.get("PhysicalDeltaY") or 0))
        for region in _regions(tags, _UNSTATED, _TISSUE, _COLOUR_FLOW)
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    scales = [scale for scale in scales if all(0 < side < math.inf for side in scale)]
    if not scales and len(spacing := _numbers(tags, "PixelSpacing")) == 2:
        scales = [(spacing[1], spacing[0])]  # the spacing of the rows comes first
    if scales and not np.allclose(scales, scales[0], rtol=_SAME_SCALE, atol=0):
        return clip._replace(doubt="shows several views at different scales")
    return clip._replace(mm_per_pixel=scales[0] if scales else None)
