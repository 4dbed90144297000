cluster: "*"
form: [bc_num_hours, cores, memory, gpus, bc_account, bc_queue, directory, setup]
attributes:
  bc_num_hours:
    label: Hours
  cores:
    widget: number_field
    value: 1
    min: 1
    required: true
    job_option: --cpus-per-task=%s
  memory:
    widget: number_field
    label: Memory, in GB
    min: 1
    placeholder: The cluster's default
    job_option: --mem=%sG
  gpus:
    widget: number_field
    label: GPUs
    value: 0
    min: 0
    job_option: --gpus-per-node=%s
  bc_account:
    placeholder: Your default
  bc_queue:
    label: Partition
    placeholder: The default
  directory:
    placeholder: Your home
  setup:
    widget: text_area
    label: Commands that make Jupyter available
    help: Such as `module load python` or `source ~/venv/bin/activate`. `$ONEQUEUE_APP_CLUSTER` is the cluster.
