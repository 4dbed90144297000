# shellcheck shell=bash disable=SC2317 # An app's scripts call these.
source_helpers() {
    # random_number LOWEST HIGHEST
    random_number() {
        echo $(($1 + (RANDOM * 32768 + RANDOM) % ($2 - $1 + 1)))
    }

    # port_used [HOST:]PORT
    port_used() {
        local target=localhost
        [[ $1 != *:* ]] || target=${1%:*}
        (: <"/dev/tcp/${target:-localhost}/${1##*:}") 2>/dev/null
    }

    # find_port [HOST [LOWEST [HIGHEST]]]
    find_port() {
        local lowest=${2:-${ONEQUEUE_MIN_PORT:-2000}} highest=${3:-${ONEQUEUE_MAX_PORT:-65535}}
        local count=$((highest - lowest + 1)) first step port hex sockets
        # A port that an outgoing connection holds accepts nothing, and cannot be listened on either.
        sockets=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null) || true
        first=$(random_number 0 $((count - 1)))
        for ((step = 0; step < count; step++)); do
            port=$((lowest + (first + step) % count))
            printf -v hex %04X "$port"
            if [[ ! $sockets =~ :\ [0-9A-F]+:$hex\  ]] && ! port_used "${1:-localhost}:$port"; then
                echo "$port"
                return
            fi
        done
        echo "No port from $lowest to $highest is free." >&2
        return 1
    }

    # wait_until_port_used [HOST:]PORT [SECONDS]
    wait_until_port_used() {
        local tries
        for ((tries = ${2:-30} * 2; tries > 0; tries--)); do
            port_used "$1" && return
            sleep 0.5
        done
        return 1
    }

    # create_passwd [LENGTH]
    create_passwd() {
        local length=${1:-${ONEQUEUE_PASSWORD_SIZE:-8}} letters=
        while ((${#letters} < length)); do
            letters+=$(head -c 256 /dev/urandom | LC_ALL=C tr -cd 'A-Za-z0-9')
        done
        printf %s "${letters:0:length}"
    }

    export -f random_number port_used find_port wait_until_port_used create_passwd
}
export -f source_helpers
