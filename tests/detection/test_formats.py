import json
import shutil
import unicodedata

import numpy as np
import pytest
from helpers import FORMATS, boxes_of, coco, exif, messages, picture, put, read_boxes, voc, write_labels, write_set
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from visionkit.detection import read_dataset
from visionkit.media.images import read_image

SAC = ("sac", 12, 16, 36, 48)
LINE = "0 0.25 0.5 0.25 0.5"
LABELS = {"a.png": [SAC, ("cyst", 50, 2, 90, 30)], "b.png": [SAC]}


def one_image(root, name, content, names="sac"):
    put(root / "images/a.png", picture(0))
    put(root / "labels/classes.txt", names)
    put(root / "labels" / name, content)
    return read_dataset(root)


@pytest.mark.parametrize("labels", ["yolo", "coco.json", "voc", "labelme", "cvat.xml", None])
def test_five_tools_exports_give_the_same_16_boxes(data, labels):
    root = data / "formats"
    source = json.loads((root / "coco.json").read_text())
    names, files = (
        {row["id"]: row[key] for row in source[table]}
        for table, key in (("categories", "name"), ("images", "file_name"))
    )
    found = read_boxes(root, labels and root / labels)
    assert sum(map(len, found.values())) == len(source["annotations"]) == 16
    for row in source["annotations"]:
        x, y, width, height = row["bbox"]
        assert any(
            name == names[row["category_id"]] and np.allclose(corners, (x, y, x + width, y + height), atol=1)
            for name, *corners in found[files[row["image_id"]]]
        )


corners = st.tuples(st.integers(0, 45), st.integers(0, 30), st.integers(46, 96), st.integers(31, 64))
box = st.tuples(st.sampled_from(["sac", "태낭", "a <b> & 'c'", "=SUM(A1)", "01"]), corners).map(lambda b: (b[0], *b[1]))


@pytest.mark.parametrize("kind", FORMATS)
@given(
    st.dictionaries(
        st.sampled_from(["1.png", "a.b.jpg", "돼지 1,[x].bmp"]), st.lists(box, max_size=4, unique=True), min_size=1
    )
)
def test_written_boxes_are_read_back(tmp_path_factory, kind, labels):
    assert read_boxes(write_set(tmp_path_factory.mktemp("set"), labels, kind)) == labels


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{LINE}\r\n",
        f"\n\n  {LINE}  \r\r",
        LINE.replace(" ", "\t") + "\t\t",
        LINE.replace(" ", "\u00a0"),
        "0.0 2.5e-1 .5 0.25 0.5",
        f"# sacs\n{LINE}",
        "0 0.125 0.5 0.25 0.25 0.375 0.5 0.25 0.75",
    ],
)
def test_yolo_text_as_people_save_it(tmp_path, text):
    assert boxes_of(one_image(tmp_path, "a.txt", text, "\ufeffsac\r\n\r\n")) == {"a.png": [SAC]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{LINE}\n0 24 32 24 32", "a.txt:2: these look like pixels"),
        (f"\n{LINE}\n3 0.5 0.5 0.1 0.1", "a.txt:3: class 3 has no name"),
        ("0.5 0.5 0.5 0.1 0.1", "a.txt:1: class 0.5 has no name"),
        ("0 nan 0.5 0.1 0.1", "a.txt:1: 'nan' is not a finite number"),
        ("0 0,25 0,5 0,25 0,5", "write decimals with a point"),
        ("0;0.25;0.5;0.25;0.5", "not by commas or semicolons"),
        (f"{LINE} 0.93", "found 6 values"),
        ("class x y w h", "'class' is not a number"),
        (LINE.encode("utf-16"), "Save it again as UTF-8"),
        (LINE.encode("utf-16-le"), "Save it again as UTF-8"),
    ],
)
def test_bad_yolo_text_is_refused_with_file_line_and_cause(tmp_path, text, message):
    assert message in messages(one_image(tmp_path, "a.txt", text).problems.errors)


