# shellcheck shell=sh disable=SC1091
# What `starling cluster` does on a host, here or through ssh. Secrets come on standard input.
# Arguments: the action, the node's directory, its program, its systemd unit (empty for none), and the action's own.
set -eu
action=$1 dir=$2 program=$3 unit=$4
shift 4
fail() { echo "$*" >&2; exit 1; }

case $action in
    check | receive) mkdir -p -- "$dir" ;;
    *) [ -d "$dir" ] || exit 0 ;;
esac
cd -- "$dir"
# Its settings or its log mark a directory as a node's.
if [ ! -e node.json ] && [ ! -e node.log ]; then
    for entry in * .[!.]*; do
        # A node that is wiped while it runs may write a little more before it stops.
        case $entry in env | faults | lost+found | ledger | runs) continue ;; esac
        [ ! -e "$entry" ] || fail "$PWD holds other files: give the node a directory of its own"
    done
    chmod 700 .
    : >>node.log
fi

# A node locks the file with its process id for as long as it runs.
is_running() { [ -f node.pid ] && ! flock -n -s node.pid true; }
signal() { if is_running; then kill -"$1" "$(cat node.pid)"; fi; }

if [ "$(id -u)" = 0 ]; then
    scope=--system units=/etc/systemd/system target=multi-user.target user=User=root
else
    scope=--user units=${XDG_CONFIG_HOME:-${HOME:-}/.config}/systemd/user target=default.target user=
fi
has_unit() { [ -n "$unit" ] && [ -d /run/systemd/system ] && [ -f "$units/$unit" ]; }
# Without lingering, the services of a user end with the ssh session.
has_systemd() {
    [ -n "$unit" ] && [ -d /run/systemd/system ] &&
        { [ $scope = --system ] || { loginctl enable-linger && systemctl --user show-environment; } >/dev/null 2>&1; }
}

case $action in
check)
    [ "$(uname -sm)" = "Linux $1" ] || fail "it runs $(uname -sm), and this program is for Linux $1"
    if [ -f env ]; then chmod 600 env; . ./env; fi
    for tool in git flock sha256sum; do command -v $tool >/dev/null || fail "$tool is not installed"; done
    if [ -f starling ]; then sha256sum <starling; fi
    ;;
probe)
    if [ -f ledger/format ]; then grep -aE '^(version|node) [0-9]+$' ledger/format || true; fi
    if is_running; then
        echo "pid $(cat node.pid)"
        if [ ! "/proc/$(cat node.pid)/exe" -ef "$program" ]; then echo "outdated 1"; fi
    fi
    ;;
receive)
    umask 077
    cat >"$1.new"
    [ "$(wc -c <"$1.new")" -eq "$3" ] || fail "$1 arrived in part"
    chmod "$2" "$1.new"
    if [ "$1" = starling ]; then ./starling.new --version >/dev/null || fail "the program does not run there"; fi
    sync "$1.new"
    mv -f "$1.new" "$1"
    ;;
prepare)
    ./prepare </dev/null >&2
    ;;
start)
    if is_running; then exit 0; fi
    if has_systemd; then
        case $PWD in *[!A-Za-z0-9/._-]*) fail "a systemd unit cannot name $PWD: set a plainer dir" ;; esac
        mkdir -p "$units"
        sed "s|@DIR@|$PWD|g; s|@TARGET@|$target|; s|@USER@|$user|" >"$units/$unit"
        systemctl $scope daemon-reload
        systemctl $scope enable --quiet "$unit"
        systemctl $scope restart "$unit"
        pid=$(systemctl $scope show --property MainPID --value "$unit")
    else
        (
            set +eu -a
            if [ -f env ]; then . ./env; fi
            exec "$program" node --detach --dir "$PWD"
        ) </dev/null >/dev/null 2>>node.log &
        pid=$!
    fi
    while [ -d "/proc/$pid" ] && [ "$(cat node.pid 2>/dev/null)" != "$pid" ]; do sleep 0.02; done
    ;;
stop)
    if has_unit; then systemctl $scope disable --quiet --now "$unit"; fi
    signal TERM || true
    signal CONT || true
    if is_running && ! flock -w 60 -s node.pid true; then signal KILL; flock -w 60 -s node.pid true; fi
    ;;
signal)
    is_running || fail "no node is running in $PWD"
    signal "$1"
    if [ "$1" = KILL ]; then flock -w 60 -s node.pid true; fi
    ;;
log)
    tail -n 20 node.log
    ;;
force-alone)
    "$program" node --force-alone --dir "$PWD"
    ;;
set-aside)
    if has_unit; then rm "$units/$unit"; systemctl $scope daemon-reload; fi
    rm -f node.json ledger.opened runs/*/files/keys runs/*/files/webhook
    if [ -e ledger ] || [ -e runs ]; then
        old=$(mktemp -d former.XXXXXX)
        for part in ledger runs; do if [ -e $part ]; then mv $part "$old"; fi; done
    fi
    ;;
esac
