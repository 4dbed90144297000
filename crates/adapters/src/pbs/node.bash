# The part of the wrapper that is PBS's.
# shellcheck shell=bash disable=SC2154 # the settings

# Only the server knows how often it has started a job. Without that count a requeue cannot be told
# from a second launch, so a job that may be requeued does not start unless qstat answers.
_oq_restart=0
if [[ -n $_oq_qstat ]]; then
    for _ in 1 2 3; do
        _oq_last=$(command -p timeout 60 "$_oq_qstat" -f "$PBS_JOBID") && break
        command -p sleep 5
    done
    if [[ ! $_oq_last =~ $'\n    run_count = '([1-9][0-9]*) ]]; then
        echo "onequeue: --requeue needs $_oq_qstat on the node, so the script was not run" >&2
        exit 75
    fi
    _oq_restart=$((BASH_REMATCH[1] - 1))
fi

# PBS restarts a job only by killing it, so a script that ends by itself ends the job.
_oq_check_end() { :; }

_oq_enter() {
    local _oq_node _oq_all=()
    [[ ! -r ${PBS_NODEFILE:-} ]] || while read -r _oq_node; do
        [[ " ${_oq_all[*]} " == *" $_oq_node "* ]] || _oq_all+=("$_oq_node")
    done <"$PBS_NODEFILE"
    ((${#_oq_all[@]})) || _oq_all=("$_oq_host")
    _oq_take_environment 'PBS_.*|NCPUS'
    export PBS_O_WORKDIR="$_oq_workdir" PBS_O_PATH="$PATH"
    _oq_describe_run "$PBS_QUEUE" "$PBS_O_HOST" "$_oq_chunk_cpus" "${_oq_all[@]}"
}
