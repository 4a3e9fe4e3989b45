# Arguments of submitit's executor. Nodes and tasks follow trainer.num_nodes and trainer.devices.
cluster: slurm
timeout_min: 240
max_requeues: 20     # after a time-out, the job is queued again and resumes from its checkpoint
gpus_per_node: null  # trainer.devices if trainer.accelerator is gpu, or if it is auto with several devices
cpus_per_task: null  # one for each loader process, and one more
mem_gb: 32
slurm_partition: null
slurm_account: null
