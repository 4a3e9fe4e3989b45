# The LFSS paper's protocol. The root holds a folder for each set.
defaults:
  - folder

shares: [9, 1, 0]  # validation comes out of the training images
train_sets: [NJU2K, NLPR]
test_sets: [NJU2K, NLPR, STERE, LFSD, SSD, SIP]

# From Wang et al., 2026. A report shows them only where the numbers of images are the protocol's.
published:
  train_images: 2185
  metrics: [s_measure, max_f, max_e, mae]
  sets:
    NJU2K: {images: [500, 503], methods: {LFSS: [0.928, 0.933, 0.959, 0.028], BBS-Net: [0.921, 0.920, 0.949, 0.035]}}
    NLPR: {images: [300], methods: {LFSS: [0.934, 0.925, 0.965, 0.019], BBS-Net: [0.930, 0.918, 0.961, 0.023]}}
    STERE: {images: [1000], methods: {LFSS: [0.919, 0.916, 0.954, 0.032], BBS-Net: [0.908, 0.903, 0.942, 0.041]}}
    LFSD: {images: [100], methods: {LFSS: [0.874, 0.881, 0.911, 0.066], BBS-Net: [0.864, 0.858, 0.901, 0.072]}}
    SSD: {images: [80], methods: {LFSS: [0.885, 0.877, 0.932, 0.041], BBS-Net: [0.882, 0.859, 0.919, 0.044]}}
    SIP: {images: [929], methods: {LFSS: [0.879, 0.891, 0.927, 0.049], BBS-Net: [0.879, 0.883, 0.922, 0.055]}}
