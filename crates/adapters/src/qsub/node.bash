# The part of the wrapper that does on Grid Engine and PBS what Slurm does by itself.
# shellcheck shell=bash disable=SC2154 # the settings

# _oq_take_environment PATTERN: sets the user's variables, except those that the scheduler has set
# and whose names match. The variables never pass through qsub, where all users could read them.
_oq_take_environment() {
    local _oq_own="^(HOSTNAME|TMPDIR|CUDA_VISIBLE_DEVICES|$1)\$"
    _oq_take_variables _oq_is_the_users
}

_oq_is_the_users() { ! [[ $_oq_name =~ $_oq_own && -n ${!_oq_name+set} ]]; }

# _oq_describe_run QUEUE SUBMIT_HOST CPUS_HERE NODE...
_oq_describe_run() {
    local _oq_nodes
    printf -v _oq_nodes '%s,' "${@:4}"
    export "${_oq_asked[@]}" SLURM_JOB_ID="$_oq_job" SLURM_JOBID="$_oq_job" \
        SLURM_JOB_PARTITION="$1" SLURM_SUBMIT_HOST="$2" SLURM_CPUS_ON_NODE="$3" \
        SLURM_JOB_NODELIST="${_oq_nodes%,}" SLURM_NODELIST="${_oq_nodes%,}" \
        SLURM_JOB_NUM_NODES=$(($# - 3)) SLURM_NNODES=$(($# - 3)) SLURMD_NODENAME="$_oq_host" \
        SLURM_NODEID=0 SLURM_PROCID=0 SLURM_LOCALID=0
    ((_oq_restart == 0)) || export SLURM_RESTART_COUNT=$_oq_restart
}
