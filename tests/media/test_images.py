"""Unusual image files, and the limits on memory."""

import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest
from helpers import exif, picture, put
from PIL import Image, ImageOps

from visionkit.data import index as indexing
from visionkit.errors import FileError
from visionkit.media.files import find_sources
from visionkit.media.images import Header, read_header, read_image, read_thumbnail, write_image

RGB = picture(0, (320, 240))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", {}) for suffix in ("gif", "jp2", "tga", "pcx", "jpe", "dib", "sgi")),
        ("a.avif", {"exif": exif(6)}),
        ("a.tif", {"compression": "lzma"}),
        ("IMG0001", {"format": "PNG"}),
    ],
)
def test_what_pillow_reads_is_found_and_read(tmp_path, name, options):
    expected = ImageOps.exif_transpose(Image.open(put(tmp_path / name, RGB, **options))).convert("RGB")
    assert np.abs(read_image(find_sources(tmp_path)[name]).astype(int) - expected).mean() < 1


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_that_lacks_only_its_end_marker_is_whole(tmp_path, options):
    path = put(tmp_path / "a.jpg", RGB, **options)
    content, header = path.read_bytes(), read_header(path)
    pixels, thumbnail = read_image(path), read_thumbnail(path, header)
    for missing in (1, 2):
        put(path, content[:-missing])
        assert np.array_equal(read_image(path), pixels) and np.array_equal(read_thumbnail(path, header), thumbnail)
    for end in (len(content) - 40, max(content.find(b"\xff\xd5"), len(content) // 3)):
        with pytest.raises(FileError, match="cut short"):
            read_image(put(path, content[:end]))


def test_a_picture_that_cannot_be_encoded_leaves_no_file(tmp_path):
    with pytest.raises(FileError, match="70000×20"):
        write_image(tmp_path / "a.jpg", np.zeros((20, 70_000, 3), np.uint8))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [MemoryError(), cv2.error("(-4:Insufficient memory) Failed to allocate")])
def test_running_out_of_memory_is_not_called_damage(tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(cv2, "imdecode", fail)
    with pytest.raises(FileError, match="not enough memory"):
        read_image(put(tmp_path / "a.png", RGB))


def test_huge_images_are_scanned_one_at_a_time(tmp_path, monkeypatch):
    alone, overlaps = threading.Lock(), []

    def decode(*_):
        overlaps.append(alone.locked())
        with alone:
            time.sleep(0.001)
        return np.zeros((32, 32), np.float32)

    monkeypatch.setattr(indexing.os, "cpu_count", lambda: 8)
    monkeypatch.setattr(indexing, "read_header", lambda _: Header((12_000, 9_000)))
    monkeypatch.setattr(indexing, "read_thumbnail", decode)
    indexing.Index(tmp_path, [indexing.Sample(tmp_path, str(n)) for n in range(200)]).scan()
    assert overlaps == [False] * 200


def test_pillows_limit_is_left_alone():
    code = (
        "import PIL.Image as i; a = i.MAX_IMAGE_PIXELS; import visionkit.media.images; assert i.MAX_IMAGE_PIXELS == a"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
