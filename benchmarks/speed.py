"""Time every feature beside its rival, in turns, on synthetic inputs.

python benchmarks/speed.py SCRATCH [--rival PYTHON] [PART ...]

PYTHON is the interpreter of an environment of its own that has visionkit[openvino], ultralytics and
segmentation-models-pytorch. Without it, those rivals are left out. SCRATCH keeps the inputs and exports between runs.
"""

import argparse
import sys
from pathlib import Path

import folders
import indexing
import networks
import scoring

PARTS = {
    "inference": networks.inference,
    "compile": networks.compiled,
    "training": networks.training,
    "crowds": networks.crowds,
    "lite_step": networks.lite_step,
    "folders": folders.lite,
    "clips": folders.clips,
    "scale": folders.scale,
    "start": folders.start,
    "scoring": scoring.run,
    "indexing": indexing.run,
    "memory": indexing.memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rival")
    given = parser.parse_intermixed_args()
    if unknown := set(given.parts) - PARTS.keys():
        sys.exit(f"Unknown part {unknown.pop()}. Choose from: {', '.join(PARTS)}.")
    for part in given.parts or PARTS:
        PARTS[part](given.scratch.absolute(), given.rival)
