# shellcheck shell=bash
# Prints a mark, and then the umask that the user has after logging in. The arguments are the way to
# find out (run or read), the mark, a time limit in seconds, and the umask before the shell's startup
# files, which is empty over SSH.

mark=$2
question="echo; echo $mark; umask"
limit=(timeout -s KILL "$3")

# Asks the user's login shell.
_run() {
    # Many startup files do nothing unless the shell is interactive. csh takes -l only as its sole option.
    local options=(-l -i -c "$question")
    [[ $SHELL != *csh ]] || options=(-l)
    export SHELL TERM=dumb
    # The question is on stdin too, for a startup file that replaces the shell with another. A session
    # of its own keeps the shell away from the daemon's terminal.
    "${limit[@]}" setsid "$SHELL" "${options[@]}" <<<"$question"
}

# FILE DEPTH. Adds the umask commands of the file, and of those that it sources, to `strictest`. Sets
# `overrides` if one stands outside any block, and so is probably run at every login.
_scan() {
    local number line file before='(^|[[:space:];&|])'
    local sets=$before'umask[[:space:]]+([0-7]+|[ugoa][-+=ugoarwx,]+|[$`])'
    local sources=$before'(\.|source|for [[:alnum:]_]+ in)[[:space:]]+(/[^[:space:];&|]+)'
    [[ -f $1 ]] && (($2 < 4 && files_left-- > 0)) || return 0
    while IFS= read -r line; do
        number=${line%%:*} line=${line#*:}
        line=${line%%#*} line=${line//[\"\']/}
        # shellcheck disable=SC2016,SC2088 # these are the words as the file has them
        for file in '~/' '$HOME/' '${HOME}/'; do line=${line//"$file"/"$HOME/"}; done
        if [[ $line =~ $sets ]]; then
            # A computed value could be anything, so the strictest is assumed.
            strictest=$((strictest | $(umask "${BASH_REMATCH[2]/[\$\`]/077}" && umask || echo 0)))
            # The lines before it parse only if they leave no block open. With -n, nothing is run.
            if [[ $line == umask[[:space:]]* ]] && head -n $((number - 1)) -- "$1" | bash -n; then
                overrides=1
            fi
        elif [[ $line =~ $sources ]]; then
            # Unquoted, for a pattern such as ~/.bashrc.d/*.
            for file in ${BASH_REMATCH[3]}; do _scan "$file" $(($2 + 1)); done
        fi
    done < <(grep -anE -m 500 'umask|(\.|source|in)[[:space:]]' -- "$1")
}

# Runs the site's own startup files, and only reads the user's.
_read() {
    local name names site strictest=0 overrides=0 files_left=200
    site=$(HOME=/nonexistent _run) && site=${site##*"$mark"$'\n'} && umask "${site%%$'\n'*}" || exit
    case $SHELL in
    *zsh) names=(.zshenv .zprofile .zshrc .zlogin) ;;
    *csh) names=(.cshrc .tcshrc .login) ;;
    *fish) names=(.config/fish/config.fish) ;;
    *bash)
        for name in .profile .bash_login .bash_profile; do
            [[ ! -e $HOME/$name ]] || names=("$name")
        done
        ;;
    *) names=(.profile) ;;
    esac
    for name in "${names[@]}"; do _scan "$HOME/$name" 0; done
    ((overrides)) || strictest=$((strictest | $(umask)))
    umask "$(printf %o $strictest)"
    eval "$question"
}

[[ -z $4 ]] || umask "$4"
cd || true
"_$1" 2>/dev/null
