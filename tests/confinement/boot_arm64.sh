#!/bin/sh
# Cross-compiles both programs, boots Debian's arm64 kernel under qemu with no network, and runs the demo there.
# usage: boot_arm64.sh FOLDER, in the checkout
set -eu
folder=$1
root=$folder/initrd/root
apt="apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=$(id -un)
    -o Dir::State=$folder/apt -o Dir::State::status=/dev/null -o Dir::Cache=$folder/apt"

# The packages are only unpacked, since their scripts cannot run here.
fetch() {
    mkdir -p "$folder/apt/lists/partial" "$folder/apt/archives/partial" "$root/usr/bin" "$root/usr/lib" "$root/usr/sbin"
    for name in bin lib sbin; do ln -sfn usr/$name "$root/$name"; done
    $apt update
    libraries=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' $(grep '^build' .ci/packages | grep -oE '[^ |]+-dev') \
        2>/dev/null | sed -n 's/^installed //p')
    $apt install -y --download-only --no-install-recommends $libraries python3 libpython3-dev busybox-static \
        linux-image-cloud-arm64
    for package in "$folder"/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" |
            tar -x -C "$root" --keep-directory-symlink --exclude='*/lib/modules' --exclude=./usr/share/doc
    done
    mv "$root"/boot/vmlinuz-* "$folder/vmlinuz"
}
[ -f "$folder/vmlinuz" ] || fetch

# This machine's Python is the guest's version, so it can compile the worker's bytecode.
python=$(readlink -f /usr/bin/python3)
name=$(basename "$python")
libraries=$root/usr/lib/aarch64-linux-gnu
PKG_CONFIG_LIBDIR=$libraries/pkgconfig PKG_CONFIG_SYSROOT_DIR=$root make -s -j"$(nproc)" BUILD="$folder/build" \
    CC="aarch64-linux-gnu-gcc --sysroot=$root" AR=aarch64-linux-gnu-ar PYTHON="$python" \
    CPPFLAGS="-isystem $root/usr/include/aarch64-linux-gnu -isystem $root/usr/include" \
    PYTHON_CFLAGS="-isystem $root/usr/include/$name -DPYTHON_EXECUTABLE='\"$python\"'" \
    PYTHON_LIBS="-pie -l$name" LDFLAGS="-L$libraries -Wl,-rpath-link,$libraries" all
install -D -t "$root/usr/local/bin" "$folder/build/cellkeep" "$folder/build/cellkeep-worker" tests/demo.sh

cp "$root/bin/busybox" "$folder/initrd"
# Nothing can pivot away from the kernel's first root, so the files move to another.
cat >"$folder/initrd/init" <<'INIT'
#!/busybox sh
set -e
/busybox mkdir /new
/busybox mount -t tmpfs -o mode=755 root /new
/busybox cp -a /root/. /new
exec /busybox switch_root /new /bin/busybox sh /init
INIT
cat >"$root/init" <<'INIT'
set -e
export PATH=/usr/local/bin:/usr/bin
busybox mkdir -p /proc /sys /dev /tmp
busybox mount -t proc proc /proc
busybox --install -s /usr/bin
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mkdir -m 1777 /dev/shm
chmod 1777 /tmp
uname -srm
cellkeep doctor && sh /usr/local/bin/demo.sh /usr/local/bin/cellkeep && echo "the demo passed"
poweroff -f
INIT
chmod +x "$folder/initrd/init"
(cd "$folder/initrd" && find . | cpio --quiet -o -H newc -R 0:0) >"$folder/initrd.cpio"

timeout --foreground 900 qemu-system-aarch64 -machine virt -accel tcg -cpu max,pauth-impdef=on -smp 2 -m 3G -nic none \
    -display none -serial stdio -no-reboot -kernel "$folder/vmlinuz" -initrd "$folder/initrd.cpio" \
    -append 'console=ttyAMA0 loglevel=1 panic=-1' </dev/null | tee "$folder/console.log"
grep -q '^the demo passed' "$folder/console.log"
