# Prints a commit of the working tree on top of HEAD, the files edited since the last submission, an empty line, and a
# pack of what main lacks. Prints nothing if $1 already holds the same, or if there has never been any work.
# It uses an index and an object directory of its own, so the clone is left as it was.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/objects"
cp -p .git/index "$scratch/index" 2>/dev/null || :
export GIT_INDEX_FILE="$scratch/index" GIT_OBJECT_DIRECTORY="$scratch/objects"
export GIT_ALTERNATE_OBJECT_DIRECTORIES="$PWD/.git/objects"
about=$(git rev-list -1 --no-commit-header --format='%H %T,@%ct +0000' HEAD --)
head=${about%%,*} date=${about#*,}
# The same files give the same commit. Git walks by date, so one older than HEAD would have it read all history.
export GIT_AUTHOR_DATE="$date" GIT_COMMITTER_DATE="$date"
git add -A
tree=$(git write-tree)
if [ "${head#* }" = "$tree" ] && [ ! -f .git/MERGE_HEAD ]; then
    if [ "$1" = "${head% *}" ]; then exit; fi
    if [ -z "$1" ] && git merge-base --is-ancestor HEAD origin/main; then exit; fi
fi
if [ -f .git/MERGE_HEAD ]; then
    commit=$(git commit-tree -p HEAD -p MERGE_HEAD -m checkpoint "$tree")
else
    commit=$(git commit-tree -p HEAD -m checkpoint "$tree")
fi
if [ "$commit" = "$1" ]; then exit; fi
echo "$commit"
git -c core.quotePath=false log --no-merges --format= --name-only "$commit" --not --remotes --glob='refs/starling/*' |
    sed '/^$/d' | sort -u | head -n 200
echo
printf '%s\n^origin/main\n' "$commit" | git pack-objects -q --revs --stdout