@pytest.mark.parametrize("kind", FORMATS[1:])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_and_xml_as_windows_saves_them(tmp_path, kind, encoding):
    write_set(tmp_path, LABELS, kind)
    for file in (tmp_path / "labels").iterdir():
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert read_boxes(tmp_path) == LABELS


@pytest.mark.parametrize("kind", FORMATS[1:])
def test_a_label_file_cut_short_is_an_error_and_not_background(tmp_path, kind):
    file = min((write_set(tmp_path, LABELS, kind) / "labels").iterdir())
    file.write_bytes(file.read_bytes()[:60])
    assert f"{file.name}:" in messages(read_dataset(tmp_path).problems.errors)


@pytest.mark.parametrize(
    "description",
    [
        "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: [no, sac]",
        "\ufefftrain: train/images\r\nvalid: valid/images\r\ntest:\r\nnames:\r\n  1: sac\r\n  0: no\r\n",
        "train: C:\\Users\\kim\\pigs\\train\\images\nval: C:\\Users\\kim\\pigs\\valid\\images\nnames: [no, sac]",
        "path: /home/kim/pigs\ntrain: [train/images]\nval: lists/held.txt\nnames: [no, sac]",
    ],
)
def test_data_yaml_as_it_circulates(tmp_path, description):
    for seed, folder in enumerate(("train", "valid")):
        put(tmp_path / folder / "images/1.jpg", picture(seed))
        put(tmp_path / folder / "labels/1.txt", f"{seed}{LINE[1:]}")
    put(tmp_path / "lists/held.txt", "./valid/images/1.jpg\n")
    for root in (tmp_path, put(tmp_path / "data.yaml", description)):
        index = read_dataset(root)
        assert [(sample.split, sample.objects[0].name) for sample in index.samples] == [("train", "no"), ("val", "sac")]
        assert not list(index.problems)


def test_roboflow_coco_keeps_ids_and_crowds_and_drops_its_parent_category(tmp_path):
    for seed, split in enumerate(("train", "valid", "test")):
        content = coco({"1.jpg": [SAC, ("cyst", 1, 2, 30 + seed, 40)]}, {"pigs": 0, "sac": 4, "cyst": 17})
        for category in content["categories"]:
            category["supercategory"] = "pigs" if category["id"] else "none"
        content["annotations"][1]["iscrowd"] = 1
        content["annotations"][0] |= {"bbox": [], "segmentation": [[12, 20, 30, 16, 36, 48]]}
        put(tmp_path / split / "1.jpg", picture(seed))
        put(tmp_path / split / "_annotations.coco.json", content)
    index = read_dataset(tmp_path)
    assert index.classes == {"sac": 4, "cyst": 17}
    assert boxes_of(index)["valid/1.jpg"] == [SAC, ("cyst", 1, 2, 31, 40)]
    assert {sample.split: sample.crowds.tolist() for sample in index.samples} == {
        split: [False, True] for split in ("train", "val", "test")
    }


def test_cocos_own_layout_with_the_same_names_in_both_splits(tmp_path):
    for seed, split in enumerate(("train2017", "val2017")):
        put(tmp_path / split / "1.jpg", picture(seed))
        put(tmp_path / f"annotations/instances_{split}.json", coco({"1.jpg": [("sac", seed, 0, 9, 9)]}, {"sac": 1}))
    assert read_boxes(tmp_path) == {"train2017/1.jpg": [("sac", 0, 0, 9, 9)], "val2017/1.jpg": [("sac", 1, 0, 9, 9)]}


@pytest.mark.parametrize(
    ("kind", "points", "expected"),
    [
        ("rectangle", [[36, 16], [12, 48]], SAC),
        ("polygon", [[12, 20], [30, 16], [36, 48]], SAC),
        ("circle", [[30, 30], [33, 34]], ("sac", 25, 25, 35, 35)),
    ],
)
def test_labelme_shapes(tmp_path, kind, points, expected):
    caliper = {"label": "sac", "shape_type": "line", "points": [[1, 1], [9, 9]]}
    shapes = [{"label": "sac", "shape_type": kind, "points": points}, caliper]
    assert boxes_of(one_image(tmp_path, "a.json", {"shapes": shapes})) == {"a.png": [expected]}


