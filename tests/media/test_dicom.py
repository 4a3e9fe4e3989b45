"""DICOM files as scanners write them."""

import io

import av
import cv2
import numpy as np
import pydicom
import pytest
from helpers import picture, put
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

from visionkit.errors import FileError
from visionkit.media.clips import read_clip
from visionkit.media.files import list_sources

CINE = np.stack([picture(seed)[..., 0] for seed in range(3)])


def region(box, spatial=1, kind=1, delta=0.02):
    item = pydicom.Dataset()
    item.RegionSpatialFormat, item.RegionDataType, item.PhysicalDeltaX, item.PhysicalDeltaY = (
        spatial,
        kind,
        delta,
        delta,
    )
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = 3
    item.RegionLocationMinX0, item.RegionLocationMinY0, item.RegionLocationMaxX1, item.RegionLocationMaxY1 = box
    return item


def dataset(pixels=CINE, regions=(), syntax=uid.ExplicitVRLittleEndian, **tags):
    content = pydicom.Dataset()
    content.SOPClassUID, content.Modality = uid.UltrasoundMultiFrameImageStorage, "US"
    content.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    content.SequenceOfUltrasoundRegions, content.file_meta.TransferSyntaxUID = list(regions), syntax
    content.update(tags)
    return content


def saved(content):
    file = io.BytesIO()
    content.save_as(file, enforce_file_format=True)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content):
        put(tmp_path / "scan.ima", content if isinstance(content, bytes) else saved(content))
        clips, frames = zip(*read_clip(list_sources(tmp_path).found["scan.ima"]), strict=True)
        return clips[0], np.stack(frames)[..., 0]

    return read


def screen(background=0, banner=None):
    """A fan of speckle with a sac in it, under a name. Returns the picture, and where the fan is."""
    fan = cv2.ellipse(np.zeros((240, 320), np.uint8), (160, 36), (190, 190), 0, 45, 135, 1, -1).astype(bool)
    pixels = np.where(fan, np.random.default_rng(0).rayleigh(60, fan.shape).clip(0, 255), background).astype(np.uint8)
    cv2.circle(pixels, (160, 150), 25, 0, -1)
    pixels[:30] = background if banner is None else banner
    for position in ((4, 12), (4, 26), (2, 60)):
        cv2.putText(pixels, "HWANG 4711", position, cv2.FONT_HERSHEY_SIMPLEX, 0.4, 0 if banner == 200 else 255)
    return pixels, fan


@pytest.mark.parametrize(("background", "banner"), [(0, None), (0, 60), (0, 200), (20, None)])
@pytest.mark.parametrize(
    "regions",
    [
        [],
        [region((0, 0, 319, 239))],
        [region((0, 228, 319, 239), spatial=4, kind=10)],
        [region((305, 40, 315, 140), kind=13)],
        [region((140, 100, 180, 140), kind=2)],
    ],
    ids=["none", "whole frame", "ECG", "grey bar", "colour box"],
)
def test_where_no_region_locates_the_scan_the_picture_does(read, regions, background, banner):
    pixels, fan = screen(background, banner)
    _, frames = read(dataset(np.stack([np.where(fan, 0, pixels), pixels]), regions))  # the probe starts in the air
    assert frames[:, :30].max() <= background and frames[:, 45:65, :90].max() <= background
    assert (frames[1] == pixels)[fan].mean() > 0.995


def test_only_the_tissue_region_is_shown(read):
    pixels, _ = screen()
    clip, (frame,) = read(dataset(pixels, [region((20, 34, 299, 229)), region((0, 0, 319, 29), spatial=4, kind=10)]))
    assert not frame[:34].any() and np.array_equal(frame[34:230, 20:300], pixels[34:230, 20:300]) and not clip.banner


def test_the_names_on_a_real_screen_without_regions_are_hidden(read):
    content = pydicom.dcmread(get_testdata_file("examples_jpeg2k.dcm", download=False))
    _, (frame,) = read(content)
    assert frame[:100].max() < 25 and np.array_equal(frame[110:335, 20:620], content.pixel_array[110:335, 20:620, 0])


@pytest.mark.parametrize("form", ["deflated", "no preamble", "prefix only", "bare implicit", "bare explicit"])
def test_files_that_are_not_laid_out_as_usual(read, form):
    content = saved(dataset(syntax=uid.DeflatedExplicitVRLittleEndian) if form == "deflated" else dataset())
    if form.startswith("bare"):
        bare, file = dataset(), io.BytesIO()
        del bare.file_meta
        bare.save_as(file, implicit_vr=form == "bare implicit", little_endian=True)
        content = file.getvalue()
    assert np.array_equal(read(content[{"no preamble": 132, "prefix only": 128}.get(form, 0) :])[1], CINE)


@pytest.mark.parametrize(
    ("syntax", "container", "codec"),
    [
        (uid.MPEG4HP41, "mp4", "libx264"),
        (uid.MPEG4HP41, "h264", "libx264"),
        (uid.MPEG2MPML, "mpeg2video", "mpeg2video"),
    ],
)
def test_video_compressed_cines(read, syntax, container, codec):
    video = io.BytesIO()
    with av.open(video, "w", format=container) as file:
        stream = file.add_stream(codec, 25)
        stream.cctx.height, stream.cctx.width = CINE.shape[1:]
        for pixels in CINE:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="gray")))
        file.mux(stream.encode())
    content = dataset(syntax=syntax, PixelData=encapsulate([video.getvalue()]), PixelSpacing=[0.2, 0.2])
    clip, frames = read(content)
    assert np.abs(frames.astype(int) - CINE).mean() < 6 and clip.mm_per_pixel == (0.2, 0.2)
    content.NumberOfFrames = 6
    with pytest.raises(FileError, match="holds 3 of its 6 frames"):
        read(content)


@pytest.mark.parametrize("offset", [0, -2048])
def test_one_grey_scale_serves_the_whole_clip(read, offset):
    grey = CINE.copy()
    grey[0] = grey[0] // 8 + 20
    stored = np.rint(grey * (4095 / 255) + offset).astype(np.int16 if offset else np.uint16)
    assert np.array_equal(read(dataset(stored))[1], grey)


def test_scales_that_differ_by_rounding_are_one(read):
    views = [region((0, 8, 47, 63)), region((48, 8, 95, 63), delta=float(np.float32(0.02)))]
    assert read(dataset(regions=views))[0].mm_per_pixel == pytest.approx((0.2, 0.2))


@pytest.mark.parametrize(
    ("tags", "rate"),
    [
        ({"FrameTimeVector": [0, 90, 110]}, 10),
        ({"FrameTime": 0.05}, 20),
        ({"FrameTime": 1e-9, "CineRate": 12}, 12),
        ({"FrameTime": 1e12}, 25),
        ({"FrameTime": -1, "RecommendedDisplayFrameRate": 15}, 15),
    ],
)
def test_the_frame_rate(read, tags, rate):
    assert read(dataset(**tags))[0].rate == pytest.approx(rate)


@pytest.mark.parametrize(
    ("syntax", "advice"),
    [(uid.HTJ2K, "pylibjpeg-openjpeg"), (uid.JPEGLosslessSV1, "python-gdcm"), (uid.JPEG2000MC, "cannot decode")],
)
def test_the_package_that_decodes_a_syntax_is_named(read, syntax, advice):
    with pytest.raises(FileError, match=advice):
        read(dataset(syntax=syntax, PixelData=encapsulate([b"00"] * 3)))
