#!/bin/sh
# Installs the packages that its arguments name, and leaves nothing that differs between two runs.
# $here holds apt.conf and, where they apply, the locked versions and the spec's certificates.
set -eu
here=/run/imgtool/install
cache=/run/imgtool/apt

if ! command -v apt-get >/dev/null; then
	echo "imgtool: no apt-get" >&2
	exit 1
fi
mkdir -p "$cache/lists/partial" "$cache/archives/partial" "$cache/log"
if [ -e "$here/ca.pem" ]; then
	cat "$here/ca.pem" /etc/ssl/certs/ca-certificates.crt >"$cache/ca.pem" 2>/dev/null || true
fi

# One update serves all the steps of one run of imgtool that have the same sources.
stamp=$(cat /run/imgtool/run /etc/apt/sources.list /etc/apt/sources.list.d/* 2>/dev/null | sha256sum)
if [ "$stamp" != "$(cat "$cache/stamp" 2>/dev/null)" ]; then
	rm -f "$cache/stamp"
	apt-get -c "$here/apt.conf" update
	# Even with --force-unsafe-io, dpkg waits for the disk some twenty times a package. This library
	# stops that. It stays out of the image, and an archive that lacks it only makes the step slower.
	rm -rf "$cache/nosync"
	mkdir "$cache/nosync"
	(cd "$cache/nosync" && apt-get -c "$here/apt.conf" download libeatmydata1 && dpkg-deb --extract ./*.deb .) >/dev/null 2>&1 || true
	echo "$stamp" >"$cache/stamp"
fi

if [ -s "$here/locked" ]; then
	cut -d= -f1 "$here/locked" | xargs apt-cache -c "$here/apt.conf" madison |
		awk '{ sub(/:.*/, "", $1); print $1 "=" $3 }' >"$cache/offered"
	if gone=$(grep -vxFf "$cache/offered" "$here/locked"); then
		echo "imgtool: gone: $(echo "$gone" | paste -sd ' ')" >&2
		exit 1
	fi
fi

LD_PRELOAD=$(find "$cache/nosync" -type f -name 'libeatmydata.so*') apt-get -c "$here/apt.conf" install -- "$@"

rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb \
	/var/cache/ldconfig/aux-cache /var/cache/debconf/*-old /var/lib/dpkg/*-old \
	/var/log/dpkg.log /var/log/alternatives.log /var/log/fontconfig.log /var/lib/dbus/machine-id
# git-lfs writes its settings in a random order.
if settings=$(/usr/bin/git config --system --get-regexp '^filter\.lfs\.' 2>/dev/null); then
	/usr/bin/git config --system --remove-section filter.lfs
	printf '%s\n' "$settings" | sort | while read -r key value; do
		/usr/bin/git config --system --add "$key" "$value"
	done
fi
# Debian's git holds three programs twice. Other bases than the lean default keep their layers as they were.
if [ -e /etc/dpkg/dpkg.cfg.d/imgtool-lean ]; then
	for name in git git-shell scalar; do
		if [ "$(stat -c %h "/usr/bin/$name" 2>/dev/null)" = 1 ] && cmp -s "/usr/bin/$name" "/usr/lib/git-core/$name"; then
			ln -f "/usr/bin/$name" "/usr/lib/git-core/$name"
		fi
	done
fi
if [ -s /etc/machine-id ]; then
	: >/etc/machine-id
fi
find / -xdev -perm /6000 -exec chmod ug-s {} +
