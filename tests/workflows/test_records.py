import json
from pathlib import Path

import pytest
from helpers import put, read_csv

from visionkit import VisionkitError
from visionkit.data.records import match_animals, read_records


@pytest.mark.parametrize(
    "content",
    [
        "animal,pregnant,litter size\nSäu 1,yes,12\n007,no,\n",
        "\ufeffSow ID;Pregnant?;Litter size;Scan date\r\nSäu 1;TRUE;12,0;1.2.\r\n;;;\r\n007;FALSE;0;\r\n",
        "Litter\tPregnant (1/0)\tEar tag\n12\t1\tSäu 1\n\t0\t007\n".encode("utf-16"),
        "sep=;\nScans in May\n\nsow;pregnant;total born;born alive\nSäu 1;Y;12;11\n007;N;-;-\nTotal;;12;11".encode(
            "cp1252"
        ),
        "Pen number,Sow,Pregnant,Litter number,Litter #,Born dead,Piglets\n7,Säu 1,yes,2,2,1,12\n8,007,no,4,4,,\n",
        'name | litter_size\n"Säu 1"| 12\n007 | 0\n007 | 0\n',
    ],
)
def test_records_as_spreadsheets_save_them(content, tmp_path):
    assert read_records(put(tmp_path / "records.csv", content)) == [("Säu 1", True, 12), ("007", False, 0)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("animal,pregnant\n1,maybe", ":2: says 'maybe'"),
        ("animal,pregnant,litter\n1,no,9", "not pregnant, but"),
        ("animal,pregnant,litter\n1,yes,9.5", "whole number"),
        ("animal,pregnant,litter\n1,yes,9,5", "more cells"),
        ("animal,pregnant\n1,yes\n1,no", ":3: has two different rows"),
        ("animal,litter 1,litter 2\n1,9,12", "either could be meant"),
        ("animal,litter,piglets\n1,2,12", "either could be meant"),
        ("a,b\n1,2", "heading row"),
    ],
)
def test_doubtful_records_are_refused(content, message, tmp_path):
    with pytest.raises(VisionkitError, match=message):
        read_records(put(tmp_path / "records.csv", content))


def test_an_exact_name_wins_and_a_longer_number_is_another_animal():
    assert match_animals(["sow1", "1", "sow2"], ["sow1", "gilt1.mp4", "sow21"]) == {
        "sow1": ["sow1"],
        "1": ["gilt1.mp4"],
    }


def test_scores_against_records(cli):
    cases = [("positive", 11, "yes", 12)] * 4 + [("positive", 13, "yes", 10)] * 5 + [("negative", 0, "yes", 11)]
    cases += [("negative", 0, "no", "")] * 5 + [("unusable", 0, "yes", 9), ("unsure", 1, "no", 0)]
    groups = "".join(f"sow{n}.mp4,{total},{verdict}\n" for n, (verdict, total, _, _) in enumerate(cases))
    records = "".join(f"Sow {n};{pregnant};{litter}\n" for n, (_, _, pregnant, litter) in enumerate(cases))
    put(Path("predicted/groups.csv"), f"group,total,verdict\n{groups}stranger.mp4,3,positive\n")
    put(Path("records.csv"), f"animal;pregnant;litter size\n{records}absent;yes;9\n")
    outcome = cli("score", "predictions=predicted", "labels=records.csv", "output=out")
    assert outcome.code == 0 and "stranger.mp4" in outcome.out and "absent" in outcome.out
    metrics = json.loads(Path("out/metrics.json").read_text())
    expected = {"sensitivity": 0.9, "specificity": 1, "sensitivity_all": 9 / 11, "specificity_all": 5 / 6}
    expected |= {"count_mae": 3, "count_bias": 0, "agreement_high": 1.96 * (170 / 9) ** 0.5}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    assert metrics["intervals"]["sensitivity"] == pytest.approx(
        [0.555, 0.9975], abs=1e-4
    )  # Clopper and Pearson's table
    assert metrics["intervals"]["specificity"] == pytest.approx([0.025**0.2, 1])
    assert (metrics["only_in_records"], metrics["only_in_predictions"]) == (["absent"], ["stranger.mp4"])
    assert len(read_csv("out/animals.csv")) == 19 and Path("out/bland_altman.png").exists()
