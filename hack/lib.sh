# shellcheck shell=bash
# Sourced by the other scripts. It moves to the top of the checkout.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Tools and images live outside the checkout, so that a fresh clone starts warm.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/coppice
tools=$cache/tools
export PATH=$tools/bin:$PATH:/usr/sbin:/sbin
export CGO_ENABLED=0

on_freebsd() { [[ $OSTYPE == freebsd* ]]; }

say() { echo "==> $*" >&2; }

die() {
	echo "error: $*" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		command -v sudo >/dev/null || die "run this as root, or install sudo"
		sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" "$@"
	fi
}

# A FreeBSD host needs settings that only its owner may make, and one of them a reboot.
require_ready_host() {
	on_freebsd || return 0
	as_root bin/coppice doctor "$@" || die "this host is not ready: make the fixes above, then run this again (see docs/freebsd.md)"
}

# Lists the checkout's files that match git patterns, new ones included.
files() { git ls-files --cached --others --exclude-standard -- "$@"; }
