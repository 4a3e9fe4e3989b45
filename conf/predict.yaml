weights: null
source: null
depth: null         # a file or folder of depth maps, or "none"
depth_polarity: null  # near_bright or near_dark; by default inferred for 8-bit maps, and others are distance
output: null
group: null         # folder, auto, or a regular expression: which files show one animal. By default each is one
total: null         # an animal's total from its clips': max (the default), or sum where they show different places
mm_per_pixel: null  # replaces a DICOM file's own scale
labels: null        # yolo or coco: also write the images and boxes as a data set
pictures: true      # with videos, masks and cut-outs
engine: auto        # torch, compile, openvino or onnxruntime; an export has its own
precision: auto     # float32, bfloat16 or float16
size: null          # the model's own
threshold: null     # likewise
code: null          # the modules or .py files that define a network or part of your own
batch_size: 8
device: auto
