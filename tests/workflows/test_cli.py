import json
from pathlib import Path

import hydra
import pytest
from helpers import write_set
from hydra.core.global_hydra import GlobalHydra
from lxml import html

import visionkit
from visionkit.cli.main import COMMANDS


def test_help_names_every_command_and_each_has_its_own(cli):
    for command in COMMANDS:
        assert f"\n  {command} " in cli().out
        assert cli(command, "--help").out.startswith(f"Usage: visionkit {command}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train scans", "key=value"),
        ("train", "needs dataset.root=DIR"),
        ("train dataset.root=scnas", "Did you mean 'scans'?"),
        ("train dataset.root=scans minuts=3", "Did you mean 'minutes'?"),
        ("train dataset.root=scans epochs=3", "Did you mean 'trainer.max_epochs'?"),
        ("train dataset.root=scans trainer.max_epoch=3", "Did you mean 'trainer.max_epochs'?"),
        ("train dataset.root=scans experiments=sac_lite", "Did you mean 'sacs_lite'?"),
        ("train dataset.root=scans experiment=sacs_lite", "Did you mean 'experiments'?"),
        ("train dataset.root=scans size=big", "size must be a whole number"),
        ("train dataset.root=scans minutes=-1", "minutes must be a number of at least"),
        ("train dataset.root=scans seed=0,1", "visionkit train -m"),
        ("train dataset.root=scans compile=true gradient_checkpointing=true", "cannot be used together"),
        ("train dataset.root=scans model.width=[", "Could not read"),
        ("train dataset.root=scans pretrained=missing.safetensors", "neither true, false nor a file"),
        ("train dataset.root=scans pretrained=false trainer.accelerator=abacus", "abacus"),
        ("train dataset.root=scans pretrained=false augmentation.autoaugment=imagnet", "Did you mean 'imagenet'?"),
        ("train dataset.root=scans trainer.max_epochs=0", "would train nothing"),
        ("train dataset.root=scans minutes=inf", "finite"),
        ("train dataset.root=scans optimizer=adamw +optimizer.momentum=0.9", "Unknown key 'optimizer.momentum'"),
        ("train dataset.root=scans model._target_=nowhere.Net", "Could not import nowhere.Net"),
        ("train dataset.root=scans hydra/launcher=jolib", "hydra/launcher/jolib"),
        ("train -m dataset.root=scans seed=range(99999)", "more than 10,000 jobs"),
        ("train resume=scans", "config.yaml does not exist"),
        ("check dataset.root=scans dataset.group=(", "regular expression"),
        ("predict source=scans", "needs weights=FILE"),
        ("predict weights=scans/labels/0.txt source=scans", "not a whole safetensors file"),
        ("predict weights=x source=scans/labels", "No pictures"),
        ("report runs=scans", "no finished run"),
    ],
)
def test_mistakes_get_one_short_message(cli, words, message):
    write_set(Path("scans"), {f"{n}.png": [("sac", 5, 5, 40, 40)] for n in range(6)})
    outcome = cli(*words.split())
    assert outcome.code == 1 and message in outcome.err and outcome.err.count("\n") == 1
    assert not Path("runs").exists()


def test_check_reports_in_the_terminal_the_summary_and_the_page(cli):
    name = "<script>alert(1)</script>"
    write_set(Path("set"), {f"{n}.png": [(name, 5, 5, 45, 25), ("sac", 9, 9, 9 + n, 30)] for n in range(5)}, "voc")
    outcome = cli("check", "dataset.root=set", "output=out")
    summary = json.loads(Path("out/summary.json").read_text())
    assert (outcome.code, summary["images"], summary["boxes"], summary["classes"]) == (0, 5, 9, {name: 5, "sac": 4})
    (problem,) = summary["problems"]
    assert (problem["file"], problem["line"], problem["severity"]) == ("set/labels/0.xml", 4, "warning")
    assert "set/labels/0.xml:4" in outcome.out and "40×20" in outcome.out
    page = html.fromstring(Path("out/report.html").read_bytes())
    assert not page.xpath("//script") and name in page.xpath("//td/text()")
    assert len(page.xpath("//figure")) == 5


def test_calls_leave_no_hydra_state_and_work_inside_a_hydra_app(scans, cli):
    visionkit.check(f"dataset.root={scans}")
    assert not GlobalHydra.instance().is_initialized()
    with hydra.initialize(version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        assert visionkit.check(f"dataset.root={scans}").summary["images"] == 21
        assert GlobalHydra.instance().hydra is theirs


def test_summary_counts_like_the_authors_release():
    rows = {row["part"]: row for row in visionkit.summary("experiments=lfss")}
    assert rows["Backbones"]["parameters"] == 124_086_144
    for part, billions in (("Backbones", 62.9), ("ConvNeXts, CSA, 1×1 fusion", 15.7), ("SSE", 3.2)):
        assert rows[part]["multiply-adds"] / 1e9 == pytest.approx(billions, rel=0.02)
    assert sum(row["multiply-adds"] for row in rows.values()) == pytest.approx(2 * rows["All"]["multiply-adds"])


def test_demo_says_that_it_is_synthetic_and_leaves_scores_and_pictures(cli):
    outcome = cli("demo", "minutes=0.02", "images.train=8", "images.val=2", "images.test=3", "output=demo")
    assert outcome.code == 0 and "data is synthetic" in outcome.out
    for task in ("detection", "saliency"):
        assert json.loads(Path(f"demo/synthetic_{task}/metrics.json").read_text())["images"] == 3
        assert len(list(Path(f"demo/synthetic_{task}/predictions/pictures").iterdir())) == 3
