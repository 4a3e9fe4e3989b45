"""Image files. Pillow and tifffile read the header, so that a huge image is refused unread; OpenCV decodes."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image

from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import replacing
from visionkit.media.pixels import as_array, to_8_bit, to_rgb

MAX_PIXELS = 200_000_000
THUMBNAIL = 32
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is lower than a phone's largest photographs
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_JPEG_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: cv2.IMREAD_GRAYSCALE,
}
_TOO_LARGE = f"is over the limit of {MAX_PIXELS // 10**6} megapixels"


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


def read_header(path: Path) -> Header:
    try:
        header = _parse_header(path)
    except Image.DecompressionBombError as error:
        raise FileError(path, _TOO_LARGE) from error
    except Exception as error:  # a damaged header can fail anywhere in its parser
        raise FileError(path, getattr(error, "strerror", None) or "is damaged, or is not an image") from error
    refuse_huge(path, header.stored_wh)
    return header


def refuse_huge(path: Path, size_wh: tuple[int, int]) -> None:
    if size_wh[0] * size_wh[1] > MAX_PIXELS:
        raise FileError(path, _TOO_LARGE)


def _parse_header(path: Path) -> Header:
    if path.suffix.lower() == ".npy":
        height, width = as_array(np.load(path, mmap_mode="r")).shape[:2]
        return Header((width, height), format="NPY")
    with path.open("rb") as file:
        if file.peek(2)[:2] in (b"II", b"MM"):  # Pillow lacks some of TIFF's number types
            page = tifffile.TiffFile(file).pages.first
            stored = Header((page.imagewidth, page.imagelength), page.tags.valueof("Orientation", 1))
            return Header(stored.size_wh, format="TIFF")  # OpenCV always turns a TIFF upright
        image = Image.open(file, formats=("JPEG", "PNG", "BMP", "WEBP", "PPM"))
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
        kind = "JPEG" if image.format == "MPO" else str(image.format)
        return Header(image.size, orientation if orientation in range(1, 9) else 1, kind)


def turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A picture as stored → upright."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    rows, columns = (-1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::rows, ::columns])


def _decode(path: Path, flags: int) -> np.ndarray:
    try:
        pixels = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise FileError(path, "is damaged or cut short")
    return pixels


def read_pixels(path: Path, header: Header | None = None) -> np.ndarray:
    """A file's upright pixels at full precision: (H, W), RGB (H, W, 3) or RGBA (H, W, 4)."""
    header = header or read_header(path)
    if header.format == "NPY":
        return as_array(np.load(path))
    pixels = _decode(path, cv2.IMREAD_UNCHANGED)
    if pixels.ndim == 3 and pixels.shape[2] >= 3:
        pixels = np.take(pixels, [2, 1, 0, 3][: pixels.shape[2]], 2) if pixels.dtype != np.uint8 else _swap(pixels)
    return turn(pixels, header.orientation)


def _swap(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def read_image(source: Any, header: Header | None = None) -> np.ndarray:
    """A path, PIL image, RGB array or tensor → upright RGB uint8 (H, W, 3)."""
    if not isinstance(source, str | Path):
        return to_rgb(as_array(source))
    pixels = read_pixels(Path(source), header)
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
    if header.format != "JPEG":
        grey = cv2.cvtColor(read_image(path, header), cv2.COLOR_RGB2GRAY)
        return cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA).astype(np.float32)
    factor = next((factor for factor in (8, 4, 2) if min(header.stored_wh) >= 1.5 * factor * THUMBNAIL), 1)
    grey = _decode(path, _JPEG_REDUCTIONS[factor] | cv2.IMREAD_IGNORE_ORIENTATION).astype(np.float32)
    # The reduced picture's last row and column are partly padding, so the scale comes from the true size.
    fx, fy = (THUMBNAIL * factor / side for side in header.stored_wh)
    small = cv2.resize(grey, None, fx=fx, fy=fy, interpolation=cv2.INTER_AREA)
    return turn(small[:THUMBNAIL, :THUMBNAIL], header.orientation)


def encode(pixels: np.ndarray, suffix: str) -> bytes:
    """Grey, RGB or RGBA pixels as the contents of a ".png" or ".jpg" file."""
    pixels = to_8_bit(pixels)
    return cv2.imencode(suffix, _swap(pixels) if pixels.ndim == 3 else pixels)[1].tobytes()


def write_image(path: Path, pixels: np.ndarray) -> None:
    with replacing(path, sync=False) as scratch:
        scratch.write_bytes(encode(pixels, path.suffix))
