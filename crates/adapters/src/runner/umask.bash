# shellcheck shell=bash
# Prints a mark, and then the umask that the user has after logging in. The arguments are the way to
# find out (run or read), the mark, a time limit in seconds, and the umask before the shell's startup
# files, which is empty over SSH.

question="echo; echo $2; umask"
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

# FILE DEPTH. Takes over the file's umask commands, and those of the files in the home that it sources.
# A command that does not begin its line may be conditional, so it can only make the umask stricter.
_scan() {
    local line before
    local sets='(^|[[:space:];&|])umask[[:space:]]+([0-7]+|[ugoa][-+=ugoarwx,]+)'
    local sources='(^|[[:space:];&|])(\.|source)[[:space:]]+(~|[$]HOME|[$][{]HOME[}])/([^[:space:];&|]+)'
    [[ -f $1 ]] && (($2 < 4)) || return 0
    while IFS= read -r line; do
        line=${line%%#*} line=${line//[\"\']/}
        if [[ $line =~ $sets ]]; then
            before=$(umask)
            umask "${BASH_REMATCH[2]}"
            [[ $line == umask* ]] || umask "$(printf %o $((before | $(umask))))"
        elif [[ $line =~ $sources ]]; then
            _scan "$HOME/${BASH_REMATCH[4]}" $(($2 + 1))
        fi
    done < <(grep -aE -m 500 'umask|(\.|source)[[:space:]]' -- "$1")
}

# Runs the site's own startup files, and only reads the user's.
_read() {
    local name names site
    site=$(HOME=/nonexistent "${limit[@]}" bash --norc -pc '. /etc/profile >/dev/null; umask') || exit
    umask "$site" || exit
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
    eval "$question"
}

[[ -z $4 ]] || umask "$4"
cd || true
"_$1" 2>/dev/null
