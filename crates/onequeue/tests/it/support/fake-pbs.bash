#!/bin/bash
# Stands in for PBS's commands, under whose names it is linked. It runs each job at once, and answers
# with OpenPBS's captured output, into which it puts the job's own values.
#
# A job is a directory with a file for each value. The file "fixture" names the capture that shows
# its state. Two commands are not PBS's: "expire ID" ends a job as its walltime would, and with
# "obit ID CODE" a job reports its end.

root=$(dirname "$(dirname "$0")") command=${0##*/}
cd "$root" || exit
echo "$command $*" >>calls
exec 9>lock
flock 9

get() { [[ -f jobs/$id/$1 ]] && echo "$(<"jobs/$id/$1")"; }
put() { echo "$2" >"jobs/$id/$1"; }
stamp() { put "$1" "$(TZ=UTC LC_ALL=C date +%c)"; }
is_over() { [[ $(get fixture) =~ ^(finished|deleted) ]]; }

# complain FIXTURE CODE: the captured complaint, about the job at hand.
complain() {
    sed -E "s/[0-9]+\.pbs1/$id/" "fixtures/$1.err" >&2
    code=$2
}

reach() { [[ ! -e down.$1 ]] || ! complain down-qstat 255; }

start() {
    put fixture running
    stamp stime
    put runs $(($(get runs) + 1))
    rm -f "jobs/$id/fate"
    # shellcheck disable=SC2016 # the inner shell expands these
    env -i PATH=/usr/bin:/bin HOME="$HOME" PBS_JOBID="$id" PBS_QUEUE="$(get queue)" PBS_O_HOST=pbs1 \
        setsid bash -c 'trap : TERM; cd "$1"; (cd /; bash -p "$1/script") >>spool 2>&1; exec "$2" "$3" $?' \
        - "$root/jobs/$id" "$root/bin/obit" "$id" </dev/null &>/dev/null 9>&- &
    put pid $!
}

# stop FIXTURE SIGNAL
stop() {
    put fate "$1"
    kill "-$2" -- "-$(get pid)"
}

finish() {
    put status "$1"
    stamp obittime
    put fixture "$(get fate || if (($1)); then echo finished-exit3; else echo finished-ok; fi)"
    cp "jobs/$id/spool" "$(get log)"
}

# entry FIXTURE SERVER QUEUE
entry() {
    local edits=(-e "s/^\t\t\"[0-9]+.pbs1\"/\t\t\"$id\"/") pair
    for pair in "server=$2" "queue=$3" "Job_Name=$(get name)" "Job_Owner=$(id -un)@pbs1" \
        "ctime=$(get ctime)" "stime=$(get stime)" "obittime=$(get obittime || get ctime)" \
        "Output_Path=pbs1:$(get log)" "Rerunable=$(get rerun)"; do
        edits+=(-e "s|(\"${pair%%=*}\":\t)\"[^\"]*\"|\1\"${pair#*=}\"|")
    done
    edits+=(-e "s/(\"run_count\":\t)1/\1$(get runs)/")
    [[ $1 != finished-exit3 ]] || edits+=(-e "s/(\"Exit_status\":\t)3/\1$(get status)/")
    sed -En "${edits[@]}" -e '/^\t\t/p' "fixtures/$1.json"
}

add() { entries+=${entries:+,$'\n'}$(entry "$@"); }
add_own() { add "$(get fixture)" "$(get server)" "$(get queue)"; }

stat_one() {
    local origin=${id#*.}
    reach "${1:-$origin}" || return
    if ((with_history)) && [[ ! -e history ]]; then
        complain nohistory-qstat-x 0
    elif [[ ! -d jobs/$id ]]; then
        complain unknown-id 153
    elif ((with_history)) && [[ $(get server) != "${1:-$origin}" ]]; then
        add moved "$origin" "workq@$(get server)"
    elif ! reach "$(get server)"; then
        return
    elif is_over && [[ ! -e history ]]; then
        complain unknown-id 153
    elif is_over && ((!with_history)); then
        complain finished-without-x 35
    # Without -E, only the first job is printed.
    elif ((express)) || [[ -z $entries ]]; then
        add_own
    fi
}

qstat() {
    local option kind=text entries='' with_history=0 express=0 word server
    while getopts BQEfF:tx option; do
        case $option in
        B | Q) kind=$option ;;
        E) express=1 ;;
        F) kind=${kind/text/json} ;;
        x) with_history=1 ;;
        *) ;;
        esac
    done
    shift $((OPTIND - 1))
    case $kind in
    B) reach pbs1 && sed "$([[ -e history ]] || echo /job_history_enable/d)" fixtures/server.json ;;
    Q) reach pbs1 && cat fixtures/queues.json ;;
    text) id=$1 && printf 'Job Id: %s\n    run_count = %s\n' "$id" "$(get runs)" ;;
    esac
    [[ $kind == json ]] || return
    for word in "${@:-@pbs1}"; do
        IFS=@ read -r id server <<<"$word"
        if [[ -n $id ]]; then
            stat_one "$server"
        elif reach "$server"; then
            for id in $(cd jobs && echo *); do
                [[ $(get server) != "$server" ]] || is_over || add_own
            done
        fi
    done
    if [[ -z $entries ]]; then
        cat fixtures/qstat-empty.json
    else
        sed '/"Jobs"/q' fixtures/queued.json
        printf '%s\n\t}\n}\n' "$entries"
    fi
}

