# Makes a clone that borrows the node's objects, or points an existing one at the node's address and the new token.
set -eu
mode=$1 url=$2 objects=$3 main=$4
if [ "$mode" = new ]; then
    git init -q --template= -b work .
    mkdir -p .git/info .git/objects/info
    printf '[include]\npath = starling\n[branch "work"]\nremote = origin\nmerge = refs/heads/main\n' >>.git/config
fi
printf '%s\n' "$objects" >.git/objects/info/alternates
# So that a fetch does not walk all that has landed since the last one: the node names its main, which only moves forward.
# shellcheck disable=SC2016
tip='tip() { read -r id <\"$1/objects/info/tip\" && echo $id; }; tip 2>/dev/null'
# The shell's own printf, so that the token is on no command line.
printf '%s\n' \
    '[remote "origin"]' "url = $url" 'fetch = +refs/heads/main:refs/remotes/origin/main' \
    "push = +HEAD:refs/heads/$STARLING_WORKER/work" \
    "[http \"$url\"]" "extraHeader = Authorization: Bearer $STARLING_TOKEN" 'proxy = ""' \
    '[user]' "name = $STARLING_WORKER" "email = $STARLING_WORKER@starling.invalid" \
    '[pull]' 'rebase = false' '[core]' 'editor = true' "alternateRefsCommand = \"$tip\"" \
    '[fetch]' 'showForcedUpdates = false' '[advice]' 'fetchShowForcedUpdates = false' \
    '[gc]' 'auto = 0' '[maintenance]' 'auto = false' \
    >.git/starling
if [ "$mode" = new ]; then
    git update-ref refs/remotes/origin/main "$main"
    git reset -q --hard "$main"
else
    # Nothing runs in the clone now, so these were left by a process that was killed.
    find .git -path '.git/objects/??' -prune -o -name '*.lock' -type f -exec rm -f {} +
fi
