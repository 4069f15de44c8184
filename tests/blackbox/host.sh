#!/bin/sh
# Boots systemd in namespaces of its own, on a root that exists only in memory, and prints its id.
# Its users are mapped to ids that mean nothing on this machine. It ends when standard input does.
# Arguments: an empty directory, the built programs, and install.sh.
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin
root=$1 base=700000

if [ "${4:-}" = inside ]; then
  until [ "$(wc -l </proc/self/gid_map)" = 1 ]; do sleep 0.01; done
  # shellcheck disable=SC2016
  exec nsenter --setuid 0 --setgid 0 unshare --fork --kill-child --pid --mount --uts --ipc --cgroup sh -ec '
    mount --rbind . . && cd "$0" && mount --rbind dev dev && mount -t proc proc proc && mount -t sysfs -o ro sysfs sys
    mount -t cgroup2 cgroup2 sys/fs/cgroup && mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
    pivot_root . mnt && umount -l /mnt
    exec env -i container=other /usr/lib/systemd/systemd --unit=basic.target --log-target=journal' "$root"
fi

mount -t tmpfs -o mode=755 tmpfs "$root"
cd "$root"
mkdir -p dev/pts dev/shm dist/bin etc/alternatives etc/systemd/system home mnt opt proc root run sys tmp usr var/lib var/log var/tmp
chmod 1777 tmp var/tmp
for name in bin lib lib64 sbin; do ln -s usr/$name $name; done
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
printf 'root:x:0:0::/root:/bin/sh\nmessagebus:x:100:100::/:/bin/false\nnobody:x:65534:65534::/:/bin/false\n' >etc/passwd
printf 'root:x:0:\nmessagebus:x:100:\nnogroup:x:65534:\n' >etc/group
touch etc/machine-id etc/login.defs etc/resolv.conf
cp /etc/hosts /etc/os-release "$root/etc/"
printf 'passwd: files\ngroup: files\nhosts: files\n' >etc/nsswitch.conf
for unit in systemd-sysusers systemd-firstboot ldconfig; do ln -s /dev/null etc/systemd/system/$unit.service; done
cp "$3" dist/
for program in "$2"/sentinel "$2"/sentinel-*[!d]; do strip -o "dist/bin/$(basename "$program")" "$program"; done
chown -hR $base:$base .
mount --bind -o ro /usr usr
mount --bind -o ro /etc/alternatives etc/alternatives
mount -t tmpfs -o mode=755,uid=$base,gid=$base tmpfs usr/local
for device in full null random tty urandom zero; do touch dev/$device && mount --bind /dev/$device dev/$device; done

cgroups=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)
cgroup=$cgroups$(sed -n 's/^0:://p' /proc/self/cgroup)/sentinel-test-$$
mkdir "$cgroup"
chown -R $base:$base "$cgroup"
finish() {
  echo 1 >"$cgroup/cgroup.kill"
  while grep -q 'populated 1' "$cgroup/cgroup.events"; do sleep 0.05; done
  find "$cgroup" -depth -type d -delete
}
trap finish EXIT
# shellcheck disable=SC2016
sh -c 'echo $$ >"$0/cgroup.procs" && exec unshare --user --keep-caps --net sh -s -- "$@" inside' "$cgroup" "$@" <"$0" >&2 &
holder=$!
until [ "$(readlink /proc/$holder/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
ip link add outside type veth peer name eth0 netns $holder
ip address add 198.51.100.1/24 dev outside
ip link set outside up
nsenter --target $holder --net sh -ec 'ip link set lo up; ip address add 198.51.100.2/24 dev eth0; ip link set eth0 up; ip route add default via 198.51.100.1'
echo "0 $base 65536" >/proc/$holder/uid_map
echo "0 $base 65536" >/proc/$holder/gid_map
until init=$(pgrep --parent $holder --exact systemd); do kill -0 $holder; sleep 0.02; done
echo "$init"
cat >/dev/null
