# Arguments of submitit's AutoExecutor. Nodes, tasks and GPUs follow trainer.num_nodes and trainer.devices.
cluster: slurm
timeout_min: 240
max_requeues: 20  # after a time-out, the job is queued again and resumes from its checkpoint
cpus_per_task: 8
mem_gb: 32
slurm_partition: null
slurm_account: null
