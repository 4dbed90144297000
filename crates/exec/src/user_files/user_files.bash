# shellcheck shell=bash
# Performs one operation on a user's files, on this host or over SSH. The request is on stdin: a
# count, and that many words. Each word, and each item of the answer, ends in a NUL byte. An answer
# begins with "ok", or with "no" and the cause.

export LC_ALL=C
unset CDPATH

_no() {
    printf 'no\0%s\0' "$1"
    exit 1
}

# An error message ends with the system's description of the cause.
_try() { said=$("$@" 2>&1) || _no "${said##*: }"; }

_is_there() { [[ -e $1 || -L $1 ]]; }

_must_be_new() { ! _is_there "$1" || _no "File exists"; }

_stamp() { stat -L --printf '%i %s %.9Y' -- "$1" 2>/dev/null; }

_open() { : <"$1"; }

_create() { (set -C && : >"$1"); }

_fill() { cat >"$1"; }

# FROM TO OFFSET COUNT. Copies those bytes to the same place in TO, and waits until they are on disk.
_patch() {
    dd if="$1" of="$2" skip="$3" seek="$3" count="$4" bs=128k status=none \
        iflag=skip_bytes,count_bytes oflag=seek_bytes conv=notrunc,fsync
}

# DRAFT FILE. Gives the file the draft's content, and keeps its inode. The file grows first, so a full
# disk is usually met before any old byte has changed. Overwriting needs room too if the file is sparse
# or the file system copies on write, so the old bytes are saved beforehand.
_overwrite() {
    local old new common saved=${1%.part}.old
    { old=$(stat -c %s -- "$2") && new=$(stat -c %s -- "$1"); } || _no changed
    common=$((old < new ? old : new))
    _try _create "$saved"
    if said=$(_patch "$2" "$saved" 0 "$common" 2>&1 &&
        _patch "$1" "$2" "$common" $((new - common)) 2>&1); then
        if said=$(_patch "$1" "$2" 0 "$common" 2>&1 && truncate -s "$new" -- "$2" 2>&1); then
            rm -f -- "$saved"
            return
        fi
        rm -f -- "$1"
        truncate -s "$old" -- "$2"
        _patch "$saved" "$2" 0 "$common"
        cmp -s -n "$common" -- "$saved" "$2" ||
            _no "${said##*: }; its first $common bytes could not be put back, and are kept in $saved"
    elif [[ $(stat -c %s -- "$2") != "$old" ]]; then
        truncate -s "$old" -- "$2"
    fi
    rm -f -- "$saved"
    _no "${said##*: }"
}

# DIR PATTERN
_list() {
    _try cd -- "$1"
    { cd -- "$1" && [[ -r . ]]; } || _no "Permission denied"
    type -P find >/dev/null || _no "the host has no find"
    printf 'ok\0directory\0%s\0' "$([[ -w . ]] && echo w)"
    # The locale changes only for a pattern that is not ASCII, since some versions of find skip
    # names that are invalid in their locale.
    [[ $2 != *[!\ -~]* ]] || LC_ALL=C.UTF-8
    find . -mindepth 1 -maxdepth 1 -iname "$2" -printf '%y %Y %s %T@ %m\0%f\0%l\0' 2>/dev/null
    printf '\0'
}

# PATH BYTES [PATTERN]. Without a pattern a directory is not listed.
_look() {
    local size
    _try stat -L -- "$1"
    if [[ -d $1 && -n $3 ]]; then
        _list "$1" "$3"
    elif [[ -f $1 ]]; then
        _try _open "$1"
        exec <"$1"
        size=$(stat -c %s -)
        # Files in /proc report a size of 0.
        ((size)) || size=$(head -c 1M -- "$1" | wc -c)
        printf 'ok\0file\0%s\0' "$([[ -w $1 ]] && echo w)"
        stat --printf "f f $size"' %Y %a\0%i %s %.9Y\0' -
        dd iflag=count_bytes count=$((size < $2 ? size : $2)) bs=128k status=none
    else
        printf 'ok\0%s\0' "$([[ -d $1 ]] && echo unlisted || echo special)"
    fi
}

# FILE new|any|STAMP
_check() {
    case $2 in
    new) _must_be_new "$1" ;;
    any) ;;
    *) [[ $(_stamp "$1") == "$2" ]] || _no changed ;;
    esac
    [[ ! -d $1 ]] || _no "Is a directory"
    [[ ! -e $1 || -f $1 ]] || _no "not a regular file"
    [[ ! -e $1 || -w $1 ]] || _no "Permission denied"
}

# FILE new|any|STAMP MARK UMASK. The content follows, and only the mark after it shows that it is whole.
_write() {
    local file
    # The script must live until its input ends, so that it can remove the draft.
    trap '' HUP PIPE
    _check "$1" "$2"
    IFS= read -rd '' file < <(realpath -zm -- "$1") || _no "its path cannot be followed"
    draft=${file%/*}/.onequeue-${3:0:12}.part
    umask "$4"
    if [[ -e $file ]]; then
        umask 077
        [[ -w ${file%/*}/ ]] || draft=${TMPDIR:-/tmp}/${draft##*/}
    fi
    _try _create "$draft"
    trap 'rm -f -- "$draft"' EXIT
    printf 'ok\0'
    _try _fill "$draft"
    [[ $(tail -c ${#3} -- "$draft" | tr -d '\0') == "$3" ]] || _no "it was cut short"
    _try truncate -s -${#3} -- "$draft"
    # A network file system may report a full disk only now. Some other file systems cannot sync at
    # all.
    said=$(sync -- "$draft" 2>&1) || [[ $said != *@(space|quota|output)* ]] || _no "${said##*: }"
    _check "$1" "$2"
    if [[ ! -e $file ]]; then
        _rename "$draft" "$file"
        return
    fi
    # A rename would lose the file's other hard links, its owner or its group.
    if [[ -O $file && -w ${file%/*}/ && $(stat -c %h -- "$file") == 1 ]] &&
        chgrp --reference="$file" -- "$draft" 2>/dev/null; then
        cp --attributes-only --preserve=mode,xattr -- "$file" "$draft" 2>/dev/null
        _try chmod --reference="$file" -- "$draft"
        _try mv -fT -- "$draft" "$file"
    else
        _overwrite "$draft" "$file"
    fi
    printf 'ok\0'
}

# FROM TO. Some versions of mv -n succeed silently when TO exists.
_rename() {
    _must_be_new "$2"
    _try mv -nT -- "$1" "$2"
    ! _is_there "$1" || _no "File exists"
    printf 'ok\0'
}

_delete() {
    _try stat -- "$1"
    [[ -L $1 || ! $1 -ef $HOME ]] || _no "it is your home"
    _try rm -rf --one-file-system -- "$1"
    printf 'ok\0'
}

# DIR UMASK
_make_directory() {
    umask "$2"
    _try mkdir -- "$1"
    printf 'ok\0'
}

words=()
IFS= read -rd '' count || exit
while ((${#words[@]} < count)); do
    IFS= read -rd '' word || exit
    words+=("$word")
done
"_${words[0]}" "${words[@]:1}"
