"""What a file holds, judged by its contents. Scanners and recorders choose their extensions freely."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageFile, UnidentifiedImageError

from visionkit.errors import import_extra

# No playlist format is among these, since a playlist could name other files or hosts.
_CONTAINERS = "asf,avi,dhav,dv,flv,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,rm,yuv4mpegpipe"
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}  # Pillow only names these, or runs another program
_HEIF_BRANDS = {b"avif", b"heic", b"heix", b"mif1", b"msf1"}  # tiled photographs, in the container of a video


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """`Image.open` without Pillow's limit on pixels, which is lower than ours and is set for the whole process."""
    start = file.read(16)
    for kind in _pillow_formats():
        factory, accepts = Image.OPEN[kind]
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # how a plugin says "not my format"
            if kind not in _NOT_PICTURES and (accepts is None or accepts(start) is True):
                file.seek(0)
                return factory(file, "")
    raise UnidentifiedImageError


def _pillow_formats() -> Iterator[str]:
    """The common formats come first, so that the other plugins are seldom imported."""
    Image.preinit()
    yield from ("JPEG", "PNG", "BMP")
    Image.init()
    yield from Image.ID


def open_video(content: IO[bytes]) -> Any:
    return import_extra("av", "video").open(content, "r", options={"format_whitelist": _CONTAINERS})


def holds_image(path: Path, animated: bool = False) -> bool:
    """Whether Pillow knows the file, and, if `animated` is asked for, finds several frames in it."""
    with suppress(Exception), path.open("rb") as file:  # a parser can fail anywhere in a file of another kind
        image = open_image(file)
        return getattr(image, "is_animated", False) or not animated
    return False


def holds_dicom(path: Path) -> bool:
    """A file without DICOM's preamble starts with an element of group 2 or 8, whose type or length is plausible."""
    start = _start(path)
    if len(start) < 132 or start[128:] == b"DICM" or start.startswith(b"DICM"):
        return len(start) == 132
    group, element, length = struct.unpack_from("<HHI", start)
    return group in (2, 8) and element <= 0x20 and (start[4:6] in (b"CS", b"DA", b"OB", b"UI", b"UL") or length <= 128)


def holds_video(path: Path) -> bool:
    """Whether PyAV is installed and finds moving pictures. The cover of a sound file does not count."""
    if not (start := _start(path)) or start[8:12] in _HEIF_BRANDS or not find_spec("av"):
        return False
    with suppress(Exception), path.open("rb") as content, open_video(content) as file:
        cover = import_extra("av", "video").stream.Disposition.attached_pic
        return any(stream.cctx.width and not stream.disposition & cover for stream in file.streams.video)
    return False


def _start(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)
    return b""
