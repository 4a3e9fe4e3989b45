"""The `visionkit` command. It imports a command only to run it, so that help is instant."""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import visionkit
from visionkit.errors import VisionkitError, require_choice

HELP = """\
visionkit finds and counts objects such as gestational sacs in ultrasound (YOLOv7-E6E),
and finds the salient object in colour + depth images (LFSS).

Usage: visionkit COMMAND key=value ...

  demo       Train both tasks on synthetic data, in about 3 minutes, with no download
  check      Show what a data set holds and what is wrong with it
  train      Train a model, or sweep over settings
  evaluate   Score a model on labelled data
  predict    Write boxes and counts, or saliency maps, for images, video and DICOM
  export     Write a model as ONNX or OpenVINO, also in int8
  score      Score predictions that are already in files
  report     Compare runs in one table, with curves and pictures
  summary    Count a network's parameters and multiply-adds

With your own labelled images in scans/:

  visionkit check dataset.root=scans
  visionkit train dataset.root=scans minutes=10 output=runs/first
  visionkit predict weights=runs/first/model.safetensors source=new_scans

Commands write to output=DIR, or else to a new folder under runs/.
`visionkit COMMAND --help` lists a command's keys.
"""
_DATA = """\
  dataset.root=DIR        Images with YOLO, COCO, Pascal VOC, LabelMe or CVAT labels, or masks;
                          or folders such as RGB, depth and GT
  dataset.labels=PATH     The labels, if they are not under the root
  dataset.group=RULE      Which frames show one animal or scene: auto, folder, none, or a regular expression
"""
_MODEL = """\
  weights=FILE            A model.safetensors, an export, the folder of either, or an official YOLOv7-E6E .pt
  engine=NAME             torch, compile, openvino or onnxruntime
  precision=NAME          auto, float32, bfloat16 or float16
  size=N threshold=X      Another input size; another score from which boxes count
"""
COMMANDS = {
    "demo": """[minutes=N]

  minutes=N               The time to train, for both tasks together
""",
    "check": f"""dataset.root=DIR

{_DATA}\
  experiments=NAME        Read the data for this experiment's task. By default the folders' names decide

Writes report.html, summary.json and samples.png. Exits with 1 if the data has errors.
""",
    "train": f"""dataset.root=DIR [experiments=NAME] [minutes=N]
       visionkit train resume=RUN|SWEEP [trainer.max_epochs=N | minutes=N]
       visionkit train -m dataset.root=DIR seed=0,1,2 [jobs=N]

{_DATA}\
  experiments=NAME        sacs_lite, lfss_lite: small and pretrained, and the default for their data
                          sacs, lfss: the papers' networks and recipes
                          sacs_table1 to sacs_table4, lfss_ablation: sweeps
                          or your own experiments/NAME.yaml
  minutes=N               Fit the whole run into this time
  trainer.max_epochs=N    Or give its length. Any argument of Lightning's Trainer works, such as trainer.devices=2
  size=N batch_size=N     The side of the input; the images per step over all devices
  pretrained=false|FILE   Start the backbone from random weights, or from a local file
  init=FILE               Fine-tune one of our model files, or an official YOLOv7-E6E .pt
  seed=N
  -m                      Run every combination of comma-separated values, jobs=N at a time
  -cd DIR                 A folder of your own configs

Every key in a run's config.yaml can be set, such as model.width=0.5 or optimizer.lr=0.001.
""",
    "evaluate": f"""weights=FILE dataset.root=DIR [split=test]

{_MODEL}\
{_DATA}\
  split=NAME              train, val or test. By default test if there is one, else val
  depth=none              Score a depth model on colour alone
  scanner=STRENGTH        First degrade the images like a cheap scanner. 1 is strong
  keep_trained=true       Do not leave out the images that the model was trained on
""",
    "predict": f"""weights=FILE source=FILE|DIR|GLOB [depth=FILE|DIR|none]

{_MODEL}\
  source=PATH             An image, video or DICOM file, a folder, or a pattern in quotes such as 'scans/*.bmp'
  depth=PATH|none         Depth maps named like the images, for a model that was trained with depth
  group=RULE              Which files show one animal: folder, auto, or a regular expression. By default each is one
  mm_per_pixel=X          The scale, for sizes in millimetres, where no DICOM file gives it
  labels=yolo|coco        Also write the images and boxes as a data set, to correct and train on
  pictures=false          Write no pictures, videos, masks or cut-outs
  device=NAME             auto, cpu or cuda

Writes report.html and pictures/, with counts.csv, groups.csv, objects.csv and detections.json,
or with maps/, masks/ and cutouts/.
""",
    "export": """weights=FILE format=onnx|openvino [precision=int8 dataset.root=DIR]

  weights=FILE            A model.safetensors, its run folder, or an official YOLOv7-E6E .pt
  precision=int8          Calibrate on the training images under dataset.root, and report the change in score
  size=N threshold=X      Another input size; another score from which boxes count

Writes model.onnx, or model.xml and model.bin, and summary.json.
""",
    "score": """predictions=DIR|JSON labels=DIR|JSON

  predictions=PATH        The output of predict, a folder of saliency maps, or a file of COCO results
  labels=PATH             A data set, a folder of masks or labels, or a COCO file
  split=NAME              Score this split only. By default, the splits that the predictions touch
  name=TEXT               The method's name in `visionkit report`
""",
    "report": """runs=DIR

  runs=DIR                A sweep, or any folder that holds outputs of train, evaluate and score

Writes report.html, table.md, table.csv and table.tex.
""",
    "summary": """experiments=NAME [size=N] [model.KEY=VALUE]
""",
}


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of a file's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if command in ("-h", "--help", "help"):
            print(HELP, end="")
        elif command == "--version":
            print(f"visionkit {metadata.version('visionkit')}")
        else:
            require_choice("command", command, COMMANDS)
            if {"-h", "--help"} & set(arguments):
                print(f"Usage: visionkit {command} {COMMANDS[command]}", end="")
            else:
                return _status(command, _run(command, arguments))
    except (VisionkitError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(command: str, arguments: Sequence[str]) -> Any:
    import cv2
    from PIL import Image

    # The libraries' own words about a bad image would only repeat ours, without the file's name.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return getattr(visionkit, command)(*arguments)


def _status(command: str, result: Any) -> int:
    """A check that found errors, or a sweep with failed jobs, has done its work and still exits with 1."""
    if command == "check":
        return int(any(problem["severity"] == "error" for problem in result.summary["problems"]))
    return int(bool(getattr(result, "failed", ())))
