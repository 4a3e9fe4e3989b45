import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
import torch
from helpers import exif, picture, put
from PIL import Image, ImageOps

from visionkit import VisionkitError
from visionkit.media.depth import read_depth
from visionkit.media.images import read_header, read_image, read_thumbnail
from visionkit.media.masks import read_mask
from visionkit.media.pixels import resize_image

RGB = picture(0)
GREY = np.asarray(Image.fromarray(RGB).convert("L"))


@pytest.mark.parametrize(
    ("name", "mode", "tolerance"),
    [
        *((name, "RGB", 0) for name in ("a.bmp", "a.png", "a.tiff", "a.webp")),
        *((name, "RGBA", 0) for name in ("a.png", "a.tif")),
        ("a.JPG", "RGB", 2),
        ("a.jpg", "CMYK", 2),
        ("a.tif", "CMYK", 1),
        *((name, mode, 0) for name in ("a.png", "a.bmp", "a.tif") for mode in "LP"),
        ("a.png", "LA", 0),
    ],
)
def test_one_picture_in_every_format(tmp_path, name, mode, tolerance):
    image = Image.fromarray(RGB).convert(mode)
    options = {"quality": 100, "subsampling": 0} if name.lower().endswith("jpg") else {"lossless": True}
    read = read_image(put(tmp_path / "초음파 é" / name, image, **options))
    assert np.abs(read.astype(int) - np.asarray(image.convert("RGB"))).mean() <= tolerance


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_16_bit_files_with_any_number_of_bits_used(tmp_path, bits, name):
    for plain, stored in ((RGB, RGB[..., ::-1]), (np.dstack([GREY] * 3), GREY)):
        cv2.imwrite(str(tmp_path / name), np.rint(stored / 255 * (2**bits - 1)).astype(np.uint16))
        assert np.array_equal(read_image(tmp_path / name), plain)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
def test_exif_rotation_is_pillows(tmp_path, orientation, name):
    path = put(tmp_path / name, RGB, exif=exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(path))
    assert read_header(path).size_wh == expected.size
    for source in (path, Image.open(path)):
        assert np.abs(read_image(source).astype(int) - np.asarray(expected)).mean() < 1
    thumbnail = np.asarray(expected.convert("L").resize((32, 32), Image.Resampling.BOX))
    assert np.abs(read_thumbnail(path, read_header(path)) - thumbnail).mean() < 2


def test_pictures_in_memory():
    tensor = torch.tensor(RGB).permute(2, 0, 1)
    for source in (
        RGB,
        RGB / 255,
        RGB.astype(np.float32),
        RGB.astype(int),
        tensor,
        tensor[None] / 255,
        Image.fromarray(RGB),
    ):
        assert np.array_equal(read_image(source), RGB)
    for bad in (None, np.zeros((2, 8, 8, 3)), torch.randn(3, 8, 8), np.full((8, 8), np.nan)):
        with pytest.raises(VisionkitError):
            read_image(bad)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.tif", "a.webp"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_a_file_cut_short_is_named(tmp_path, name, share):
    path = put(tmp_path / name, picture(0, (640, 480)))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    for read in (read_image, lambda path: read_thumbnail(path, read_header(path))):
        with pytest.raises(VisionkitError, match=f"{name}: is damaged"):
            read(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("side", "refused"), [(14_100, False), (14_200, True), (100_000, True)])
