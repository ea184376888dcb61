#!/bin/sh
# Clones inside a sandbox: TARGET SECONDS OPTIONS... -- URL. Its input is a user name and a password, on a line
# each, and the end of that input calls the clone off. It prints the path, the commit and the branch.
# It cleans up by itself, so nothing is left half made even if the daemon dies.
unset COPPICE_CLONE GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE CDPATH
target=$1 seconds=$2
shift 2
no_git=90 no_ssh=91 occupied=92 no_folder=93

command -v git >/dev/null || exit $no_git
[ -z "$COPPICE_NEEDS_SSH" ] || command -v ssh >/dev/null || exit $no_ssh
IFS= read -r COPPICE_GIT_USER && IFS= read -r COPPICE_GIT_PASSWORD || exit 1
export COPPICE_GIT_USER COPPICE_GIT_PASSWORD
if [ -n "$COPPICE_SSH_CHOSEN" ] || [ -z "$GIT_SSH_COMMAND$GIT_SSH$(git config core.sshCommand)" ]; then
	export GIT_SSH_COMMAND="$COPPICE_SSH"
fi

case $target in
/*) ;;
.) target=$PWD ;;
\~ | \~/*) target=$HOME${target#?} ;;
*) target=${PWD%/}/$target ;;
esac

is_empty() { [ -d "$target" ] && [ -z "$(find "$target/." -mindepth 1 -maxdepth 1 ! -name '.coppice-clone.*' -print -quit)" ]; }
if [ -e "$target" ] || [ -L "$target" ]; then
	is_empty || exit $occupied
fi

# The nearest folder that exists is on the target's file system, so that the last step is a rename.
near=$target
until [ -d "$near/" ]; do
	[ ! -e "$near" ] || exit $occupied
	near=${near%/*}
done
stage=$(mktemp -d "$near/.coppice-clone.XXXXXXXX") || exit $no_folder
lock=
# Git's helpers may write for a moment after it has ended.
trap 'rm -rf "$stage" $lock 2>/dev/null || { sleep 1; rm -rf "$stage"; }' EXIT
draft=$stage/${target##*/}

exec 3<&0 </dev/null
if [ -n "$COPPICE_GIT_ORIGIN" ]; then
	# shellcheck disable=SC2016 # git's shell expands them
	helper='!f() { [ "$1" != get ] || printf "username=%s\npassword=%s\n" "$COPPICE_GIT_USER" "$COPPICE_GIT_PASSWORD"; }; f'
	# The empty one keeps the user's own helpers from storing them.
	set -- -c "credential.$COPPICE_GIT_ORIGIN.helper=" -c "credential.$COPPICE_GIT_ORIGIN.helper=$helper" clone "$@"
else
	set -- clone "$@"
fi
timeout -k 2 "$seconds" git "$@" "$draft" >&2 3<&- &
git=$!
{ read -r _ <&3 || kill $git; } >/dev/null 2>&1 &
watcher=$!
wait $git
code=$?
kill $watcher 2>/dev/null
[ $code = 0 ] || exit $code

commit=$(git -C "$draft" rev-parse -q --verify HEAD)
branch=$(git -C "$draft" symbolic-ref -q --short HEAD)
if [ "$near" = "$target" ]; then
	# The folder itself stays, since it may be a mount point or in use.
	cd "$target" && mkdir .coppice-clone.lock || exit $occupied
	lock=.coppice-clone.lock
	is_empty || exit $occupied
	find "$draft" -mindepth 1 -maxdepth 1 -exec sh -c 'mv -- "$@" .' sh {} + || exit $no_folder
else
	mkdir -p "${target%/*}/" || exit $no_folder
	# This fails if something has been put there meanwhile.
	mv "$draft" "${target%/*}/" || exit $occupied
fi
cd "$target" && printf '%s\n' "$PWD" "$commit" "$branch"
