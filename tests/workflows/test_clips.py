"""Video, DICOM and streams of frames, and what `predict` writes for them."""

import itertools
import json
from pathlib import Path

import av
import numpy as np
import pydicom
import pytest
from helpers import picture, put, read_csv, root_of
from PIL import Image
from pydicom.data import get_testdata_file

import visionkit
from visionkit.detection import read_dataset
from visionkit.media.clips import read_clip, writing_video
from visionkit.media.images import read_image
from visionkit.media.pixels import size_of

OWNER = "Hwang^Sow4711"


@pytest.fixture(scope="module")
def frames(sacs_run):
    """Two frames in which the model counts different numbers of sacs, the second of them some."""
    results = sorted(visionkit.load(sacs_run.dir).stream(root_of(sacs_run) / "images/val"), key=lambda x: x.count)
    assert results[0].count < results[-1].count
    return results[0], results[-1]


def put_video(path, pictures):
    with writing_video(Path(path), 20, size_of(pictures[0])) as add:
        for pixels in pictures:
            add(pixels)


def put_dicom(path, pixels, photometric="MONOCHROME2", bits=8, regions=(), **tags):
    content = pydicom.Dataset()
    content.SOPClassUID, content.PatientName, content.ResponsiblePerson = "1.2.840.10008.5.1.4.1.1.3.1", OWNER, OWNER
    content.set_pixel_data(np.ascontiguousarray(pixels), photometric, bits)
    content.SequenceOfUltrasoundRegions = [pydicom.Dataset() for _ in regions]
    for own, (x1, y1, x2, y2, across, down) in zip(content.SequenceOfUltrasoundRegions, regions, strict=True):
        own.RegionSpatialFormat, own.PhysicalUnitsXDirection, own.PhysicalUnitsYDirection = 1, 3, 3
        own.RegionLocationMinX0, own.RegionLocationMinY0, own.RegionLocationMaxX1, own.RegionLocationMaxY1 = (
            x1,
            y1,
            x2,
            y2,
        )
        own.PhysicalDeltaX, own.PhysicalDeltaY = across, down
    content.update(tags)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    content.save_as(path, enforce_file_format=True)
    return Path(path)


def test_a_video_gets_a_row_per_frame_a_row_per_clip_and_an_annotated_copy(sacs_run, frames, cli):
    few, many = frames
    put_video("clips/sow7_a.mp4", [few.image] * 3 + [many.image] + [few.image] * 5)
    put_video("clips/sow8_a.mp4", [many.image] * 3)
    put(Path("clips/sow8_b.png"), many.image)
    assert cli("predict", f"weights={sacs_run.dir}", "source=clips", "mm_per_pixel=0.5", "output=out").code == 0
    rows = read_csv("out/counts.csv")
    assert [row["frame"] for row in rows] == [*map(str, range(9)), "0", "1", "2", ""]
    groups = read_csv("out/groups.csv")
    assert [row["count"] for row in groups] == [rows[n]["count"] for n in (0, 9, 12)] and rows[3]["count"] > rows[0][
        "count"
    ]
    assert groups[1]["found"] == "True"
    with av.open("out/pictures/sow7_a.mp4") as video:
        assert (len(list(video.decode())), video.streams.video[0].average_rate) == (9, 20)
    best = next(row for row in read_csv("out/objects.csv") if row["file_name"] == "sow8_b.png")
    assert float(best["width_mm"]) == pytest.approx((many.boxes[0, 2] - many.boxes[0, 0]) / 2, abs=0.01)
    assert cli("predict", f"weights={sacs_run.dir}", "source=clips", r"group=sow\d+", "output=sows").code == 0
    assert [(row["group"], row["frames"]) for row in read_csv("sows/groups.csv")] == [("sow7", "9"), ("sow8", "4")]


