"""The modules under a plain Trainer, with none of our callbacks."""

from functools import partial

import lightning as L
import pandas as pd
import pytest
import torch
from helpers import TINY_LFSS, TINY_SACS, weights
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint, ModelPruning
from lightning.pytorch.loggers import CSVLogger
from safetensors.torch import load_file
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import visionkit
from visionkit.detection import DetectionDataModule, DetectionModule, Targets, YOLOv7
from visionkit.saliency import LFSS, SaliencyDataModule, SaliencyModule

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
BARE = {**QUIET, "logger": False, "enable_checkpointing": False}
TASKS = {
    "detection": ("scans", TINY_SACS, DetectionDataModule, DetectionModule, YOLOv7, "map"),
    "saliency": ("rgbd", TINY_LFSS, SaliencyDataModule, SaliencyModule, LFSS, "s_measure"),
}
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.mark.parametrize("task", TASKS)
def test_the_whole_lightning_workflow_and_the_same_weights_as_the_command(task, request, cli):
    fixture, words, data_type, module_type, network_type, metric = TASKS[task]
    root, monitor = request.getfixturevalue(fixture), f"val/{metric}"
    run = visionkit.train(*words, dataset={"root": root}, trainer={"max_epochs": 3}, seed=5)

    L.seed_everything(5)
    data = data_type(root, size=64)
    arguments = {key: value for key, value in run.config["model"].items() if key != "_target_"}
    module = module_type(network_type(**arguments, **data.network_arguments()))
    best = ModelCheckpoint(monitor=monitor, mode="max")
    callbacks = [best, EarlyStopping(monitor, mode="max"), LearningRateMonitor("step")]
    trainer = L.Trainer(max_epochs=3, callbacks=callbacks, logger=CSVLogger("logs"), log_every_n_steps=1, **QUIET)
    trainer.fit(module, data)
    torch.testing.assert_close(module.state_dict(), torch.load(run.checkpoint)["state_dict"], atol=0, rtol=0)
    logged = pd.read_csv("logs/lightning_logs/version_0/metrics.csv")
    assert logged[monitor].dropna().tolist() == pytest.approx(run.history[metric].tolist(), abs=1e-6)
    assert logged["train/loss_epoch"].dropna().tolist() == pytest.approx(run.history["loss"].tolist())
    assert logged["lr-Muon/new"].max() >= run.history["lr"].max()

    (validated,) = trainer.validate(module, data, verbose=False)
    with pytest.warns(UserWarning, match="no test images"):
        (tested,) = trainer.test(module, data, verbose=False)
    assert validated[monitor] == tested[f"test/{metric}"] == pytest.approx(run.history[metric].iloc[-1], abs=1e-6)

    loaded = module_type.load_from_checkpoint(best.best_model_path)
    loaded.save("model.safetensors")
    torch.testing.assert_close(load_file("model.safetensors"), weights(run), atol=0, rtol=0)
    results = [result for batch in L.Trainer(**BARE).predict(loaded, data) for result in batch]
    sample = data.index.split("val")[0]
    alone = visionkit.load("model.safetensors", precision="float32").predict(
        sample.path, getattr(sample, "depth_path", None)
    )
    assert [result.name for result in results] == [sample.name for sample in data.index.split("val")]
    if task == "saliency":
        assert results[0].map == pytest.approx(alone.map, abs=1e-3)
    else:
        assert results[0].candidates.scores[:5] == pytest.approx(alone.candidates.scores[:5], abs=1e-4)

    longer = L.Trainer(max_epochs=4, **BARE)
    longer.fit(loaded, data, ckpt_path=best.best_model_path)
    assert longer.global_step == 4 * trainer.num_training_batches


def test_a_pruned_network_is_saved_with_its_zeros(scans, tmp_path):
    module = DetectionModule(YOLOv7(1, width=0.05, depth=1, levels=3))
    pruning = ModelPruning(
        "l1_unstructured", parameter_names=["weight"], amount=0.3, use_lottery_ticket_hypothesis=False
    )
    L.Trainer(max_epochs=2, callbacks=[pruning], **BARE).fit(module, DetectionDataModule(scans, size=64))
    module.save(tmp_path / "model.safetensors")
    kernels = torch.cat([x.flatten() for x in visionkit.load_network(tmp_path).parameters() if x.ndim == 4])
    assert float((kernels == 0).float().mean()) == pytest.approx(1 - 0.7**2, abs=0.05)


