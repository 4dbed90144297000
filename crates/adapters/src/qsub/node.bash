# The part of the wrapper that does on Grid Engine and PBS what Slurm does by itself.
# shellcheck shell=bash disable=SC2154 # the settings

# _oq_take_environment PATTERN: sets the user's variables, but for those that the scheduler has set
# and whose names match. They never pass through qsub, where all users could read them.
_oq_take_environment() {
    local _oq_entry _oq_name _oq_entries=()
    local _oq_own="^(HOSTNAME|TMPDIR|CUDA_VISIBLE_DEVICES|$1)\$"
    local _oq_steers_bash='^(_oq_.*|BASH.*|SHELLOPTS|IFS|TMOUT|POSIXLY_CORRECT|FUNCNEST|EXECIGNORE|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO)$'
    while LC_ALL=C IFS= read -r -d '' _oq_entry; do
        _oq_entries+=("$_oq_entry")
    done <"$_oq_dir/environment" || _oq_finish 1 "its environment cannot be read"
    for _oq_entry in "${_oq_entries[@]}"; do
        _oq_name=${_oq_entry%%=*}
        if [[ ! $_oq_name =~ ^[A-Za-z_][A-Za-z0-9_]*$ || $_oq_name =~ $_oq_steers_bash ]]; then
            # Exported functions are among these.
            ((${#_oq_before[@]})) || _oq_before=(/usr/bin/env --)
            _oq_before+=("$_oq_entry")
        elif [[ $_oq_name != PWD ]] && ! [[ $_oq_name =~ $_oq_own && -n ${!_oq_name+set} ]]; then
            export "${_oq_entry?}"
        fi
    done
}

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