def test_dicom_gives_millimetres_and_no_field_or_banner_reaches_an_output(sacs_run, frames, cli):
    grey = frames[1].image[..., 0].copy()
    grey[:6] = 255
    put_dicom("scanner/IM0001", np.stack([grey] * 2), regions=[(0, 8, 255, 223, 0.02, 0.03)])
    outcome = cli("predict", f"weights={sacs_run.dir}", "source=scanner", "labels=coco", "output=out")
    assert outcome.code == 0
    entry = json.loads(Path("out/detections.json").read_text())[0]
    assert (entry["width_mm"], entry["height_mm"]) == pytest.approx(np.multiply(entry["bbox"][2:], (0.2, 0.3)))
    written = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]
    assert not any(b"4711" in text and b"Hwang" in text for text in [*written, outcome.out.encode()])
    assert not read_image("out/labelled/images/IM0001/000001.png")[:8].any()


@pytest.mark.parametrize("kind", ["12 bits", "12 of 16 bits", "inverted", "rgb"])
def test_dicom_stills_are_read_as_the_plain_picture(kind, tmp_path):
    grey = picture(0)[..., 0]
    pixels, photometric, bits = {
        "12 bits": (np.rint(grey * (4095 / 255)).astype(np.uint16), "MONOCHROME2", 12),
        "12 of 16 bits": (np.rint(grey * (4095 / 255)).astype(np.uint16), "MONOCHROME2", 16),
        "inverted": (255 - grey, "MONOCHROME1", 8),
        "rgb": (np.dstack([grey] * 3), "RGB", 8),
    }[kind]
    ((clip, read),) = read_clip(put_dicom(tmp_path / "a.dcm", pixels, photometric, bits, PixelSpacing=[0.25, 0.5]))
    assert np.array_equal(read, np.dstack([grey] * 3)) and clip.mm_per_pixel == (0.5, 0.25)


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("name", ["sow 50%d.mp4", "pipe:7.mp4"])
def test_a_video_is_read_whatever_its_name_and_the_encoding_of_its_tags(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put_video(name, [picture(0)] * 3)
    saved = Path(name).read_bytes()
    assert b"VideoHandler" in saved
    Path(name).write_bytes(saved.replace(b"VideoHandler", "Sau Müller 7".encode("latin-1")))
    assert [frame.shape for _, frame in read_clip(Path(name))] == [picture(0).shape] * 3


def test_two_views_at_different_depths_have_no_scale(tmp_path):
    regions = [(0, 0, 47, 63, 0.01, 0.01), (48, 0, 95, 63, 0.02, 0.02)]
    ((clip, _),) = read_clip(put_dicom(tmp_path / "a.dcm", picture(0)[..., 0], regions=regions))
    assert clip.mm_per_pixel is None and "different scales" in clip.doubt


def test_pydicoms_real_cine_and_stills(sacs_run, cli):
    cine, model = get_testdata_file("examples_ybr_color.dcm", download=False), visionkit.load(sacs_run.dir)
    outcome = cli("predict", f"weights={sacs_run.dir}", f"source={cine}", "output=out")
    assert len(read_csv("out/counts.csv")) == 30 and Path("out/pictures/examples_ybr_color.mp4").exists()
    assert "was shrunk or cropped" in outcome.out  # its region is 595 pixels wide, and its frames 320
    assert "hidden by its look" in outcome.out
    with pytest.raises(visionkit.VisionkitError, match="stream"):
        model.predict(cine)
    for name, shape in (("rgb_color", (240, 320, 3)), ("palette", (350, 800, 3)), ("jpeg2k", (480, 640, 3))):
        result = model.predict(get_testdata_file(f"examples_{name}.dcm", download=False))
        assert result.image.shape == shape and result.frame is None and result.image.max() > 200


def test_damaged_clips_are_listed_after_the_others(sacs_run, frames, cli):
    put_video("clips/whole.mp4", [frames[0].image[:101, :99]] * 2)
    put(Path("clips/cut.mp4"), Path("clips/whole.mp4").read_bytes()[:900])
    put(Path("clips/list.mp4"), "ffconcat version 1.0\nfile whole.mp4\n")
    put(Path("clips/cut.dcm"), put_dicom("a.dcm", picture(0)[..., 0]).read_bytes()[:-99])
    outcome = cli("predict", f"weights={sacs_run.dir}", "source=clips", "output=out")
    assert outcome.code == 1 and all(name in outcome.err for name in ("cut.mp4", "list.mp4", "cut.dcm"))
    whole, *damaged = read_csv("out/groups.csv")
    assert (whole["group"], whole["complete"]) == ("whole.mp4", "True")
    assert [(row["verdict"], row["count"], row["complete"]) for row in damaged] == [("unusable", "", "False")] * 3
    assert "cut.mp4" in Path("out/report.html").read_text()


def test_an_endless_camera_that_reuses_its_buffer(sacs_run, frames):
    taken, buffer = [], frames[0].image.copy()

    def camera():
        for result in itertools.cycle(frames):
            taken.append(result.count)
            buffer[:] = result.image
            yield buffer

    results = itertools.islice(visionkit.load(sacs_run.dir).stream(camera(), batch_size=2), 4)
    assert [result.count for result in results] == taken


def test_a_batch_of_several_shapes_keeps_its_order(sacs_run, frames):
    model, images = visionkit.load(sacs_run.dir), [frames[1].image, frames[1].image[:100], frames[1].image[:, :90]] * 2
    for image, result in zip(images, model.stream(images), strict=True):
        np.testing.assert_allclose(result.boxes, model.predict(image).boxes, atol=1e-3)


@pytest.mark.parametrize("form", ["yolo", "coco"])
def test_predictions_written_as_labels_read_back_as_a_data_set(form, sacs_run, frames, cli):
    put(Path("scans/a/1.bmp"), frames[1].image)
    put(Path("scans/empty.png"), frames[1].image * 0)
    put_video("scans/clip.mp4", [frames[1].image] * 2)
    assert cli("predict", f"weights={sacs_run.dir}", "source=scans", f"labels={form}", "output=out").code == 0
    index = read_dataset("out/labelled")
    assert not list(index.problems) and len(index.samples) == 4 and list(index.classes) == ["sac"]
    np.testing.assert_allclose(index.samples[0].boxes, frames[1].boxes, atol=0.02)
    assert Path("out/labelled", "data.yaml" if form == "yolo" else "annotations.json").exists()
    assert "Model-labelled" in Path("out/labelled/README.md").read_text()


def test_saliency_gives_map_mask_cutout_and_overlay(lfss_run, cli):
    root = root_of(lfss_run) / "val"
    image = min((root / "RGB").iterdir())
    assert cli("predict", f"weights={lfss_run.dir}", f"source={image}", f"depth={root}/depth", "output=out").code == 0
    levels, mask, cutout = (np.asarray(Image.open(f"out/{x}/{image.stem}.png")) for x in ("maps", "masks", "cutouts"))
    assert np.array_equal(mask, 255 * (levels > 127)) and 0 < mask.mean() < 128
    assert np.array_equal(cutout[..., 3], levels) and np.array_equal(cutout[mask > 0, :3], read_image(image)[mask > 0])
    assert Path(f"out/pictures/{image.stem}.jpg").exists()
    put_video("a.mp4", [read_image(image)] * 2)
    assert "depth=none" in cli("predict", f"weights={lfss_run.dir}", "source=a.mp4", f"depth={root}/depth").err
    assert cli("predict", f"weights={lfss_run.dir}", "source=a.mp4", "depth=none", "output=clip").code == 0
    assert sorted(path.name for path in Path("clip/maps/a").iterdir()) == ["000000.png", "000001.png"]


def test_the_banner_of_a_cropped_dicom_file_is_hidden():
    path = get_testdata_file("examples_palette.dcm", download=False)  # its scan starts at row 60
    ((_, pixels),) = read_clip(Path(path))
    assert not pixels[:60].any() and pixels[60:80].any()
