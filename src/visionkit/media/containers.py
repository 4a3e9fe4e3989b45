"""Whether a video file ends before its container says that it does.

FFmpeg takes the end of the bytes for the end of the video. Stated durations and frame counts cannot tell instead:
whole files have dropped frames, edit lists, longer sound tracks, or no duration at all. The lengths in bytes can.
"""

import struct
from collections.abc import Callable
from typing import IO

_SLACK = 16  # bytes: some recorders count the header into the file's length
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def is_cut(file: IO[bytes], demuxer: str) -> bool:
    """`demuxer` is FFmpeg's name for the format. One that states no length, such as MPEG-TS, always counts as whole."""
    check, size = _CHECKS.get(demuxer.split(",")[0]), file.seek(0, 2)
    return check is not None and check(file, size)


def _read(file: IO[bytes], position: int, length: int) -> bytes:
    file.seek(position)
    return file.read(length)


def _mp4_is_cut(file: IO[bytes], size: int) -> bool:
    position, kind = 0, b""
    while position + 8 <= size:
        length, kind, long_length = struct.unpack(">I4sQ", _read(file, position, 16).ljust(16, b"\0"))
        length = long_length if length == 1 else length
        if length < 8:  # the box runs to the end of the file, or this is padding
            return False
        position += length
    # Cameras append data of their own, which is no box. A fragment's header must be followed by its frames.
    return kind == b"moof" or (position > size and kind in (b"mdat", b"moov"))


def _avi_is_cut(file: IO[bytes], size: int) -> bool:
    position = stated_end = 0
    while position + 8 <= size:
        kind, length = struct.unpack("<4sI", _read(file, position, 8))
        if not kind.replace(b" ", b"").isalnum():
            return position + _SLACK < stated_end
        unknown = length in (0, 0xFFFFFFFF)  # written to a pipe
        if kind == b"RIFF" and not unknown:
            stated_end = position + 8 + length
        position += 12 if kind == b"RIFF" or (kind == b"LIST" and unknown) else 8 + length + length % 2
    return max(position, stated_end) > size + _SLACK


def _matroska_is_cut(file: IO[bytes], size: int) -> bool:
    """Browsers and other live recorders state no length for the whole, but still do for each frame."""
    position = stated_end = 0
    while position < (stated_end or size):
        head = _read(file, position, 12)
        id_width = 9 - head[0].bit_length() if head else 9
        if id_width > 4 or head[id_width : id_width + 1] == b"\0":  # no element starts here
            return position + _SLACK < stated_end
        if len(head) <= id_width:
            return True
        width = 9 - head[id_width].bit_length()
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(head[id_width : id_width + width]) & unknown
        position += id_width + width
        if length != unknown and head.startswith(_MATROSKA_SEGMENT):
            stated_end = position + length if length else 0
        elif length != unknown:
            position += length
    return position > size


def _asf_is_cut(file: IO[bytes], size: int) -> bool:
    header = int.from_bytes(_read(file, 16, 8), "little")
    return header + int.from_bytes(_read(file, header + 16, 8), "little") > size + _SLACK


def _flv_is_cut(file: IO[bytes], size: int) -> bool:
    position = 13
    while position < size and (head := _read(file, position, 4))[0] in (8, 9, 18):  # sound, video or metadata
        position += 15 + int.from_bytes(head[1:])
    return position > size + 4  # some recorders leave out the last tag's trailing length


_CHECKS: dict[str, Callable[[IO[bytes], int], bool]] = {
    "asf": _asf_is_cut,
    "avi": _avi_is_cut,
    "flv": _flv_is_cut,
    "matroska": _matroska_is_cut,
    "mov": _mp4_is_cut,
}