# qselect -u USER [-q @SERVER], or qselect -x ... for the finished jobs
qselect() {
    local server=${4:-@pbs1}
    [[ $1 != -x ]] || server=@pbs1
    if [[ -e down.${server#@} ]]; then
        complain down-qstat 162
    elif [[ $1 == -x ]]; then
        for id in $(cd jobs && echo *); do
            ! is_over || echo "$id"
        done
    elif [[ $2 == "$(id -un)" ]]; then
        for id in $(cd jobs && echo *); do
            [[ @$(get server) != "$server" ]] || is_over || echo "$id"
        done
    fi
}

qsub() {
    local option queue=workq server name=STDIN log=/dev/null rerun=True hold=0
    while getopts A:fhj:l:m:M:N:o:P:q:r:S:W: option; do
        case $option in
        h) hold=1 ;;
        N) name=$OPTARG ;;
        o) log=$OPTARG ;;
        q) IFS=@ read -r queue server <<<"$OPTARG" ;;
        r) [[ $OPTARG == y ]] || rerun=False ;;
        *) ;;
        esac
    done
    if [[ -e down.${server:=pbs1} ]]; then
        complain down-qsub 162
    elif [[ ! $name =~ ^[A-Za-z0-9+_.-]{1,230}$ ]]; then
        complain qsub-bad-name 2
    elif ! grep -q "^..\"$queue\"" fixtures/queues.json; then
        complain qsub-bad-queue 170
    else
        id=$(find jobs -maxdepth 1 -name "*.$server" | wc -l).$server
        mkdir "jobs/$id"
        cat >"jobs/$id/script"
        put queue "$queue" && put server "$server" && put name "$name"
        put log "$log" && put rerun "$rerun"
        stamp ctime
        put runs 0
        if ((hold)); then put fixture held; else start; fi
        echo "$id"
    fi
}

order() {
    reach "$(get server)" || return
    case $command:$(get fixture) in
    qdel:running) stop deleted-running TERM ;;
    qdel:held) put fixture deleted-queued ;;
    qrls:held) start ;;
    qrerun:running) stop queued KILL && start ;;
    *:finished* | *:deleted*) complain qdel-finished 35 ;;
    esac
}

code=0 id=$1
case $command:$# in
qstat:*) qstat "$@" ;;
qselect:*) qselect "$@" ;;
qsub:*) qsub "$@" ;;
pbsnodes:*) reach pbs1 && cat fixtures/pbsnodes.json ;;
qmove:2) id=$2 && put server "${1#*@}" && put ctime "$(TZ=UTC LC_ALL=C date +%c -d '1 second')" ;;
expire:1)
    echo "=>> PBS: job killed: walltime 61 exceeded limit 60" >>"jobs/$id/spool"
    stop finished-walltime TERM
    ;;
obit:2) finish "$2" ;;
*) order ;;
esac
exit "$code"
