#!/bin/sh
# Turns FreeBSD's base system and the packages into the built-in base. It runs inside that root, and $1 is
# its pkg repository file. Any change here, even to a comment, makes every host build base again.
set -eu

/etc/rc.d/ldconfig forcestart
ln -s /usr/local/bin/bash /bin/bash
echo /bin/bash >>/etc/shells

# The home gets none of the usual files, since they start programs at each login.
pw groupadd -n user -g 1000
pw useradd -n user -u 1000 -g user -G wheel -d /home/user -s /bin/bash
mkdir -p /home/user /usr/local/etc/sudoers.d
chown user:user /home/user
cat >/usr/local/etc/sudoers.d/user <<'END'
Defaults !fqdn
Defaults env_keep += "ASSUME_ALWAYS_YES"
user ALL=(ALL:ALL) NOPASSWD: ALL
END
chmod 440 /usr/local/etc/sudoers.d/user

# Every SDK command runs in a login shell, so these files start no process. They keep the PATH that the caller chose.
cat >/etc/profile <<'END'
export LANG="${LANG:-C.UTF-8}"
if [ -n "${PS1-}" ] && [ -n "${BASH-}" ]; then
	PS1='\u@\h:\w\$ '
fi
for script in /etc/profile.d/*.sh /usr/local/etc/profile.d/*.sh; do
	if [ -r "$script" ]; then
		. "$script"
	fi
done
unset script
END
ln -sf /etc/profile /usr/local/etc/profile
rm -f /root/.profile /.profile
for home in /root /home/user; do
	cat >"$home/.profile" <<'END'
if [ -n "${BASH-}" ] && [ -r "$HOME/.bashrc" ]; then
	. "$HOME/.bashrc"
fi
if [ -d "$HOME/.local/bin" ]; then
	PATH="$HOME/.local/bin:$PATH"
fi
END
done
chown user:user /home/user/.profile

# The names that programs have on Linux.
link() { [ -e "/usr/local/bin/$2" ] || ln -s "$1" "/usr/local/bin/$2"; }
pip=pip-$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
link "$pip" pip
link pip pip3
link python3 python
link /usr/bin/cc gcc
link /usr/bin/c++ g++

# pip and npm install into /usr/local, which here holds sudo and the libraries too. sudo and
# ldconfig refuse what anyone may write, so only folders are opened, and not theirs.
cat >/etc/pip.conf <<'END'
[global]
break-system-packages = true
disable-pip-version-check = true
root-user-action = ignore
END
site=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
mkdir -p /code "$site" /usr/local/lib/node_modules /usr/local/share /usr/local/include
find /code "$site" /usr/local/lib/node_modules /usr/local/share /usr/local/include -type d -exec chmod a+rwx {} +
chmod a+rwx /usr/local /usr/local/bin /usr/local/etc

if [ -n "$1" ]; then
	mkdir -p /usr/local/etc/pkg/repos
	printf %s "$1" >/usr/local/etc/pkg/repos/mirror.conf
fi

# A tool that cannot start fails the build, rather than a sandbox's first command.
for tool in bash python pip node npm git curl gcc g++ gmake; do
	"$tool" --version >/dev/null
done
pkg -N
ldconfig -r | grep -q ' => /usr/local/lib/'
visudo -c >/dev/null

# Nothing of the build stays. The driver mounts over the last three folders, and writes /run/resolv.conf.
rm -rf /var/cache/pkg /var/db/pkg/repos /var/db/pkg/repo-* /root/.npm /root/.cache /etc/resolv.conf
printf '127.0.0.1\tlocalhost sandbox\n::1\tlocalhost\n' >/etc/hosts
ln -s /run/resolv.conf /etc/resolv.conf
mkdir -p /dev /run /.coppice
