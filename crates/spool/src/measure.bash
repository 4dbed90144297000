# The part of the wrapper that measures what the script uses, and writes that to usage.N. It runs in a
# process of its own, so that nothing here can change or hold up the job.
# shellcheck shell=bash disable=SC2154 # the settings

# Only Slurm's part sets _oq_has_accounting. Elsewhere srun's tasks are the script's own descendants.
_oq_measured=

# Runs in the keeper after the script. The kernel has the exact CPU time of the processes that were
# waited for, and the peak memory of the largest. bash cannot read the latter, and exec keeps it.
_oq_tell_usage() {
    echo
    times
    [[ ! -x /usr/bin/python3 ]] ||
        exec -c /usr/bin/python3 -IS -c 'import resource as r; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)'
}

# _oq_visit PID: adds the process and its descendants to the sample. Sets tree_ticks to their CPU time,
# which includes that of the processes that they have waited for.
_oq_visit() {
    local queue=("$1") index pid text fields file
    tree_ticks=0
    for ((index = 0; index < ${#queue[@]}; index++)); do
        pid=${queue[index]} text=
        visited[$pid]=1
        read -r -d '' text <"/proc/$pid/stat"
        # shellcheck disable=SC2206 # all that follows the name is numbers and one letter
        fields=(${text##*) })
        ((${#fields[@]} > 14)) || continue
        tree_ticks=$((tree_ticks + fields[11] + fields[12] + fields[13] + fields[14]))
        [[ $text != "$pid (srun) "* || -z ${_oq_has_accounting:-} ]] || has_srun=1
        read -r -d '' text <"/proc/$pid/status"
        if [[ $text =~ VmHWM:[^0-9]*([0-9]+)\ kB.VmRSS:[^0-9]*([0-9]+) ]]; then
            peak=$((BASH_REMATCH[1] > peak ? BASH_REMATCH[1] : peak)) memory=$((memory + BASH_REMATCH[2]))
        fi
        for file in "/proc/$pid/task/"*/children; do
            fields=()
            read -r -a fields <"$file"
            queue+=("${fields[@]}") threads=$((threads + 1))
        done
    done
}

# Finds the job's other processes by their environment: the tasks of a step, which Slurm's daemon starts,
# and processes whose parent has ended.
_oq_visit_others() {
    local file pid text
    local -A found=()
    while read -r file; do
        pid=${file//[^0-9]/}
        [[ -n ${own[$pid]:-} ]] || found[$pid]=1
    done < <(command -p grep -lszxF -- "ONEQUEUE_JOB_COPY=$_oq_token" /proc/[0-9]*/environ |
        command -p xargs -r grep -lszxF -- "ONEQUEUE_JOB_ID=$_oq_job")
    for pid in "${!found[@]}"; do
        text=
        read -r -d '' text <"/proc/$pid/stat"
        # Only the topmost process of each task is a starting point.
        [[ ${text##*) } =~ ^.\ ([0-9]+) && -z ${found[${BASH_REMATCH[1]}]:-}${visited[${BASH_REMATCH[1]}]:-}${visited[$pid]:-} ]] ||
            continue
        _oq_visit "$pid"
        ((tree_ticks > ${tasks[$pid]:-0})) || tree_ticks=${tasks[$pid]:-0}
        step_ticks=$((step_ticks + tree_ticks - ${tasks[$pid]:-0}))
        tasks[$pid]=$tree_ticks has_others=1
    done
}

_oq_sample() {
    local -A visited=([$$]=1 [$_oq_keeper]=1)
    local pid tree_ticks
    memory=0 threads=0 has_srun=0
    _oq_visit "$_oq_child"
    ((tree_ticks * 10 <= own_ms)) || own_ms=$((tree_ticks * 10))
    # The search reads every process of the node, so it is rare while it finds nothing.
    if ((has_srun || has_others || SECONDS >= next_write)); then
        ((!has_srun)) || for pid in "${!visited[@]}"; do own[$pid]=1; done
        has_others=0
        _oq_visit_others
    fi
    samples_with_srun=$((samples_with_srun + has_srun))
    ((memory <= peak)) || peak=$memory
}

# _oq_write_usage IS_FINAL: writes in place, so a reader never finds the file empty.
_oq_write_usage() {
    local cpu=$((own_ms + step_ticks * 10)) most=$peak steps=$((samples_with_srun > 0))
    [[ ! -e $_oq_dir/bin/.step.0 ]] || steps=1
    # Steps that ran out of sight leave the figures unknown.
    ((samples_with_srun < 5 || ${#tasks[@]})) || cpu='' most=''
    printf 'onequeue-usage 1\nrestarts=%s\nstarted=%s\nat=%(%s)T\nfinal=%s\nsteps=%s\ncpu_ms=%s\nsystem_ms=%s\npeak_kb=%s\nsamples=%s\nend\n' \
        $((_oq_earlier_restarts + _oq_restart)) "$started" -1 "$1" $steps "$cpu" "$system_ms" "$most" "${samples[*]}" \
        1<>"$_oq_dir/usage.$_oq_index"
}

# Keeps at most 64 samples, evenly spread over the run.
_oq_keep_sample() {
    local index
    samples+=("$SECONDS:$((own_ms + step_ticks * 10)):$memory")
    if ((${#samples[@]} > 64)); then
        for ((index = 1; index < 65; index += 2)); do unset 'samples[index]'; done
        samples=("${samples[@]}") spacing=$((spacing * 2))
    fi
    next_sample=$((SECONDS + spacing))
}

_oq_measure() {
    local -A own=() tasks=()
    local started samples=() spacing=1 next_sample=1 next_write=1 pause=500 seconds text
    local own_ms=0 system_ms='' step_ticks=0 samples_with_srun=0 peak=0 memory threads has_srun has_others=0
    export -n ONEQUEUE_JOB_ID
    trap '' "${_oq_forwarded[@]}"
    umask 077
    exec <"/dev/fd/$_oq_meter" {_oq_meter}>&- {_oq_ready}>&-
    printf -v started '%(%s)T' -1
    SECONDS=0
    while printf -v seconds %d.%03d $((pause / 1000)) $((pause % 1000)); read -r -n 1 -t "$seconds" _; (($? > 128)); do
        _oq_sample
        ((SECONDS < next_sample)) || _oq_keep_sample
        if ((SECONDS >= next_write)); then
            _oq_write_usage 0
            next_write=$((SECONDS + (SECONDS > 240 ? 60 : 2 + SECONDS / 4)))
        fi
        pause=$((SECONDS > 600 ? 30000 : SECONDS < 20 ? 1000 : SECONDS * 50))
        # Without accounting, a step's CPU time is only what its last sample saw.
        ((!has_srun || _oq_has_accounting)) || pause=$((SECONDS < 20 ? 150 : 1000))
        # This keeps the cost near a hundredth of one CPU.
        ((pause >= threads * 20)) || pause=$((threads * 20))
    done
    read -r -d '' -t 1 text
    local time='([0-9]+)m([0-9]+).([0-9]{3})s'
    if [[ $text =~ $'\n'$time\ ${time}[[:space:]]*([0-9]*) ]]; then
        set -- "${BASH_REMATCH[@]:1}"
        system_ms=$(($4 * 60000 + 10#$5$6))
        ((own_ms >= $1 * 60000 + 10#$2$3 + system_ms)) || own_ms=$(($1 * 60000 + 10#$2$3 + system_ms))
        ((peak >= ${7:-0})) || peak=$7
        ((step_ticks == 0)) || system_ms=
        _oq_write_usage 1
    elif ((peak)); then
        _oq_write_usage 0
    fi
}

# A job on several nodes is not measured, since only this node can be seen from here.
_oq_start_measuring() {
    [[ ${SLURM_JOB_NUM_NODES:-1} != 1 ]] || exec {_oq_measured}< <(_oq_measure 2>/dev/null)
    exec {_oq_meter}>&-
}

# The scheduler ends all processes once the wrapper exits. Its own accounting has the script's CPU time
# only if the wrapper has reaped the keeper.
_oq_await_measurement() {
    [[ -z $_oq_measured ]] || read -r -t 2 -u "$_oq_measured" _
    [[ -z ${_oq_keeper:-} ]] || { kill -KILL "$_oq_keeper" && wait "$_oq_keeper"; } 2>/dev/null
}
