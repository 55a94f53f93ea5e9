#!/bin/sh
# Installs programs from the system's package manager, or prints the one line that would.
#   --optional  a failure is only reported, and is not tried again
#   --force     install without looking whether the program is there
set -u

mode=required
case "$1" in --optional | --force) mode=${1#--} && shift ;; esac

browser=chromium-headless-shell
grep -qs '^ID=ubuntu' /etc/os-release && browser=chromium-browser

# For each name: the commands that satisfy it | Debian's package | Fedora's | Homebrew's.
describe() {
    case "$1" in
        redis) echo "redis-server valkey-server|redis-server|redis|redis" ;;
        chromium) echo "${PICSPIDER_BROWSER:-} chromium-headless-shell chromium chromium-browser google-chrome|$browser|chromium|chromium" ;;
        tinyproxy) echo "tinyproxy|tinyproxy-bin|tinyproxy|tinyproxy" ;;
        npm) echo "npm|npm|npm|node" ;;
        nginx) echo "nginx /usr/sbin/nginx|nginx-light|nginx|nginx" ;;
        nginx-echo) echo "/usr/lib/nginx/modules/ngx_http_echo_module.so|libnginx-mod-http-echo||" ;;
        promtool) echo "promtool|prometheus|golang-github-prometheus|prometheus" ;;
        certutil) echo "certutil|libnss3-tools|nss-tools|nss" ;;
        dnsmasq) echo "dnsmasq /usr/sbin/dnsmasq|dnsmasq-base|dnsmasq|dnsmasq" ;;
        java) echo "java|default-jre-headless|java-latest-openjdk-headless|openjdk" ;;
        nft) echo "nft /usr/sbin/nft|nftables|nftables|" ;;
        tc) echo "tc /usr/sbin/tc|iproute2|iproute-tc|" ;;
        cjxl) echo "cjxl|libjxl-tools|libjxl-utils|jpeg-xl" ;;
        avifenc) echo "avifenc|libavif-bin|libavif-tools|libavif" ;;
        venv) echo "|python3-venv|python3|python" ;;
        *) echo "$1|$1|$1|$1" ;;
    esac
}

has() {
    for program in "$@"; do
        case $program in /*) [ -e "$program" ] ;; *) command -v "$program" >/dev/null ;; esac && return 0
    done
    return 1
}

if has apt-get; then column=2; elif has dnf; then column=3; else column=4; fi
packages=
for name in "$@"; do
    # shellcheck disable=SC2046 # one word for each command
    [ "$mode" != force ] && has $(describe "$name" | cut -d'|' -f1) && continue
    packages="$packages $(describe "$name" | cut -d'|' -f$column)"
done
[ -z "$packages" ] && exit 0

sudo="sudo "
[ "$(id -u)" = 0 ] && sudo=
case $column in
    2) line="${sudo}apt-get update && ${sudo}apt-get install -y --no-install-recommends$packages" ;;
    3) line="${sudo}dnf install -y$packages" ;;
    4) line="brew install$packages" sudo= ;;
esac

# Debian starts what it installs. We start our own, and its Redis would not keep the queue on disk.
if [ $column = 2 ] && [ -d /run/systemd/system ]; then
    for package in $packages; do
        case $package in
            redis-server | nginx-light | prometheus) line="$line && ${sudo}systemctl disable --now ${package%-light}" ;;
        esac
    done
fi

gave_up=".venv/.gave-up-on-$1"
if [ "$mode" != optional ] || [ ! -e "$gave_up" ]; then
    if [ -z "$sudo" ] || sudo -n true 2>/dev/null; then
        echo "Installing$packages"
        log=$(DEBIAN_FRONTEND=noninteractive sh -c "$line" 2>&1 </dev/null) && exit 0
        echo "$log" | tail -n 3 >&2
    fi
fi

if [ "$mode" = optional ]; then
    touch "$gave_up"
    echo "Pages can't be rendered until you run: $line" >&2
    exit 0
fi
echo "Run this, then try again: $line" >&2
exit 1