def test_the_pixel_limit_is_checked_on_the_header(tmp_path, side, refused):
    content = bytearray(put(tmp_path / "a.png", GREY).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path = put(tmp_path / "a.png", bytes(content))
    if refused:
        with pytest.raises(VisionkitError, match="200 megapixels"):
            read_image(path)
    else:
        assert read_header(path).size_wh == (side, side)


MILLIMETRES = np.linspace(800, 4000, 64 * 96).reshape(64, 96).round().astype(np.uint16)


@pytest.mark.parametrize("form", ["png", "tif", "float32 tif", "float64 tif", "npy", "array", "tensor", "pil"])
def test_depth_is_distance_at_full_precision_in_any_unit(tmp_path, form):
    source = {
        "array": MILLIMETRES,
        "tensor": torch.tensor(MILLIMETRES / 10)[None],
        "pil": Image.fromarray(MILLIMETRES),
    }.get(form)
    if source is None:
        source = tmp_path / f"a.{form[-3:]}"
        if form == "npy":
            np.save(source, MILLIMETRES / 1000)
        elif form.startswith("float"):
            tifffile.imwrite(source, (MILLIMETRES / 1000).astype(form.split()[0]))
        else:
            put(source, MILLIMETRES)
    np.testing.assert_allclose(read_depth(source), (4000.0 - MILLIMETRES) / 3200, atol=1e-6)


@pytest.mark.parametrize("hole", [0, np.nan, np.inf, -np.inf, -9999])
def test_holes_take_their_neighbours_depth_and_do_not_set_the_range(hole):
    holed = MILLIMETRES.astype(np.float32)
    holed[10:50, 40:44] = hole
    np.testing.assert_allclose(read_depth(holed), read_depth(MILLIMETRES), atol=0.04)
    assert not read_depth(np.full((8, 8), hole, np.float32)).any()


def test_65535_is_a_hole_unless_the_map_is_scaled_up_to_it():
    holed = MILLIMETRES.copy()
    holed[30:35, 40:45] = 65535
    np.testing.assert_allclose(read_depth(holed), read_depth(MILLIMETRES), atol=0.06)
    assert read_depth(np.array([[1, 65000, 65535]], np.uint16))[0].tolist() == pytest.approx([1, 535 / 65534, 0])


def test_8_bit_depth_keeps_its_zeros_and_a_coloured_one_is_refused(tmp_path):
    assert read_depth(np.array([[0, 51, 255]], np.uint8), polarity="near_bright")[0].tolist() == pytest.approx(
        [0, 0.2, 1]
    )
    with pytest.raises(VisionkitError, match="is in colour"):
        read_depth(put(tmp_path / "a.png", cv2.applyColorMap(GREY, cv2.COLORMAP_JET)))


def test_raw_kinect_frame(data):
    path = data / "rgbd_as_shipped/kinect/1_depth.png"
    raw, depth = np.asarray(Image.open(path)), read_depth(path)
    unclipped = (raw > 0) & (depth > 0) & (depth < 1)  # the farthest and nearest few do not set the range
    assert unclipped.sum() > 0.95 * (raw > 0).sum()
    assert np.corrcoef(raw[unclipped], depth[unclipped])[0, 1] == pytest.approx(-1)
    assert (depth[raw > 0].min(), depth[raw > 0].max()) == (0, 1)
    assert np.median(depth[raw == 0]) < 0.95


def test_masks_however_they_are_saved(tmp_path):
    soft = cv2.GaussianBlur(cv2.circle(np.zeros((64, 96), np.uint8), (40, 30), 20, 255, -1), (5, 5), 1)
    mask = soft > 128
    bits, black = mask.astype(np.uint8), np.zeros_like(soft)
    palette = Image.fromarray(bits).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0])
    forms = {
        "soft.png": soft,
        "ones.png": bits,
        "ones16.png": bits.astype(np.uint16),
        "full16.png": bits * np.uint16(65535),
        "bit.png": mask,
        "rgb.bmp": np.dstack([bits * 255] * 3),
        "red.png": np.dstack([bits * 255, black, black]),
        "palette.png": palette,
        "opaque.png": np.dstack([*[bits * 255] * 3, black + 255]),
        "cutout.png": np.dstack([black, black, black, soft]),
        "lossy.jpg": bits * 255,
    }
    for name, content in forms.items():
        assert np.array_equal(read_mask(put(tmp_path / name, content)), mask), name
    assert (read_mask(put(tmp_path / "soft_red.png", np.dstack([soft, black, black]))) != mask).sum() < 5
    assert not read_mask(put(tmp_path / "empty.jpg", black)).any()


def test_a_large_depth_map_is_thinned_without_changing_what_the_network_sees():
    large = cv2.resize(MILLIMETRES, (1920, 1080))
    large[300:340, 500:900] = 0
    thinned = read_depth(large, side=100)
    assert thinned.shape == (216, 213)
    assert np.abs(resize_image(thinned, (100, 100)) - resize_image(read_depth(large), (100, 100))).mean() < 0.005
    sparse = np.zeros_like(large)
    sparse[::10, ::9] = large[::10, ::9]
    assert np.array_equal(read_depth(sparse, side=100), read_depth(sparse))
