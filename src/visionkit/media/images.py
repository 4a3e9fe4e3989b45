"""Image files. The header is read first, so that a huge image is refused unread. OpenCV decodes the common formats,
since it is faster and keeps 16-bit colour, and Pillow the rest."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image

from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import replacing, why_unreadable
from visionkit.media.pixels import as_array, to_8_bit, to_rgb
from visionkit.media.signatures import open_image

MAX_PIXELS = 200_000_000
THUMBNAIL = 32

_OPENCV_FORMATS = {"BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP"}
_ARRAY_TYPES = np.int64, np.uint64, np.float16  # of TIFF files that only tifffile reads
_MAX_SIDES = {".jpg": 65_500, ".jpeg": 65_500, ".png": 1_000_000}
_JPEG_FRAMES, _JPEG_SCAN = (0xFFC0, 0xFFC2), 0xFFDA  # markers: baseline and progressive; the start of the pixels
_JPEG_TABLES = 0xFFE0, 0xFFDB, 0xFFC4, 0xFFDD, 0xFFFE  # and segments that say nothing of the size or orientation
_JPEG_END = b"\xff\xd9"
_JPEG_FILLER = b"".join(b"\x55" * 64 + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8)) * 2
_JPEG_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: cv2.IMREAD_GRAYSCALE,
}


class Header(NamedTuple):
    """What a file says of its picture: the size as stored, the EXIF orientation (1 is upright) and the format."""

    stored_wh: tuple[int, int]
    orientation: int = 1
    format: str = ""

    @property
    def size_wh(self) -> tuple[int, int]:
        """The size when upright."""
        width, height = self.stored_wh
        return (height, width) if self.orientation >= 5 else (width, height)

    @property
    def decoded_bytes(self) -> int:
        """The size of the pixels as 8-bit RGB."""
        return 3 * self.stored_wh[0] * self.stored_wh[1]


def is_out_of_memory(error: BaseException) -> bool:
    from_opencv = isinstance(error, cv2.error) and any(x in str(error) for x in ("Insufficient memory", "bad_alloc"))
    return from_opencv or isinstance(error, MemoryError)


def as_file_error(error: Exception, path: Path, fault: str) -> FileError:
    """A decoder's failure with its true cause, which is `fault` unless the error shows another."""
    if is_out_of_memory(error):
        fault = "could not be read: there is not enough memory"
    elif isinstance(error, Image.DecompressionBombError):
        fault = "is larger than Pillow reads in this format. Convert it to PNG"
    elif isinstance(error, OSError) and error.filename:
        fault = why_unreadable(path, error)
    return FileError(path, fault)


@contextmanager
def decoding(path: Path, fault: str = "is damaged or cut short") -> Iterator[None]:
    try:
        yield
    except VisionkitError:
        raise
    except Exception as error:  # decoders share no error type
        raise as_file_error(error, path, fault) from error


def read_header(path: Path) -> Header:
    with decoding(path, "is damaged, or is not an image"):
        header = _parse_header(path)
    refuse_huge(path, header.stored_wh)
    return header


def refuse_huge(path: Path, size_wh: tuple[int, int]) -> None:
    if size_wh[0] * size_wh[1] > MAX_PIXELS:
        raise FileError(path, f"is over the limit of {MAX_PIXELS // 10**6} megapixels")


def _parse_header(path: Path) -> Header:
    if path.suffix.lower() == ".npy":
        height, width = as_array(np.load(path, mmap_mode="r")).shape[:2]
        return Header((width, height), format="NPY")
    with path.open("rb") as file:
        start = file.peek(2)
        if size := _plain_jpeg_size(start):
            return Header(size, format="JPEG")
        if start[:2] in (b"II", b"MM"):  # Pillow lacks some of TIFF's number types
            page = tifffile.TiffFile(file).pages.first
            stored = Header((page.imagewidth, page.imagelength), page.tags.valueof("Orientation", 1))
            if page.dtype in _ARRAY_TYPES:
                return stored._replace(format="TIFF array")
            return Header(stored.size_wh, format="TIFF")  # OpenCV always turns a TIFF upright
        image = open_image(file)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
        kind = "JPEG" if image.format == "MPO" else str(image.format)
        return Header(image.size, orientation if orientation in range(1, 9) else 1, kind)


def _plain_jpeg_size(start: bytes) -> tuple[int, int] | None:
    """The size of a JPEG without EXIF data, from its first bytes. This takes a tenth of Pillow's time."""
    position, size = 2, None
    while start.startswith(b"\xff\xd8") and position + 9 <= len(start):
        marker, length, height, width = struct.unpack_from(">HHxHH", start, position)
        if marker == _JPEG_SCAN:
            return size
        if marker in _JPEG_FRAMES and start[position + 4] == 8 and width * height:
            size = width, height
        elif marker not in _JPEG_TABLES:
            break
        position += 2 + length
    return None


def turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A picture as stored → upright."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    rows, columns = (-1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::rows, ::columns])


def _decode(content: bytes, flags: int) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error as error:
        if is_out_of_memory(error):
            raise
        return None


