"""What labelling tools and other detectors add to a dataset."""

import numpy as np
import pytest
import tifffile
from helpers import boxes_of, coco, exif, messages, picture, put, read_boxes, voc, write_labels, write_set
from PIL import Image

from visionkit.detection import read_dataset

SAC, OTHER = ("sac", 12, 16, 36, 48), ("sac", 50, 20, 70, 30)
HALVES = [("sac", 12, 16, 20, 48), ("sac", 28, 16, 36, 48)]
LYING = ("sac", 8, 20, 40, 44)  # SAC, before a quarter turn
LINE = "0 0.25 0.5 0.25 0.5"


def export(kind, shapes):
    """A file's name and contents. A shape is a row of name and corners, with its rotation and its group."""
    if kind == "coco":
        content = coco({"a.png": [box for box, _, _ in shapes]}, {"_background_": 0, "sac": 1, "__ignore__": 2})
        for row, (_, rotation, group) in zip(content["annotations"], shapes, strict=True):
            row |= {"segmentation": [], "attributes": {"rotation": rotation, "group_id": group}}
        return "instances_default.json", content
    if kind == "datumaro":
        names = ["sac", "__ignore__"]
        rows = [
            {"type": "bbox", "label_id": names.index(n), "bbox": [a, b, c - a, d - b], "group": group}
            | {"attributes": {"rotation": rotation}}
            for (n, a, b, c, d), rotation, group in shapes
        ]
        categories = {"label": {"labels": [{"name": name} for name in names]}}
        return "default.json", {"categories": categories, "items": [{"id": "a", "annotations": rows}]}
    template = {
        "cvat": '<box label="{0}" xtl="{1}" ytl="{2}" xbr="{3}" ybr="{4}" rotation="{5}" group_id="{6}"/>',
        "voc": "<object><name>{0}</name><bndbox><xmin>{1}</xmin><ymin>{2}</ymin><xmax>{3}</xmax><ymax>{4}</ymax>"
        "</bndbox><attributes><attribute><name>rotation</name><value>{5}</value></attribute>"
        "<attribute><name>group_id</name><value>{6}</value></attribute></attributes></object>",
        "labelme 3": "<object><name>{0}</name><deleted>0</deleted><parts><hasparts/><ispartof>{7}</ispartof></parts>"
        "<polygon><pt><x>{1}</x><y>{2}</y></pt><pt><x>{3}</x><y>{4}</y></pt></polygon>"
        "<attributes>occluded=False, rotation={5}</attributes></object>",
    }[kind]
    body = "".join(template.format(*box, rotation, group, group or "") for box, rotation, group in shapes)
    if kind == "cvat":
        return "annotations.xml", f'<annotations><image name="a.png">{body}</image></annotations>'
    return "a.xml", f"<annotation>{body}</annotation>"


def read_one(root, name, content):
    put(root / "images/a.png", picture(0))
    put(root / name, content)
    return read_dataset(root)


@pytest.mark.parametrize("kind", ["coco", "cvat", "voc", "labelme 3", "datumaro"])
@pytest.mark.parametrize(
    "shapes",
    [[(LYING, 90, 0)], [(half, 0, 3) for half in HALVES], [(SAC, 0, 0), (("__ignore__", 0, 0, 9, 9), 0, 0)]],
    ids=["rotation", "group", "ignore"],
)
def test_rotations_groups_and_ignored_regions(tmp_path, kind, shapes):
    index = read_one(tmp_path, *export(kind, [*shapes, (OTHER, 0, 0)]))
    assert boxes_of(index) == {"a.png": [SAC, OTHER]} and list(index.classes) == ["sac"]


def test_labelme_joins_a_group_within_one_class(tmp_path):
    rows = [(HALVES[0], 0), (HALVES[1], 0), (("cyst", 1, 2, 9, 9), 0), (OTHER, None), (("__ignore__", 0, 0, 9, 9), 1)]
    shapes = [{"label": n, "points": [[a, b], [c, d]], "group_id": group} for (n, a, b, c, d), group in rows]
    assert boxes_of(read_one(tmp_path, "a.json", {"shapes": shapes})) == {"a.png": [SAC, ("cyst", 1, 2, 9, 9), OTHER]}


@pytest.mark.parametrize("minimal", [False, True])
def test_label_studio_turns_a_box_about_its_first_corner(tmp_path, minimal):
    value = {"x": 3600 / 96, "y": 1600 / 64, "width": 3200 / 96, "height": 2400 / 64, "rotation": 90}
    value["rectanglelabels"], size = ["sac"], {"original_width": 96, "original_height": 64}
    data = {"image": "/data/upload/1/0a1b2c3d-a.png"}
    task = {"data": data, "annotations": [{"result": [{"id": "x", "value": value, **size}]}]}
    task = {**data, "annotation_id": 1, "label": [value | size]} if minimal else task
    assert boxes_of(read_one(tmp_path, "project.json", [task])) == {"a.png": [SAC]}


