import runpy
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import picture, root_of

import visionkit
from visionkit.detection import DetectionPipeline
from visionkit.detection.prediction.boxes import counted, select_candidates, suppress
from visionkit.runtime.engines import OpenVinoEngine
from visionkit.runtime.libraries import import_onnxruntime, openvino_core
from visionkit.runtime.model_file import ModelCard, write_model
from visionkit.saliency import SaliencyPipeline

METRICS = {"sacs": "map50", "lfss": "s_measure"}
FORMS = ["onnx", "openvino"]
EXPORTS = [("sacs", "onnx"), ("sacs", "openvino"), ("lfss", "openvino")]  # each ONNX export takes a minute
PLAIN_NETWORK = """
import torch

class Plain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(4, 1, 3, padding=1)

    def forward(self, rgb, depth):
        return self.conv(torch.cat([rgb, depth], 1))
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def export(run, form):
        done = visionkit.export(weights=run.dir, format=form, output=tmp_path_factory.mktemp(form))
        return done.dir / done.summary["file"]

    return export


def run_alone(form, model, feed):
    """The output `detections`, from the other library alone."""
    if form == "onnx":
        return import_onnxruntime().InferenceSession(model).run(["detections"], feed)[0]
    core = openvino_core()
    return core.compile_model(core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feed)["detections"]


def expected_rows(pipeline, outputs):
    rows = []
    for image, output in enumerate(outputs):
        found = suppress(select_candidates(output), voting=pipeline.voting, threshold=pipeline.threshold)
        boxes, scores, labels = found.take(counted(found, pipeline.threshold))
        rows.append(np.column_stack([np.full(len(boxes), image), boxes, scores, labels]))
    return by_score(np.concatenate(rows))


def by_score(rows):
    return rows[np.lexsort((rows[:, 5], rows[:, 0]))]


@pytest.mark.parametrize(("task", "form"), EXPORTS)
def test_an_export_carries_its_settings_and_scores_like_the_torch_model(task, form, exported, request, tmp_path):
    run = request.getfixturevalue(f"{task}_run")
    path = exported(run, form)
    assert visionkit.load(path).pipeline == visionkit.load(run.dir).pipeline
    scores = visionkit.evaluate(weights=path, dataset={"root": root_of(run)}, output=tmp_path).metrics
    numbers = [key for key, value in run.metrics.items() if isinstance(value, float | int)]
    assert [scores[key] for key in numbers] == pytest.approx([run.metrics[key] for key in numbers], abs=2e-3)
    assert str(Path(visionkit.__file__).parent).encode() not in path.read_bytes()


@pytest.mark.parametrize("form", FORMS)
def test_an_export_counts_without_our_code(form, exported, sacs_run):
    model = visionkit.load(sacs_run.dir)
    images = np.concatenate([model.inputs(x)[0] for x in sorted((root_of(sacs_run) / "images/val").iterdir())[:1] * 2])
    images = np.ascontiguousarray(np.concatenate([images, images[..., ::-1], 0 * images]))
    expected = expected_rows(model.pipeline, model.engine.run(images.transpose(0, 2, 3, 1)))
    assert len(expected)
    np.testing.assert_allclose(
        by_score(run_alone(form, exported(sacs_run, form), {"image": images})), expected, atol=0.01
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("classes", "voting", "threshold"), [(1, 0.65, 0.3), (3, None, 0.2), (3, 0.5, 0.2), (2, 0.5, 1)]
)
def test_the_counting_graph_is_the_pipeline(form, classes, voting, threshold):
    pipeline = DetectionPipeline(64, ["a"] * classes, [0] * classes, threshold, voting=voting)
    rows = (np.random.default_rng(0).random((3, 400, 5 + classes)) * ([99] * 4 + [1] * (1 + classes))).astype("float32")
    rows[1, :, 4] = 0
    graph = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {pipeline.finishing_graph()}')
    found = run_alone(form, graph.SerializeToString(), {"output": rows})
    np.testing.assert_allclose(by_score(found), expected_rows(pipeline, rows), atol=0.01)


@pytest.mark.parametrize(("task", "form"), EXPORTS)
def test_prediction_from_an_export_imports_no_torch(task, form, exported, request, tmp_path):
    run = request.getfixturevalue(f"{task}_run")
    words = [f"weights={exported(run, form)}", f"source={run.dir}/samples.png", "depth=none", f"output={tmp_path}"]
    program = f"""
