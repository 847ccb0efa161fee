"""Name the file system that a path lies on, the same way from every machine that shares it."""

import os

from monitor.model.paths import is_within

_SHARED_TYPES = frozenset(
    {
        *("9p", "afs", "beegfs", "ceph", "cifs", "gfs2", "glusterfs", "gpfs", "lustre", "nfs"),
        *("nfs4", "ocfs2", "panfs", "smb3", "smbfs", "virtiofs", "wekafs"),
        *("alluxio-fuse", "blobfuse", "blobfuse2", "ceph-fuse", "daos", "gcsfuse", "juicefs"),
        *("mountpoint-s3", "rclone", "s3fs", "sshfs"),
    }
)


def volume_of(path: str, host: str) -> str:
    """The share's name for a shared file system, and `host` for a local disk."""
    import psutil  # Only now, since a scan into SQLite has no other use for it.

    real = os.path.realpath(path)
    mounts = [m for m in psutil.disk_partitions(all=True) if is_within(real, m.mountpoint)]
    # Of two mounts on one folder, the later hides the earlier.
    mount = max(reversed(mounts), key=lambda m: len(m.mountpoint), default=None)
    if mount is None or (kind := mount.fstype.removeprefix("fuse.")) not in _SHARED_TYPES:
        return host
    # Machines reach one share by different addresses and protocol versions, so those are left out.
    export = mount.device.rpartition(":")[2].rstrip("/") or "/"
    return f"{'nfs' if kind == 'nfs4' else kind}:{export}"
