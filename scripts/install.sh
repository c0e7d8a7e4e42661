# shellcheck shell=bash
# Installs programs for the scripts beside it, which source this from the repository's root.

# One program a line: its command, its Debian package, its conda-forge package ("-" for none).
programs=(
  "postgres      postgresql    postgresql"
  "pgbouncer     pgbouncer     -"
  "redis-server  redis-server  redis-server"
  "mongod        -             mongodb"
  "openssl       openssl       openssl"
  "nginx         nginx-light   nginx"
  "caddy         caddy         caddy"
  "traefik       -             traefik"
  "grpcurl       -             grpcurl"
  "node          nodejs        nodejs"
  "npm           npm           nodejs"
  "chromium      chromium      -"
  "wrk           wrk           wrk"
  "ip            iproute2      -"
)

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tokenweir
export PATH=$cache/bin:$PATH

has() { command -v "$1" >/dev/null; }

# Puts a command on the path if it is in the cache, or where Debian keeps servers.
locate() {
  local candidate
  has "$1" && return
  for candidate in /usr/sbin/"$1" /usr/lib/postgresql/*/bin/"$1" "$cache"/*/bin/"$1"; do
    if [[ -x $candidate ]]; then ln -sf "$candidate" "$cache/bin/$1"; fi
  done
  has "$1"
}

apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  [[ $1 != - ]] && has apt-get || return 1
  ((EUID == 0)) || apt=(sudo -n "${apt[@]}")
  "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "$1"
}

conda_install() {
  [[ $1 != - ]] && has micromamba || return 1
  micromamba create -qy -p "$cache/$1" --override-channels -c conda-forge "$1"
}

# Root tries apt first: PostgreSQL must then run as another user, who cannot read root's cache.
install_program() {
  locate "$1" && return
  echo "installing $1"
  if ((EUID == 0)); then
    apt_install "$2" || conda_install "$3"
  else
    conda_install "$3" || apt_install "$2"
  fi
  locate "$1"
}

# Installs those of these commands that are missing. It tries them all, and fails if any is left.
need() {
  local command program debian conda status=0
  for command; do
    for program in "${programs[@]}"; do
      read -r program debian conda <<<"$program"
      [[ $program == "$command" ]] && break
    done
    if [[ $program != "$command" ]] || ! in_turn install_program "$command" "$debian" "$conda"; then
      echo "could not install $command"
      status=1
    fi
  done >&2
  return $status
}

# Checkouts share the cache, so they take turns. What is started meanwhile must not keep the lock.
in_turn() {
  mkdir -p "$cache/bin"
  {
    if has flock; then flock 9; fi
    "$@" 9>&-
  } 9>"$cache/lock"
}

# Builds the release, unless TOKENWEIR names another binary, such as one from before a change.
need_release_binary() {
  [[ -n ${TOKENWEIR:-} ]] && return
  cargo build --release -p tokenweir-server
  export TOKENWEIR=${CARGO_TARGET_DIR:-target}/release/tokenweir
}
