# The sac paper's: every sub-policy of the ImageNet policy for every image, before YOLOv7's own augmentation.
defaults:
  - yolov7

autoaugment: imagenet
sub_policy: each
