import pytest
from helpers import TINY, planned

import visionkit
from visionkit.workflows.build import build_network


@pytest.mark.parametrize(("name", "from_data"), [("sacs_base", {"num_classes": 3}), ("lfss_base", {"depth": True})])
def test_the_base_models_have_a_vit_and_under_35_million_parameters(name, from_data):
    (config,) = planned(f"experiments={name}", "pretrained=false", "dataset.root=.")
    network = build_network(config, from_data)[0]
    assert "dinov2" in config["model"]["backbone"]
    assert 22e6 < sum(parameter.numel() for parameter in network.parameters()) < 35e6


def test_the_narrow_e6e_has_the_full_depth():
    for config in (
        *planned("experiments=sacs_narrow", "dataset.root=."),
        *planned("-m", "experiments=sacs_table4_narrow", "dataset.root=."),
    ):
        assert (config["model"]["depth"], config["model"]["levels"], config["model"]["backbone"]) == (6, 4, None)


def test_a_vit_model_trains_and_its_report_says_what_depth_added(rgbd, cli):
    words = "model.backbone=test_vit", "model.width=8", "trainer.max_steps=2", "optimizer.ema=0"
    run = visionkit.train("experiments=lfss_base", *TINY, *words, dataset={"root": rgbd})
    without = visionkit.evaluate(weights=run.dir, dataset={"root": rgbd}, depth="none").metrics["s_measure"]
    report = (run.dir / "report.html").read_text(encoding="utf-8")
    assert "What depth added" in report and f"{run.metrics['s_measure']:.3f} with it, {without:.3f} without" in report
