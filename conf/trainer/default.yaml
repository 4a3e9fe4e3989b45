# Arguments of Lightning's Trainer. Any other can be given too.
max_epochs: 100
accelerator: auto
devices: 1
num_nodes: 1
precision: auto  # mixed on a GPU, and for a large network on a CPU with native bfloat16
sync_batchnorm: false
