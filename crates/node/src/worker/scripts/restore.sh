# Turns a new clone into the one that checkpoint $1 was taken of. The checkpoint's pack is on standard input.
# If $2 is "submitted", there is no pack: the clone held just that commit, and the node has it.
set -eu
if [ "$2" = submitted ]; then
    git update-ref refs/starling/submitted "$1"
    exec git reset -q --hard "$1"
fi
git unpack-objects -q
git reset -q --hard "$1"
git reset -q "$1^1"
if merging=$(git rev-parse -q --verify "$1^2"); then
    echo "$merging" >.git/MERGE_HEAD
fi
