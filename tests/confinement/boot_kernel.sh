#!/bin/sh
# Boots a Debian kernel under qemu, with pure cgroup v2, swap and no network, and runs guest.py in it.
# The guest sees this machine's files, read-only.
# usage: boot_kernel.sh SERIES FOLDER PYTHON CELLKEEP [PYTEST OPTION]...
set -eu
series=$1 folder=$2 python=$3 cellkeep=$4
shift 4
here=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/usr/sbin
mkdir -p "$folder"
cd "$folder"

fetch() {
    package=$(apt-cache search --names-only "^linux-image-$series\.[0-9][-+.0-9a-z]*[0-9]-amd64\$" |
        cut -d' ' -f1 | sort -V | tail -1)
    [ -n "$package" ] || { echo "apt offers no Linux $series; Debian 12 has 6.1 and 6.12" >&2; exit 1; }
    apt-get download -q "$package"
    dpkg-deb --fsys-tarfile "$package"_*.deb | tar -tvf - | awk '{print $6}' |
        grep -E '/vmlinuz|/(9p[a-z_]*|netfs|fscache|ext4|jbd2|mbcache|crc16|crc32c_generic|virtio(_ring|_pci[a-z_]*|_blk)?)\.ko' >wanted
    mkdir -p initrd
    dpkg-deb --fsys-tarfile "$package"_*.deb | tar -xf - -C initrd -T wanted
    rm "$package"_*.deb
    [ -d initrd/lib ] || mv initrd/usr/lib initrd/lib
    find initrd -name '*.xz' -exec unxz {} +
    busybox depmod -b initrd "$(ls initrd/lib/modules)"
    mv initrd/boot/vmlinuz-* vmlinuz
}
[ -f vmlinuz ] || fetch

mkdir -p initrd/bin initrd/host
cp "$(command -v busybox)" initrd/bin/
cat >initrd/init <<INIT
#!/bin/busybox sh
set -e
/bin/busybox --install /bin
for module in virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4; do modprobe -q \$module || true; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
cd /host
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 -o nsdelegate cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
ln -s /proc/self/fd dev/fd
ln -s fd/2 dev/stderr
mkdir dev/shm
mount -t tmpfs tmpfs dev/shm
mount -t tmpfs tmpfs var/tmp
mount -t ext4 dev/vda tmp
chmod 1777 tmp
mkswap dev/vdb >/dev/null
swapon dev/vdb
ip link set lo up
export CELLKEEP='$cellkeep' PYTHONDONTWRITEBYTECODE=1 PYTHONPATH='$here/..' PATH=/usr/bin:/bin
exec /bin/switch_root /host '$python' '$here/guest.py' $(for option; do printf "'%s' " "$option"; done)
INIT
chmod +x initrd/init
(cd initrd && find . | busybox cpio -o -H newc 2>/dev/null) >initrd.cpio
rm -f tmp.img swap.img
truncate -s 1G tmp.img swap.img
mkfs.ext4 -q tmp.img

qemu-system-x86_64 -accel tcg -cpu max -smp "${GUEST_CORES:-2}" -m 2G -nic none -display none -serial stdio -no-reboot \
    -kernel vmlinuz -initrd initrd.cpio -append 'console=ttyS0 loglevel=1 panic=-1' \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -drive file=tmp.img,format=raw,if=virtio,cache=unsafe -drive file=swap.img,format=raw,if=virtio,cache=unsafe \
    </dev/null | tee console.log
rm tmp.img swap.img
grep -q '^every run passed' console.log