@pytest.mark.parametrize("kind", ["yolo", "coco", "voc", "labelme", "cvat"])
def test_percent_encoded_names(tmp_path, kind):
    names = {"sow 1.png": "sow%201.png", "돼지.png": "%EB%8F%BC%EC%A7%80.png", "5%20.png": "5%20.png"}
    names |= {"a%20b.png": "a b.png", "c d.png": "0a1b2c3d-c%20d.png"}
    for seed, name in enumerate(names):
        put(tmp_path / "images" / name, picture(seed))
    write_labels(tmp_path / "labels", kind, {name: [SAC] for name in names.values()})
    assert read_boxes(tmp_path) == {name: [SAC] for name in names}


@pytest.mark.parametrize("kind", ["coco", "voc", "labelme", "cvat"])
def test_one_box_that_fits_only_the_upright_photograph_settles_the_others(tmp_path, kind):
    labels = {"a.jpg": [("sac", 10, 60, 40, 90)], "b.jpg": [SAC]}
    for seed, name in enumerate([*labels, "c.jpg"]):
        put(tmp_path / name, picture(seed), exif=exif(6))
    write_labels(tmp_path, kind, labels)
    assert read_boxes(tmp_path).items() >= labels.items()
    write_labels(tmp_path, kind, labels | {"c.jpg": [("sac", 60, 10, 90, 40)]})
    assert "those of b are in doubt" in messages(read_dataset(tmp_path).problems.errors)


@pytest.mark.parametrize("kind", ["coco", "voc", "labelme", "cvat"])
def test_boxes_in_fractions(tmp_path, kind):
    assert read_boxes(write_set(tmp_path, {"a.png": [("sac", 0.125, 0.25, 0.375, 0.75)]}, kind)) == {"a.png": [SAC]}
    write_set(tmp_path, {"a.png": [("sac", 0.8, 0.8, 1.2, 1.2)]}, kind)
    assert "centres" in messages(read_dataset(tmp_path).problems.errors)


def mask(first, second, dtype=np.uint8, ground=0):
    """Two objects that touch."""
    pixels = np.full((64, 96, *np.shape(first)), ground, dtype)
    pixels[16:48, 12:36], pixels[20:30, 36:70] = first, second
    return pixels


TOUCHING = [("object", 12, 16, 36, 48), ("object", 36, 20, 70, 30)]


def paletted(indices):
    image = Image.fromarray(indices).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[9] * 3 * 252, 224, 224, 192])
    return image


