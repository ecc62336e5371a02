#!/usr/bin/env bash
# Finds or installs the programs that the demo and the tests run, and links them under $CACHECANAL_TOOLS/bin.
#
#   scripts/install.sh NAME...
#
# NAME is mysql, mariadb, database (either of those), redis, zookeeper, chromium, golangci-lint or shellcheck.
set -euo pipefail

tools=${CACHECANAL_TOOLS:-$HOME/.cache/cachecanal}
mkdir -p "$tools/bin"
PATH=$PATH:/usr/sbin:/usr/share/zookeeper/bin
apt_updated=

say() { echo "install: $*" >&2; }
have() { command -v "$1" >/dev/null; }

# link PROGRAM [FOLDER] links the program from the folder, or from PATH.
link() {
	local path
	path=$(PATH=${2:-$PATH} command -v "$1") || return 1
	ln -sf "$path" "$tools/bin/$1"
	say "using $path"
}

# Each from_* takes PROGRAM PACKAGE, and fails where its package manager is missing.
from_apt() {
	local sudo=()
	have apt-get || return 1
	if [[ $EUID != 0 ]]; then
		have sudo || return 1
		sudo=(sudo)
	fi
	say "running ${sudo[*]:+sudo }apt-get install $2"
	[[ $apt_updated ]] || "${sudo[@]}" apt-get update -qq || return 1
	apt_updated=yes
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2" >/dev/null && link "$1"
}

from_brew() {
	have brew || return 1
	say "running brew install $2"
	brew install "$2" && link "$1" "$(brew --prefix "$2")/bin"
}

from_conda() {
	local manager prefix=$tools/${2/=/-}
	manager=$(command -v micromamba || command -v mamba || command -v conda) || return 1
	say "installing $2 from conda-forge into $prefix"
	"$manager" create -y -q -p "$prefix" --override-channels -c conda-forge "$2" >/dev/null && link "$1" "$prefix/bin"
}

linked() { [[ -x $tools/bin/$1 ]]; }

# MariaDB installs a mysqld of its own.
find_mysql() { linked mysqld || { have mysqld && [[ $(mysqld --version) != *MariaDB* ]] && link mysqld; }; }
find_program() { linked "$1" || link "$1"; }

get() {
	case $1 in
	mysql) find_mysql || from_conda mysqld mysql-server=8.4.2 || from_brew mysqld mysql@8.4 ;;
	mariadb) find_program mariadbd || from_apt mariadbd mariadb-server || from_brew mariadbd mariadb ;;
	database) find_mysql || find_program mariadbd || get mysql || get mariadb ;;
	redis) find_program redis-server || from_conda redis-server redis-server || from_apt redis-server redis-server || from_brew redis-server redis ;;
	zookeeper) find_program zkServer.sh || from_apt zkServer.sh zookeeper ;;
	chromium) find_program chromium || from_apt chromium chromium ;;
	golangci-lint) linked golangci-lint || from_conda golangci-lint golangci-lint=2.12.2 || link golangci-lint ;;
	shellcheck) find_program shellcheck || from_apt shellcheck shellcheck || from_brew shellcheck shellcheck ;;
	*) say "unknown program $1" && exit 2 ;;
	esac
}

for name; do
	get "$name" && continue
	say "could not find or install $name. Put it on PATH, or install micromamba, which fetches programs without root."
	# Outside CI the tests that need it are skipped, and the demo says what it lacks.
	[[ -z ${CI:-} ]] || exit 1
done
