# Prints HEAD, an empty line, and a pack of HEAD's objects that are not borrowed from the node.
set -eu
edits=$(git --no-optional-locks status --porcelain --untracked-files=normal)
if [ -n "$edits" ]; then
    printf '%s\n' "$edits" | head -n 20 >&2
    exit 3
fi
head=$(git rev-parse --verify HEAD)
printf '%s\n\n' "$head"
printf '%s\n^origin/main\n' "$head" | git pack-objects -q --revs --local --stdout
# Only Starling writes this ref, so a lock on it is that of a submission that was cut off.
mark() { git update-ref refs/starling/submitted "$head"; }
mark 2>/dev/null || { rm -f .git/refs/starling/submitted.lock && mark; }
