# The part of the wrapper that is Grid Engine's.
# shellcheck shell=bash disable=SC2154 # the settings

# The wrapper opens the log itself. If qsub had this path, an attempt whose directory is gone would
# stay in the queue in the state Eqw.
exec >>"$_oq_dir/copy-$_oq_token.log" 2>&1

# Grid Engine requeues a job that exits with 99, and keeps one that exits with 100.
_oq_reserved_codes='99 100'
_oq_mail_id=$JOB_ID

# Grid Engine says whether it has restarted a job, not how often. The gate has the count, and a
# run that came to its own end cannot have been restarted.
_oq_restart=0
if [[ ${RESTARTED:-0} != 0 ]]; then
    _oq_restart=1 _oq_index=0
    while _oq_last=$(command -p readlink -- "$_oq_dir/gate.$_oq_index"); do
        if [[ $_oq_last =~ ^claim:$_oq_token:$_oq_native_id:([1-9][0-9]*): ]]; then
            _oq_restart=${BASH_REMATCH[1]}
            command -p grep -qsx final=1 "$_oq_dir/receipt.$_oq_index" ||
                _oq_restart=$((_oq_restart + 1))
        fi
        _oq_index=$((_oq_index + 1))
    done
fi

# A script that reschedules itself can exit before it is killed, so only the cell knows of the
# requeue. qstat is costly, so it is asked only about a job that was submitted with --requeue.
_oq_check_end() {
    [[ -n $_oq_qstat ]] && ((_oq_is_final)) || return 0
    _oq_ask "$_oq_qstat" -s p -u "$_oq_user"
    [[ ! $_oq_answer =~ $'\n'\ *$JOB_ID\  ]] || _oq_is_final=0
}
_oq_user=${USER:-*}
# The daemon can see that requeue before qstat has answered, and must not yet find a final receipt.
[[ -z $_oq_qstat ]] || _oq_end_is_doubtful=1

# Unless the site has chosen other signals, Grid Engine stops a job with KILL and warns it with USR2.
# A TERM then comes from the job itself, as from `trap 'kill 0' EXIT`.
if [[ $(command -p grep -csxE 'terminate_method=NONE|notify_kill=default' "${SGE_JOB_SPOOL_DIR:-}/config") == 2 ]]; then
    _oq_cancels_by_term=0
fi

_oq_enter() {
    local _oq_node _oq_slots _oq_cpus=0 _oq_all=()
    [[ ! -r ${PE_HOSTFILE:-} ]] || while read -r _oq_node _oq_slots _; do
        [[ " ${_oq_all[*]} " == *" $_oq_node "* ]] || _oq_all+=("$_oq_node")
        [[ $_oq_node != "${_oq_all[0]}" ]] || _oq_cpus=$((_oq_cpus + _oq_slots))
    done <"$PE_HOSTFILE"
    ((_oq_cpus)) || _oq_cpus=${NSLOTS:-1} _oq_all=("$_oq_host")
    export JOB_NAME="${JOB_NAME%".oq-$_oq_token"}"
    _oq_take_environment 'SGE_.*|JOB_(ID|NAME|SCRIPT)|N(SLOTS|HOSTS|QUEUES)|PE|PE_HOSTFILE|QUEUE|RESTARTED|TMP'
    export SGE_O_WORKDIR="$_oq_workdir" SGE_O_PATH="$PATH"
    _oq_describe_run "$QUEUE" "$SGE_O_HOST" "$_oq_cpus" "${_oq_all[@]}"
}