def pretrained_lfss():
    network = LFSS("test_convnext", pretrained=False, position_tables=False, depth=False, width=8, without=["convnext"])
    network.colour.backbone.pretrained = True
    return network


@pytest.mark.parametrize(
    "scheduler",
    [
        {},
        {"scheduler": partial(lr_scheduler.OneCycleLR, max_lr=0.01)},
        {"scheduler": partial(lr_scheduler.StepLR, step_size=1)},
        {"scheduler": lr_scheduler.ReduceLROnPlateau},
    ],
)
def test_the_backbone_keeps_its_lower_learning_rate_under_any_scheduler_and_after_loading(scheduler, rgbd, cli):
    data = SaliencyDataModule(rgbd, size=64)
    module = SaliencyModule(pretrained_lfss(), optimizer=partial(torch.optim.AdamW, lr=0.01), **scheduler)
    for _ in range(2):
        trainer = L.Trainer(max_epochs=2, limit_train_batches=2, limit_val_batches=1, num_sanity_val_steps=0, **BARE)
        trainer.fit(module, data)
        rates = {group["name"]: group["lr"] for group in trainer.optimizers[0].param_groups}
        assert (
            rates["pretrained"] == pytest.approx(rates["new"] / 50) and type(trainer.optimizers[0]) is torch.optim.AdamW
        )
        if getattr(scheduler.get("scheduler"), "func", None) is lr_scheduler.StepLR:
            assert rates["new"] == pytest.approx(0.0001)  # once an epoch
        assert not next(module.network.colour.backbone.parameters()).requires_grad
        trainer.save_checkpoint("last.ckpt")
        module = SaliencyModule.load_from_checkpoint("last.ckpt")


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, logits, masks):
        return nn.functional.binary_cross_entropy_with_logits(self.gain * logits, masks)


def test_a_plain_module_and_loss_train_on_plain_loaders(rgbd, cli):
    data = SaliencyDataModule(rgbd, size=64, depth=False)
    train, val = data.dataset("train"), data.dataset("val")
    module = SaliencyModule(nn.Sequential(nn.Conv2d(3, 1, 3, padding=1)), Scaled(), torch.optim.Adam)
    trainer = L.Trainer(max_epochs=1, **BARE)
    trainer.fit(module, DataLoader(train, 4, shuffle=True), DataLoader(val, 4, collate_fn=val.collate))
    assert module.loss.gain != 1 and 0 < trainer.callback_metrics["val/s_measure"] < 1
    module.save("model.safetensors")
    model = visionkit.load("model.safetensors", network=module.network)
    assert model.predict(val.samples[0].path).map.shape == (144, 192)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("task", TASKS)
def test_loaders_in_ones_own_loop_change_each_epoch(task, workers, request):
    fixture, _, data_type, *_ = TASKS[task]
    torch.manual_seed(0)
    data = data_type(request.getfixturevalue(fixture), size=64, num_workers=workers)
    dataset = data.dataset("train")
    for loader in (data.train_dataloader(), DataLoader(dataset, 4, collate_fn=dataset.collate, num_workers=workers)):
        first, second = (torch.cat([torch.cat(batch[:-1], 1) for batch in loader]) for _ in range(2))
        assert first.shape[:2] == (16, 3 if task == "detection" else 4)  # with its depth, a greyed image differs too
        assert first.dtype == torch.float32 and 0 <= first.min() < first.max() <= 1
        assert len({float(inputs.sum()) for inputs in [*first, *second]}) > 28


