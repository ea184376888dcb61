#!/bin/sh
# Stands in for zfs, because zfs-fuse lacks the `list -Hp -o COLUMNS NAME` with which go-zfs ends each change.
# It notes each command line, and passes every other one through.
printf '%s\0' "$@" '' >>"$ZFSFUSE_LOG"
case "$1 $2 $3" in
'list -Hp -o') ;;
'list '* | 'get '*) exec "$ZFSFUSE_ZFS" "$@" ;;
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