import sys
from visionkit.cli.main import main
assert main(["predict", *{words}]) == 0
print(sorted({{"torch", "scipy", "pandas", "matplotlib"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"


@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_export_is_refused(form, exported, sacs_run, tmp_path):
    path = shutil.copytree(exported(sacs_run, form).parent, tmp_path / "copy") / exported(sacs_run, form).name
    weights = path.with_suffix(".bin") if form == "openvino" else path
    data = bytearray(weights.read_bytes())
    data[len(data) // 2] ^= 1
    weights.write_bytes(data)
    with pytest.raises(visionkit.VisionkitError, match="is damaged"):
        visionkit.load(path)
    path.write_text("<net>no model")
    with pytest.raises(visionkit.VisionkitError, match=path.name):
        visionkit.load(path)


def test_an_export_without_a_checksum_loads_unless_it_is_zeroed(exported, sacs_run, tmp_path):
    path = shutil.copytree(exported(sacs_run, "openvino").parent, tmp_path / "copy") / "model.xml"
    path.write_text(path.read_text().replace("visionkit_sha256", "other"))
    visionkit.load(path)
    data = path.with_suffix(".bin").read_bytes()
    path.with_suffix(".bin").write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(visionkit.VisionkitError, match="zeroed"):
        visionkit.load(path)


@pytest.mark.parametrize("task", METRICS)
def test_int8_reports_the_score_that_its_file_gets(task, request, cli):
    run, metric = request.getfixturevalue(f"{task}_run"), METRICS[task]
    words = f"weights={run.dir}", "format=openvino", "precision=int8"
    assert "needs dataset.root" in cli("export", *words).err
    done = visionkit.export(*words, f"dataset.root={root_of(run)}", "calibration_images=16")
    row = next(row for row in done.summary["scores"] if row["metric"] == metric)
    scores = visionkit.evaluate(f"weights={done.dir}", f"dataset.root={root_of(run)}").metrics
    assert (row["float32"], row["int8"]) == pytest.approx((run.metrics[metric], scores[metric]), abs=1e-4)
    assert row["change"] > (-0.01 if task == "lfss" else -0.1)  # one box in 9 images moves mAP by several points
    assert b"FakeQuantize" in (done.dir / done.summary["file"]).read_bytes()


def test_a_users_plain_network_exports_to_int8_and_then_needs_no_code(lfss_run, cli):
    torch.manual_seed(0)
    Path("plain_network.py").write_text(PLAIN_NETWORK)
    network, pipeline = runpy.run_path("plain_network.py")["Plain"](), SaliencyPipeline(64)
    write_model(
        Path("model.safetensors"), network, ModelCard("saliency", "plain_network.Plain", {}, vars(pipeline), {})
    )
    words = "weights=model.safetensors", "format=onnx", "precision=int8", f"dataset.root={root_of(lfss_run)}"
    assert "code=plain_network" in cli("export", *words).err
    outcome = cli("export", *words, "code=plain_network.py", "calibration_images=8", "output=out")
    assert not outcome.code and not outcome.err
    assert b"QuantizeLinear" in Path("out/model.onnx").read_bytes()
    maps = [visionkit.load(x, network=network).predict(picture(0), "none").map for x in ("out", "model.safetensors")]
    np.testing.assert_allclose(*maps, atol=0.02)


def test_a_wrong_export_is_not_kept(sacs_run, cli, monkeypatch):
    monkeypatch.setattr(OpenVinoEngine, "infer", lambda self, x, infer=OpenVinoEngine.infer: infer(self, x) + 0.01)
    outcome = cli("export", f"weights={sacs_run.dir}", "format=openvino", "output=out")
    assert "differs from the torch model" in outcome.err
    assert not Path("out").exists()
