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

say() { echo "==> $*" >&2; }

die() {
	echo "error: $*" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" "$@"
	fi
}

# Lists the checkout's files that match git patterns, new ones included.
files() { git ls-files --cached --others --exclude-standard -- "$@"; }