def test_torchvision_transforms_move_the_labels_with_the_image(scans, rgbd):
    for root, data_type in ((scans, DetectionDataModule), (rgbd, SaliencyDataModule)):
        plain, flipped = (
            data_type(root, size=128, augmentation=own).dataset("train")[1]
            for own in (None, v2.RandomHorizontalFlip(1))
        )
        torch.testing.assert_close(flipped[0], plain[0].flip(2), atol=0.01, rtol=0)
        if root is scans:
            torch.testing.assert_close(flipped[1].boxes[:, [2, 0]], 128 - plain[1].boxes[:, [0, 2]])
        else:
            torch.testing.assert_close(flipped[1:], [x.flip(2) for x in plain[1:]], atol=0.01, rtol=0)


def test_a_batch_is_no_larger_than_the_data_and_shows_itself(scans):
    data = DetectionDataModule(scans, size=64, batch_size=10**6, cache_mb=0)
    assert [len(images) for images, _ in data.train_dataloader()] == [16]
    assert data.show_batch().width > 4 * 320


def test_the_cache_keeps_to_its_budget(scans, monkeypatch):
    dataset, loads = DetectionDataModule(scans, size=256, cache_mb=1).dataset("train"), []
    real = dataset.load
    monkeypatch.setattr(dataset, "load", lambda sample: loads.append(sample) or real(sample))
    for index in [*range(8)] * 2:
        dataset.cached(index)
    assert len(loads) == 8 + 3  # five images of 256×224 fit


def test_a_network_with_other_classes_than_the_data_is_refused(scans):
    with pytest.raises(visionkit.VisionkitError, match="num_classes=80, but the data has 1: sac"):
        L.Trainer(**BARE).fit(DetectionModule(YOLOv7(width=0.05, depth=1)), DetectionDataModule(scans))


def test_loaders_of_tensors_train_and_are_scored(scans, cli):
    masks = (torch.rand(8, 1, 8, 8) > 0.5).float().repeat_interleave(8, 2).repeat_interleave(8, 3)
    loader = DataLoader(torch.utils.data.TensorDataset(masks.expand(-1, 3, -1, -1), masks), 4)
    module = SaliencyModule(nn.Conv2d(3, 1, 1), optimizer=partial(torch.optim.Adam, lr=1), scheduler=None, ema=0)
    trainer = L.Trainer(max_epochs=8, **BARE)
    trainer.fit(module, loader, loader)
    assert trainer.callback_metrics["val/mae"] < 0.01 and (module.pipeline.size, module.pipeline.depth) == (64, False)

    class Oracle(nn.Module):
        def forward(self, images):
            return torch.tensor([[30.0, 25, 40, 30, 0.9, 1]]).expand(len(images), -1, -1)

    targets = Targets(torch.tensor([[[10.0, 10, 50, 40]], [[0, 0, 0, 0]]]), torch.tensor([[0], [-1]]))
    loader = DataLoader([(torch.rand(2, 3, 50, 70), targets)], batch_size=None)
    (scores,) = L.Trainer(**BARE).validate(DetectionModule(Oracle()), loader, verbose=False)
    assert (scores["val/recall"], scores["val/precision"], scores["val/count_mae"]) == (1, 0.5, 0.5)


def test_weights_that_change_outside_a_trainer_are_the_ones_that_are_saved(rgbd, cli):
    data, module = SaliencyDataModule(rgbd, size=64, depth=False), SaliencyModule(nn.Conv2d(3, 1, 1))
    L.Trainer(max_epochs=1, **BARE).fit(module, data)
    module.save("averaged.safetensors")
    assert not load_file("averaged.safetensors")["bias"].equal(module.network.bias)
    module.network.bias.data.fill_(9)
    module.save("changed.safetensors")
    assert load_file("changed.safetensors")["bias"] == 9
    (results,) = L.Trainer(**BARE).predict(module, DataLoader(torch.rand(2, 3, 40, 50), 2))
    assert [result.map.shape for result in results] == [(40, 50)] * 2 and results[0].map.min() > 0.99


def test_a_loaded_network_keeps_its_threshold_through_a_module(sacs_run, cli):
    DetectionModule(visionkit.load_network(sacs_run.dir)).save("again.safetensors")
    assert visionkit.load("again.safetensors").pipeline == visionkit.load(sacs_run.dir).pipeline
