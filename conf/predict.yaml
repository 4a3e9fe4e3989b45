weights: null
source: null
depth: null
output: null
pictures: true
batch_size: 8
device: auto