@pytest.mark.parametrize("ids", [(1, 300), (256, 257), (1000, 1001), (26001, 26002)])
@pytest.mark.parametrize(
    "form", ["uint16 png", "uint16 tif", "int32 tif", "uint32 tif", "int64 tif", "float32 tif", "int64 npy", "rgb png"]
)
def test_ids_above_255_stay_apart(tmp_path, form, ids):
    dtype, suffix = form.split()
    pixels = mask(*((id_ % 256, id_ // 256, 0) for id_ in ids)) if dtype == "rgb" else mask(*ids, dtype)
    put(tmp_path / "images/a.png", picture(0))
    (tmp_path / "masks").mkdir()
    {"png": put, "tif": tifffile.imwrite, "npy": np.save}[suffix](tmp_path / f"masks/a.{suffix}", pixels)
    assert sorted(read_boxes(tmp_path)["a.png"]) == TOUCHING


@pytest.mark.parametrize(("dtype", "void"), [("int8", -1), ("int16", -100), ("float32", np.nan), ("uint16", 65535)])
@pytest.mark.parametrize("suffix", ["npy", "tif"])
def test_void_is_no_object(tmp_path, suffix, dtype, void):
    pixels = mask(1, 2, dtype)
    pixels[50:] = void
    put(tmp_path / "images/a.png", picture(0))
    (tifffile.imwrite if suffix == "tif" else np.save)(tmp_path / f"images/a_mask.{suffix}", pixels)
    assert read_boxes(tmp_path) == {"a.png": TOUCHING}


@pytest.mark.parametrize(
    ("classes", "instances", "names"),
    [
        (
            "SegmentationClass",
            "SegmentationObject",
            {"labelmap.txt": "# a\nbackground:0,0,0::\nsac:128,0,0::\ncyst:0,128,0::"},
        ),
        ("SegmentationClass", "SegmentationObject", {"class_names.txt": "_background_\nsac\ncyst"}),
        ("masks/semantic", "masks/instance", {}),
        ("class_masks", "instance_masks", {}),
        ("semantic", "instances", {}),
        ("masks", "instances", {}),
    ],
)
def test_class_and_instance_masks_describe_the_same_objects(tmp_path, classes, instances, names):
    by_class, by_instance = mask(1, 1), mask(1, 2)
    by_class[2:10, 80:90], by_instance[2:10, 80:90] = 2, 3
    for pixels in (by_class, by_instance):
        pixels[16:48, 20:24], pixels[48:50, 12:36] = 0, 255  # one object in two parts, and a void outline
    put(tmp_path / "JPEGImages/a.jpg", picture(0))
    put(tmp_path / "SegmentationClassVisualization/a.jpg", picture(1))
    put(tmp_path / "Annotations/a.xml", voc([]))
    put(tmp_path / classes / "a.png", paletted(by_class))
    put(tmp_path / instances / "a.png", by_instance)
    for name, text in names.items():
        put(tmp_path / name, text)
    corners = [box[1:] for box in TOUCHING] + [(80, 2, 90, 10)]
    expected = [
        (name, *own) for name, own in zip(["sac", "sac", "cyst"] if names else ["object"] * 3, corners, strict=True)
    ]
    assert read_boxes(tmp_path) == {"JPEGImages/a.jpg": expected}


@pytest.mark.parametrize(
    "files",
    [
        {"runs/detect/predict2/labels/new.txt": LINE, "runs/detect/predict2/new.jpg": picture(7)},
        {"runs/detect/exp/labels/a.txt": "0 0.5 0.5 0.1 0.1", "runs/detect/exp/a.png": picture(7)},
        {"predictions/a.xml": voc([OTHER])},
        {"yolo_out/a.txt": "0 0.5 0.5 0.1 0.1 0.93"},
        {
            "found.json": coco({"a.png": []}, {"sac": 1})
            | {"annotations": [{"image_id": 7, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 0.9}]}
        },
    ],
)
def test_a_detectors_output_is_not_taken_for_labels(tmp_path, files):
    write_set(tmp_path, {"a.png": [SAC]})
    for name, content in files.items():
        put(tmp_path / name, content)
    index = read_dataset(tmp_path)
    assert boxes_of(index) == {"a.png": [SAC]} and "detector's output" in messages(index.problems)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "names:\n\t- sac", "data.yaml:2: is not valid YAML"),
        ("labelmap.txt", "sac:128;0;0::", "sac:128,0,0"),
    ],
)
def test_a_broken_list_of_names_is_the_only_error(tmp_path, name, text, message):
    put(tmp_path / name, text)
    label = ("labels/a.txt", LINE) if name == "data.yaml" else ("masks/a.png", mask(1, 2))
    (error,) = read_one(tmp_path, *label).problems.errors
    assert message in str(error)


def splits_of(root):
    index = read_dataset(root)
    assert all(boxes == [SAC] for boxes in boxes_of(index).values())
    return {sample.path.name: sample.split for sample in index.samples}


def test_a_yaml_that_lists_files(tmp_path):
    write_set(tmp_path, {name: [SAC] for name in ("a.png", "b.png", "c.png")})
    put(tmp_path / "data.yaml", "train: [images/a.png, ./images/b.png]\nval: images/c.png\nnames: [sac]")
    assert splits_of(tmp_path) == {"a.png": "train", "b.png": "train", "c.png": "val"}


@pytest.mark.parametrize(
    "text",
    [
        "path: ../v2\ntrain: images/train\nval: images/val",
        "path: {0}\ntrain: images/train\nval: images/val",
        "train: {0}/images/train\nval: ../v2/images/val",
    ],
)
def test_a_yaml_that_points_elsewhere(tmp_path, text):
    write_set(tmp_path / "v2", {"train/a.png": [SAC], "val/b.png": [SAC]})
    write_set(tmp_path / "unrelated", {"train/z.png": [OTHER]})
    file = put(tmp_path / "project/data.yaml", text.format(tmp_path / "v2") + "\nnames: [sac]")
    assert splits_of(file) == splits_of(file.parent) == {"a.png": "train", "b.png": "val"}
    write_set(file.parent, {"train/old.png": [SAC], "val/older.png": [SAC]})
    assert splits_of(file.parent) == {"old.png": "train", "older.png": "val"}
    if "path" in text:
        assert splits_of(file) == {"a.png": "train", "b.png": "val"}
        assert "both" in messages(read_dataset(file).problems.warnings)