@pytest.mark.parametrize(
    "shape",
    [
        'polygon points="12,20;30,16;36,48"',
        'ellipse cx="24" cy="32" rx="12" ry="16"',
        'box xtl="8" ytl="20" xbr="40" ybr="44" rotation="90"',
        'mask left="12" top="16" width="24" height="32"',
    ],
)
def test_cvat_shapes(tmp_path, shape):
    xml = f'<annotations><image name="a.png"><{shape} label="sac"/><tag label="ok"/></image></annotations>'
    assert boxes_of(one_image(tmp_path, "annotations.xml", xml)) == {"a.png": [SAC]}


@pytest.mark.parametrize(
    ("mask", "values"), [("masks/a.png", (255, 255)), ("images/a_mask.png", (1, 1)), ("masks/a.bmp", (1, 2))]
)
def test_masks_give_a_box_per_component(tmp_path, mask, values):
    pixels = np.zeros((64, 96), np.uint8)
    start = 40 if values[0] == values[1] else 36  # objects of different values may touch
    pixels[16:48, 12:36], pixels[20:30, start:60], pixels[0, 0] = *values, values[0]
    put(tmp_path / "images/a.png", picture(0))
    put(tmp_path / mask, pixels)
    assert read_boxes(tmp_path) == {"a.png": [("object", 12, 16, 36, 48), ("object", start, 20, 60, 30)]}


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("kind", FORMATS[1:])
def test_labels_for_the_unrotated_image_are_turned_with_it(tmp_path, orientation, kind):
    stored = np.zeros((64, 96, 3), np.uint8)
    stored[8:32, 16:72] = 255
    path = put(tmp_path / "a.jpg", stored, exif=exif(orientation))
    write_labels(tmp_path, kind, {"a.jpg": [("sac", 16, 8, 72, 32)]})
    upright = ("sac", *Image.fromarray(read_image(path)[..., 0] > 128).getbbox())
    assert read_boxes(tmp_path) == {"a.jpg": [upright]}
    write_labels(tmp_path, kind, {"a.jpg": [upright]}, size=(64, 96))
    assert read_boxes(tmp_path) == {"a.jpg": [upright]}


def test_labels_for_another_size_are_scaled_or_refused(tmp_path):
    assert boxes_of(one_image(tmp_path, "a.xml", voc([("sac", 24, 32, 72, 96)], (192, 128)))) == {"a.png": [SAC]}
    assert "is for a 96×96 image" in messages(one_image(tmp_path, "a.xml", voc([SAC], (96, 96))).problems.errors)


def test_faulty_boxes_are_dropped_or_clipped_and_listed_once(tmp_path):
    index = one_image(
        tmp_path, "a.xml", voc([SAC, ("sac", 5, 5, 5, 9), SAC, ("sac", 80, -9, 120, 20), ("sac", 200, 0, 220, 9)])
    )
    assert boxes_of(index) == {"a.png": [SAC, ("sac", 80, 0, 96, 20)]}
    faults = [(problem.line, problem.message.split(") ")[1].split(",")[0]) for problem in index.problems]
    assert faults == [
        (4, "has no area"),
        (5, "is an exact repeat"),
        (6, "reaches past the edge"),
        (7, "lies outside the image"),
    ]


def test_empty_and_missing_label_files_are_background_and_litter_is_ignored(tmp_path):
    write_set(tmp_path, {"a.png": [SAC], "empty.png": []})
    put(tmp_path / "images/unlabelled.PNG", picture(5))
    for litter in (
        ".DS_Store",
        "images/._a.png",
        "images/Thumbs.db",
        "__MACOSX/images/a.png",
        ".ipynb_checkpoints/a.txt",
    ):
        put(tmp_path / litter, b"\0\5\x16\7")
    index = read_dataset(tmp_path)
    assert boxes_of(index) == {"a.png": [SAC], "empty.png": [], "unlabelled.PNG": []}
    assert not list(index.problems)


