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
git update-ref refs/starling/submitted "$head"
