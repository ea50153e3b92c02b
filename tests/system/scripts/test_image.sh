#!/usr/bin/env bash
# test_image.sh BUILD: the image serves a client outside it through a shared folder, as an ordinary
# user, and a new container finds its writes in the volume. Its base is made here, from Debian's
# packages, so that no registry is needed.
set -euo pipefail
root=$(realpath "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../..")
# shellcheck source=tests/system/scripts/installed.sh
source "$(dirname "${BASH_SOURCE[0]}")/installed.sh"

need buildah curl
((EUID == 0)) || skip "it needs root"
unshare --mount true || skip "it cannot make a mount namespace"
export BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$work/storage.conf
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "%s"\n' "$work"/{graph,run} >storage.conf

mkdir -p base/usr/{bin,lib,lib64,sbin} packages
ln -s usr/{bin,lib,lib64,sbin} base
(cd packages && apt-get -qq download libc6 libgcc-s1 libstdc++6 zlib1g dash coreutils libselinux1 \
    libpcre2-8-0 libacl1 libattr1 2>/dev/null) || skip "Debian's packages cannot be fetched"
for package in packages/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C base
done
scratch=$(buildah from scratch)
buildah copy --quiet "$scratch" base /
buildah commit --quiet --rm "$scratch" base >/dev/null

"$root/run" image --quiet --build-arg BASE=localhost/base >log 2>&1 || fail "./run image"
PATH=$build/image/hotrow_server/bin:$PATH
image=localhost/hotrow:$(hotrowd --version | cut -d ' ' -f 2)
expect '[hotrowd]' buildah inspect --type image --format '{{.OCIv1.Config.Entrypoint}}' "$image"

install -d -o 65532 -g 65532 shared volume
chmod 755 .
export HOTROW_SOCKET=$work/shared/hotrow.sock

start_container() {
    start env -u HOTROW_SOCKET buildah run --volume "$work/shared:/run/hotrow" \
        --volume "$work/volume:/var/lib/hotrow" --workingdir /var/lib/hotrow \
        "$(buildah from "$image")" sh -c 'echo $$ >/run/hotrow/pid; exec hotrowd --metrics 127.0.0.1:0'
    daemon=$(<shared/pid)
}

stop_container() {
    kill "$daemon"
    wait
    daemon=
}

start_container
expect 65532 stat -c %u "$HOTROW_SOCKET"
expect ok curl --silent --fail --noproxy '*' "$(grep -o 'http://[0-9.:]*' log)/readyz"
run_main_job
stop_container
start_container
expect '[[30.0,40.0]]' hotrow lookup items 4 --json
stop_container