def test_class_names_that_look_alike(tmp_path):
    names = ["sac é", " sac  e\u0301\0", "Sac é"]
    index = read_dataset(
        write_set(tmp_path, {"a.png": [(name, i, 0, 9, 9) for i, name in enumerate(names)]}, "labelme")
    )
    assert list(index.classes) == ["Sac é", "sac é"]
    assert "differ only in case" in messages(index.problems.warnings)


def test_no_label_at_all_is_refused(tmp_path):
    put(tmp_path / "a.png", picture(0))
    put(tmp_path / "b.txt", LINE)
    assert "no label was found for any image" in messages(read_dataset(tmp_path).problems.errors)


def test_names_that_macos_decomposed_still_match(tmp_path):
    name = "초음파é.png"
    put(tmp_path / unicodedata.normalize("NFD", name), picture(0))
    write_labels(tmp_path, "coco", {name: [SAC]})
    assert list(read_boxes(tmp_path).values()) == [[SAC]]


def test_a_label_never_goes_to_another_folders_image(tmp_path):
    write_set(tmp_path, {"sow1/1.png": [SAC], "sow2/1.png": [], "sow2/2.png": []})
    (tmp_path / "images/sow1/1.png").rename(tmp_path / "images/sow1/9.png")
    (tmp_path / "labels/sow2/1.txt").unlink()
    index = read_dataset(tmp_path)
    assert not any(boxes_of(index).values())
    assert "sow1/1.txt: has no image" in messages(index.problems)


def test_two_images_for_one_label_file_are_refused(tmp_path):
    put(tmp_path / "images/a.jpg", picture(1))
    assert "could mean images/a.jpg or images/a.png" in messages(one_image(tmp_path, "a.txt", LINE).problems.errors)


def test_formats_that_disagree_need_a_choice(tmp_path):
    write_set(tmp_path, LABELS)
    write_labels(tmp_path / "Annotations", "voc", LABELS | {"b.png": []})
    assert "label images/b.png differently" in messages(read_dataset(tmp_path).problems.errors)
    assert read_boxes(tmp_path, tmp_path / "labels") == LABELS


def test_edited_labels_are_read_afresh_and_nothing_is_written(tmp_path):
    write_set(tmp_path, LABELS)
    before = sorted(tmp_path.rglob("*"))
    assert list(read_dataset(tmp_path).classes) == ["cyst", "sac"]
    assert sorted(tmp_path.rglob("*")) == before
    write_labels(tmp_path / "labels", "yolo", {"a.png": [SAC], "b.png": []})
    assert read_boxes(tmp_path) == {"a.png": [SAC], "b.png": []}


def test_labels_outside_the_root(tmp_path):
    write_set(tmp_path / "set", LABELS)
    shutil.move(tmp_path / "set/labels", tmp_path / "elsewhere")
    assert read_boxes(tmp_path / "set", tmp_path / "elsewhere") == LABELS


@pytest.mark.parametrize("depth", [1, 9])
def test_xml_entities_are_refused(tmp_path, depth):
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(depth))
    xml = f'<!DOCTYPE annotation [<!ENTITY e0 "sac">{entities}]><annotation><folder>&e{depth};</folder></annotation>'
    assert "entit" in messages(one_image(tmp_path, "a.xml", xml).problems.errors)


def test_more_boxes_than_the_limit_are_refused(tmp_path):
    assert "The limit is 1,000" in messages(one_image(tmp_path, "a.txt", f"{LINE}\n" * 1001).problems.errors)


def test_real_sets_load_as_they_are(data):
    ultrasound, bccd = read_dataset(data / "ultrasound"), read_dataset(data / "bccd")
    assert [len(index.split(split)) for index in (ultrasound, bccd) for split in ("train", "val")] == [
        790,
        231,
        205,
        87,
    ]
    assert list(bccd.classes) == ["Platelets", "RBC", "WBC"]
    assert messages(bccd.problems).count("has no area") == 2
