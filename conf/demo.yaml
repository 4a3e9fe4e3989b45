output: null
minutes: 2.4  # of training, for both tasks together
seed: 0
images: {train: 300, val: 20, test: 40}
tasks:
  detection:
    share: 0.7
    overrides: [size=128, augmentation.scale=0.2, augmentation.mosaic=0]
  saliency:
    share: 0.3
    overrides: [size=96, augmentation.invert_depth=0, augmentation.drop_depth=0]
