#!/bin/sh
# Stands in for zfs, because zfs-fuse lacks the `list -Hp -o COLUMNS NAME` with which go-zfs ends each change.
# It also answers for two things that only OpenZFS has. It notes each command line, and passes every other one through.
printf '%s\0' "$@" '' >>"$ZFSFUSE_LOG"
case "$*" in
destroy*' -f '*) while [ -e "$ZFSFUSE_LOG.hold" ]; do sleep 0.02; done ;;
esac
case "$1 $2 $3" in
'list -Hp -o') ;;
# zfs-fuse has no .zfs folder to disable.
'set snapdir=disabled '*) exit ;;
'get -Hp -o')
	[ "${5#written@}" != "$5" ] || exec "$ZFSFUSE_ZFS" "$@"
	# Growth stands in for what was written, and falls short by what was deleted.
	now=$("$ZFSFUSE_ZFS" get -Hp -o value referenced "$6") && before=$("$ZFSFUSE_ZFS" get -Hp -o value referenced "${5#written@}") || exit
	printf '%s\t%s\t%s\n' "$6" "$5" $((now > before ? now - before : 0))
	exit
	;;
'list '* | 'get '*) exec "$ZFSFUSE_ZFS" "$@" ;;
'rollback '*)
	# For a moment after an unmount, zfs-fuse still takes the file system for mounted, and fails.
	for _ in $(seq 200); do
		said=$(flock --close "$ZFSFUSE_LOCK" "$ZFSFUSE_ZFS" "$@" 2>&1) && exit
		[ "${said%I/O error}" != "$said" ] || break
		sleep 0.02
	done
	echo "$said" >&2
	exit 1
	;;
# zfs-fuse can deadlock when mounts and unmounts overlap, so changes take turns.
*) exec flock --close "$ZFSFUSE_LOCK" "$ZFSFUSE_ZFS" "$@" ;;
esac
values=$("$ZFSFUSE_ZFS" get -Hp -o property,value all "$5") || exit
printf 'name\t%s\n%s\n' "$5" "$values" | awk -F '\t' -v columns="$4" '
	{ value[$1] = $2 }
	END {
		count = split(columns, names, ",")
		for (i = 1; i <= count; i++) {
			printf "%s%s", (names[i] in value) ? value[names[i]] : "-", (i < count) ? "\t" : "\n"
		}
	}'
