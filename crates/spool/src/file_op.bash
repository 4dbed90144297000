# shellcheck shell=bash
# The operations of file_op.rs, for a host that has only bash and coreutils. A function that fails
# ends its error message with the system's description of the cause.

export LC_ALL=C
umask 077
set -o pipefail

_decode() { printf %s "$1" | base64 -d; }

_sync() { sync -- "$@" 2>/dev/null || true; }

_regular() {
    [[ -f $1 ]] && return
    stat -L -- "$1" >/dev/null && echo "not a regular file" >&2
    return 1
}

# Sets the array gate, and the names in the directory as the keys of listed. Only those are looked up:
# a network file system remembers for a while that a name was missing, but checks a directory each
# time it is opened.
_read_gate() {
    local entry paths=("$1"/*)
    gate=()
    declare -gA listed=()
    ((${#paths[@]} <= 200000)) || return
    # A pattern that matches nothing gives no error, so ls is asked for the cause.
    [[ ${paths[0]} != "$1/*" ]] || ls -- "$1/." >/dev/null || return
    for entry in "${paths[@]}"; do listed[${entry##*/}]=1; done
    while [[ -n ${listed[gate.${#gate[@]}]:-} ]]; do
        entry=$(readlink -- "$1/gate.${#gate[@]}") || return
        gate+=("${entry//$'\n'/ }")
    done
    [[ -d $1/. ]]
}

_print_gate() {
    ((${#gate[@]} == 0)) || printf '%s\n' "${gate[@]}"
    printf '\0'
}

# BYTES DIR NAME, after _read_gate.
_tail() {
    [[ -n ${listed[$3]:-} && -f $2/$3 ]] && tail -c "$1" -- "$2/$3" | tr -d '\0'
    printf '\0'
}

# BYTES RUNS DIR, after _read_gate.
_measurements() {
    local index left=$2
    for ((index = ${#gate[@]} - 1; index >= 0 && left > 0; index--)); do
        [[ -n ${listed[usage.$index]:-} ]] || continue
        left=$((left - 1))
        [[ ! -f $3/usage.$index ]] || tail -c "$1" -- "$3/usage.$index" | tr -d '\0'
    done
    printf '\0'
}

_write_whole() {
    _decode "$2" >"$1.part" && _sync "$1.part" && mv -fT -- "$1.part" "$1"
}

_check_way_to() {
    local path=$1 owner
    while [[ $path == /*[^/]* ]]; do
        owner=$(stat -c %u -- "$path") || return
        if ((owner != 0 && owner != EUID)) &&
            { [[ ${path##*/} == .onequeue-spool-* ]] || ((8#$(stat -Lc %a -- "${path%/*}/") & 2)); }; then
            echo "$path belongs to another user" >&2
            return 1
        fi
        path=${path%/*}
    done
}

# SCRIPT ENVIRONMENT DIR...
_stage() {
    local dir
    mkdir -p -- "${@:3}" && _check_way_to "$3" || return
    _write_whole "$3/script" "$1" && _write_whole "$3/environment" "$2" || return
    for dir in "${@:4}"; do
        ln -f -- "$3/script" "$3/environment" "$dir" 2>/dev/null ||
            { _write_whole "$dir/script" "$1" && _write_whole "$dir/environment" "$2"; } || return
    done
    _sync "${3%/*}"
    for dir in "${@:3}"; do
        _read_gate "$dir" && _print_gate || return
    done
}

# [LINK TEXT]... Over NFS a link that was made can be reported as failed.
_link() {
    local links=()
    while (($#)); do
        ln -sT -- "$2" "$1"
        [[ -L $1 ]] || return
        links+=("$1")
        shift 2
    done
    readlink -z -- "${links[@]}" && _sync "${links[@]%/*}"
}

# RECEIPT_BYTES MESSAGE_BYTES [DIR TOKEN LOG]...
_look() {
    local receipt_bytes=$1 message_bytes=$2 usage_bytes=$3 runs=$4 index receipt said
    shift 4
    while (($#)); do
        if _read_gate "$1"; then
            receipt=none
            for index in "${!gate[@]}"; do
                [[ ${gate[index]} != "claim:$2:"* ]] || receipt=receipt.$index
            done
            printf '\0'
            _print_gate
            _tail "$receipt_bytes" "$1" "$receipt"
            _tail "$message_bytes" "$1" "$3"
            _measurements "$usage_bytes" "$runs" "$1"
        else
            said=$(stat -- "$1/." 2>&1) && said="its gate cannot be read"
            [[ $said != *": No such file or directory" ]] || said=missing
            printf '%s\0\0\0\0\0' "${said##*: }"
        fi
        shift 3
    done
}

# DIR RUN TEXT FILE
_deliver() {
    [[ -e $1/delivered.$2 ]] || { : >"$1/delivered.$2" && _regular "$4" && _decode "$3" >>"$4"; }
}

# The rename comes first: a wrapper must never find a gate with some of its entries removed.
_clean_up() {
    local dir said
    for dir; do
        said=$({ rm -rf -- "$dir.gone" && mv -T -- "$dir" "$dir.gone" && rm -rf -- "$dir.gone"; } 2>&1)
        [[ $said != *": No such file or directory" ]] || said=
        printf '%s\0' "${said##*: }"
    done
}

_remove() { rm -f -- "$@"; }

_enter() { cd -- "$1" || return; }

_list() {
    local name
    cd -- "$1" || return
    for name in *; do
        [[ ! -e $name && ! -L $name ]] || printf '%s\0' "$name"
    done
}

# [FILE BYTES]...
_replace() {
    while (($#)); do
        _decode "$2" >"$1.$$.part" && mv -fT -- "$1.$$.part" "$1" || return
        shift 2
    done
}

_stamp() { stat -L --printf '%s %.9Z\0' -- "$1"; }

# FILE OFFSET LIMIT
_read() {
    _regular "$1" && stat -L --printf '%s\0%a\0' -- "$1" &&
        dd if="$1" iflag=skip_bytes,count_bytes skip="$2" count="$3" bs=64k status=none
}

# DRAFT BYTES FILE [MODE]
_write() {
    mkdir -p -- "${1%/*}/" && _decode "$2" >>"$1" || return
    [[ -z $4 ]] || { chmod -- "$4" "$1" && _sync "$1" && mv -fT -- "$1" "$3"; }
}
