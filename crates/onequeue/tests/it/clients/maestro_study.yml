description:
  name: study
  description: The second step reads the first step's result.

batch:
  type: slurm
  host: dev
  bank: research
  queue: batch

study:
  - name: square
    description: Squares a number.
    run:
      cmd: |
        $(LAUNCHER) printenv SLURM_JOB_ID >id
        echo $((7 * 7)) >result
      nodes: 1
      procs: 1
      walltime: "00:10:00"

  - name: add
    description: Adds one to the square.
    run:
      cmd: |
        $(LAUNCHER) printenv SLURM_JOB_ID >id
        read -r square <$(square.workspace)/result
        echo $((square + 1)) >result
      depends: [square]
      nodes: 1
      procs: 1
      walltime: "00:10:00"
