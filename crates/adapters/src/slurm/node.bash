# The part of the wrapper that is Slurm's.
# shellcheck shell=bash disable=SC2154 # the settings

_oq_restart=${SLURM_RESTART_COUNT:-0}

# Whether the variable was kept from sbatch. A task prolog or a plugin may have added to a list of
# directories meanwhile, and that addition stays.
_oq_was_withheld() {
    local _oq_now=${!_oq_name:-}
    [[ $_oq_withheld == *" $_oq_name "* ]] || return 1
    if [[ $_oq_name == PATH && -n $_oq_sent_path && $_oq_now == *"$_oq_sent_path"* ]]; then
        _oq_entry=PATH=${_oq_now%%"$_oq_sent_path"*}${_oq_entry#*=}${_oq_now#*"$_oq_sent_path"}
    elif [[ $_oq_name == *PATH && $_oq_now == *: ]]; then
        _oq_entry=$_oq_name=$_oq_now${_oq_entry#*=}
    fi
}

_oq_enter() {
    local _oq_expected=$_oq_id
    unset "${_oq_only_for_sbatch[@]}"
    _oq_take_variables _oq_was_withheld
    # Slurm's commands need no translation if the job is to see the ids that Slurm has.
    ((!_oq_is_whole_array)) || _oq_expected=${_oq_id}_$SLURM_ARRAY_TASK_ID
    if [[ $_oq_native_id == "$_oq_expected" && ! ($_oq_task && $_oq_has_own_ids == 1) ]]; then _oq_prelude=(); fi
}

# _oq_ask_slurm PATTERN PROGRAM ARGUMENT...: fails unless the answer matches. A user's own script may
# stand first on the PATH under that name, so each program of the name is tried, in turn.
_oq_ask_slurm() {
    local dir dirs began=$SECONDS
    IFS=: read -ra dirs < <(printf '%s\n' "$_oq_slurm_bin:${PATH:-}:/usr/bin")
    for dir in "${dirs[@]}"; do
        [[ $dir == /* && -x $dir/$2 ]] || continue
        _oq_ask "$dir/$2" "${@:3}"
        [[ ! $_oq_answer =~ $1 ]] || return 0
        # The answer of the cluster's own commands is final, and a slow failure means that the
        # controller is down.
        if [[ $dir == "$_oq_slurm_bin" ]] || ((SECONDS - began >= 2)); then break; fi
    done
    return 1
}

# Whether the node has written into the log that it is stopping this run.
_oq_is_stop_logged() {
    local log
    log=$(command -p tail -c 4096 -- "$_oq_dir/copy-$_oq_token.log" 2>/dev/null)
    [[ ${log##*onequeue: run begins} == *'*** JOB '*' CANCELLED AT '* ]]
}

# _oq_is_after_exit TIME EXITED: whether a controller that was slow to answer stopped the job only after
# the script's exit. Both clocks must say so, since they may differ.
_oq_is_after_exit() {
    local now
    printf -v now '%(%s)T' -1
    [[ $1 =~ ^[1-9][0-9]*$ ]] && (($1 > $2 + 1 && now > $2 + 1))
}

# Sets _oq_job_state to "stopping" if the controller was cancelling, preempting or requeueing the job, to
# "running" if it was not, and to nothing if it does not say. A script that asks for a requeue or a
# cancel itself can exit before the signal comes, so only the controller knows.
_oq_read_job_state() {
    local state restarts preempted reason ended submitted stopped exited began=$SECONDS
    printf -v exited '%(%s)T' -1
    _oq_job_state=
    if ! _oq_ask_slurm '[A-Z]\|[0-9]+\|' squeue "$_oq_scope" --noheader --states=all --jobs="$_oq_native_id" \
        --Format='State:|,RestartCnt:|,PreemptTime:|,Reason:|,EndTime:|,SubmitTime:'; then
        # By now a controller that is only slow has had the node write its reason into the log. After
        # a quick failure, that line may come from one that has forgotten the job and reused its id.
        if ((SECONDS - began >= 9)) && _oq_is_stop_logged; then _oq_job_state=stopping; fi
        return 0
    fi
    # Not a here-string, which may need room in a temporary directory.
    while IFS='|' read -r state restarts preempted reason ended submitted; do
        # A controller that has forgotten the launch tries another, which the node refuses.
        [[ $restarts =~ ^[0-9]+$ && $reason != launch*failed* ]] || continue
        if ((restarts > _oq_restart)) || [[ $preempted == [0-9]* || $state =~ ^(COMPLETING|REQUEUE) ]]; then
            # A job gets a new submit time when it goes back into the queue.
            stopped=$submitted
            [[ $state != COMPLETING ]] || stopped=$ended
            [[ $preempted != [0-9]* ]] || stopped=$preempted
            _oq_job_state=stopping
            ! _oq_is_after_exit "$stopped" "$exited" || _oq_job_state=running
            return
        fi
        [[ $state != RUNNING ]] || _oq_job_state=running
    done < <(printf '%s\n' "$_oq_answer")
}

# Whether the site's RequeueExit or RequeueExitHold has this code. The settings as of the submit
# count if the controller does not answer.
_oq_is_requeue_code() {
    local range codes=$_oq_requeue_codes
    if _oq_ask_slurm 'RequeueExit += ([^[:space:]]*)' scontrol show config; then
        codes=${BASH_REMATCH[1]}
        [[ ! $_oq_answer =~ RequeueExitHold\ +=\ ([^[:space:]]*) ]] || codes+=,${BASH_REMATCH[1]}
    fi
    for range in ${codes//,/ }; do
        [[ $range =~ ^[0-9]+(-[0-9]+)?$ ]] && ((10#${range%-*} <= $1 && $1 <= 10#${range#*-})) && return
    done
    return 1
}

# _oq_check_end CODE: corrects _oq_is_final by what the node and the controller say.
_oq_check_end() {
    local had_term=0
    [[ "$_oq_signals " != *" TERM "* ]] || had_term=1
    # The node logs a stop before it signals, and the script can exit before the wrapper gets the signal.
    # After a crash, the controller may list another launch under this id as running.
    if _oq_is_stop_logged; then
        _oq_is_final=0
        return
    fi
    _oq_read_job_state
    case $_oq_job_state in
    running) _oq_is_final=1 ;;
    stopping) _oq_is_final=0 ;;
    # Slurm stops a job with TERM and KILL, so other signals prove nothing.
    *) if ((had_term)) || _oq_is_kill_code "$1"; then _oq_is_final=0; else _oq_is_final=1; fi ;;
    esac
    if ((_oq_is_final && $1)) && _oq_is_requeue_code "$1"; then _oq_is_final=0; fi
}