def _decode_jpeg(content: bytes, flags: int) -> np.ndarray:
    """Some cameras leave the end marker out. Such a file is whole if no bytes after its end would change a pixel."""
    pixels = _decode(content, flags)
    if pixels is None:
        content = content.removesuffix(_JPEG_END[:1])
        closed, filled = (_decode_with_pillow(content + filler + _JPEG_END) for filler in (b"", _JPEG_FILLER))
        pixels = _decode(content + _JPEG_END, flags) if np.array_equal(closed, filled) else None
    if pixels is None:
        raise ValueError("the JPEG data ends early")
    return pixels


def _decode_with_pillow(content: bytes) -> np.ndarray:
    image = open_image(io.BytesIO(content))
    if image.mode == "L" or image.mode.startswith(("I", "F")):
        return np.array(image)
    return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def read_pixels(path: Path, header: Header | None = None) -> np.ndarray:
    """A file's upright pixels at full precision: (H, W), RGB (H, W, 3) or RGBA (H, W, 4)."""
    header = header or read_header(path)
    with decoding(path):
        if header.format == "NPY":
            return as_array(np.load(path))
        if header.format == "TIFF array":
            return turn(as_array(tifffile.imread(path, key=0)), header.orientation)
        content, decode = path.read_bytes(), _decode_jpeg if header.format == "JPEG" else _decode
        pixels = decode(content, cv2.IMREAD_UNCHANGED) if header.format in _OPENCV_FORMATS else None
        if pixels is None:  # OpenCV also lacks some of TIFF's compressions
            pixels = _decode_with_pillow(content)
        elif pixels.ndim == 3 and pixels.shape[2] >= 3:
            pixels = _swap(pixels) if pixels.dtype == np.uint8 else np.take(pixels, [2, 1, 0, 3][: pixels.shape[2]], 2)
        return turn(pixels, header.orientation)


def _swap(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def read_image(source: Any, header: Header | None = None) -> np.ndarray:
    """A path, PIL image, RGB array or tensor → upright RGB uint8 (H, W, 3)."""
    if not isinstance(source, str | Path):
        return to_rgb(as_array(source))
    pixels = read_pixels(Path(source), header)
    with decoding(Path(source)):
        try:
            return to_rgb(pixels[..., :3] if pixels.ndim == 3 else pixels)
        except VisionkitError as error:
            raise FileError(Path(source), str(error)) from error


def read_companion(path: Path, image: Header | None) -> tuple[np.ndarray, Header]:
    """The pixels of a mask or depth map. One that has the unrotated shape of its `image` is turned with it."""
    header = read_header(path)
    pixels = read_pixels(path, header)
    if image and image.orientation >= 5 and np.sign(np.diff(header.size_wh)) == np.sign(np.diff(image.stored_wh)) != 0:
        pixels = turn(pixels, image.orientation)
    return pixels, header


def read_thumbnail(path: Path, header: Header) -> np.ndarray:
    """A 32×32 grey float32 copy. It fails on any damage that `read_image` would fail on, in a fraction of the time."""
    with decoding(path):
        if header.format != "JPEG":
            grey = cv2.cvtColor(read_image(path, header), cv2.COLOR_RGB2GRAY)
            return cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA).astype(np.float32)
        factor = next((factor for factor in (8, 4, 2) if min(header.stored_wh) >= 1.5 * factor * THUMBNAIL), 1)
        flags = _JPEG_REDUCTIONS[factor] | cv2.IMREAD_IGNORE_ORIENTATION
        grey = _decode_jpeg(path.read_bytes(), flags).astype(np.float32)
    # The reduced picture's last row and column are partly padding, so the scale comes from the true size.
    fx, fy = (THUMBNAIL * factor / side for side in header.stored_wh)
    small = cv2.resize(grey, None, fx=fx, fy=fy, interpolation=cv2.INTER_AREA)
    return turn(small[:THUMBNAIL, :THUMBNAIL], header.orientation)


def encode(pixels: np.ndarray, suffix: str) -> bytes:
    """Grey, RGB or RGBA pixels as the contents of a ".png" or ".jpg" file."""
    height, width = pixels.shape[:2]
    if max(width, height) > (limit := _MAX_SIDES.get(suffix.lower(), MAX_PIXELS)):
        raise VisionkitError(f"a picture of {width}×{height} is too long for {suffix}, whose limit is {limit:,} a side")
    pixels = to_8_bit(pixels)
    encoded, content = cv2.imencode(suffix, _swap(pixels) if pixels.ndim == 3 else pixels)
    if not encoded:
        raise VisionkitError(f"a picture of {width}×{height} cannot be encoded as {suffix}")
    return content.tobytes()


def write_image(path: Path, pixels: np.ndarray) -> None:
    try:
        content = encode(pixels, path.suffix)
    except (VisionkitError, cv2.error) as error:
        raise FileError(path, f"could not be written: {str(error).strip()}") from error
    with replacing(path, sync=False) as scratch:
        scratch.write_bytes(content)
