# Reads srun's options.
# shellcheck shell=bash disable=SC2034 # the results

_oq_letters=' A=account b=begin B=extra-node-info C=constraint c=cpus-per-task D=chdir d=dependency
    e=error F=nodefile G=gpus i=input J=job-name L=licenses M=clusters m=distribution N=nodes n=ntasks
    o=output p=partition q=qos r=relative S=core-spec T=threads t=time W=wait w=nodelist x=exclude
    E=preserve-env H=hold h=help I=immediate K=kill-on-bad-exit k=no-kill l=label O=overcommit Q=quiet
    s=oversubscribe u=unbuffered V=version v=verbose X=disable-status Z=no-allocate '
# The options that take no value, or only one joined with "=". Every other option takes the next
# word.
_oq_switches=' bcast compress contiguous disable-status exact exclusive external-launcher help hold
    immediate kill-on-bad-exit label multi-prog nice no-allocate no-kill oom-kill-step overcommit overlap
    oversubscribe preserve-env propagate pty quiet quit-on-interrupt reboot resv-ports send-libs
    spread-job test-only unbuffered usage use-min-nodes verbose version whole x11
    async consolidate-segments interactive parsable spread-segments stepmgr wait-for-children '
# The options that these scripts act on. They may be abbreviated.
_oq_noted=' error input jobid ntasks nodes output task-prolog '

# Sets _oq_options to each option as NAME or NAME=VALUE, and _oq_payload to the command.
_oq_read_options() {
    local word name letter
    _oq_options=()
    while [[ ${1:-} == -?* ]]; do
        word=$1
        shift
        [[ $word != -- ]] || break
        while [[ $word == -[^-]* ]]; do
            letter=${word:1:1} word=-${word:2} name=-$letter
            [[ ! $_oq_letters =~ [[:space:]]"$letter"=([a-z-]+) ]] || name=${BASH_REMATCH[1]}
            if [[ $_oq_switches == *[[:space:]]"$name"[[:space:]]* && $letter != [IKk] ]]; then
                _oq_options+=("$name")
            else
                [[ $word == - ]] && word=--$name || word=--$name=${word#-}
            fi
        done
        [[ $word == --?* ]] || continue
        name=${word#--} name=${name%%=*}
        if [[ $_oq_noted$_oq_switches =~ [[:space:]]("$name"[a-z0-9-]*) && $name != threads && $name != wait ]]; then
            name=${BASH_REMATCH[1]}
        fi
        if [[ $word == *=* ]]; then
            _oq_options+=("$name=${word#*=}")
        elif [[ $_oq_switches == *[[:space:]]"$name"[[:space:]]* ]] || (($# == 0)); then
            _oq_options+=("$name")
        else
            _oq_options+=("$name=$1")
            shift
        fi
    done
    _oq_payload=("$@")
}

# _oq_expand PATTERN [LETTER=VALUE]...: sets _oq_file to the pattern with those letters filled in.
_oq_expand() {
    local rest=$1 pair filled
    _oq_file=
    while [[ $1 != *\\* && $rest =~ ^([^%]*)(%([0-9]{0,2})(.))(.*)$ ]]; do
        local before=${BASH_REMATCH[1]} width=${BASH_REMATCH[3]:-0} letter=${BASH_REMATCH[4]}
        filled=${BASH_REMATCH[2]} rest=${BASH_REMATCH[5]}
        for pair in "${@:2}"; do
            [[ $pair == "$letter"=* ]] || continue
            filled=${pair#*=}
            [[ ! $filled =~ ^([0-9]+)(\..*)?$ ]] ||
                printf -v filled '%0*d%s' $((10#$width > 10 ? 10 : 10#$width)) $((10#${BASH_REMATCH[1]})) "${BASH_REMATCH[2]}"
        done
        _oq_file+=$before$filled
    done
    _oq_file+=$rest
}
