"""Writes the container image: the bundle, the glibc that it was built against, and TLS's roots.

The archive is an OCI layout that also has Docker's manifest, so any engine loads it.
"""

import argparse
import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

from assemble import license_of

USER = 65532
OCI = "application/vnd.oci.image"

# What the bundle and NVIDIA's driver link, and what resolves a host's name.
GLIBC = [
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libnss_dns.so.2",
    "libnss_files.so.2",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
]

FILES = {
    "etc/group": f"root:x:0:\nresident:x:{USER}:\n",
    "etc/passwd": f"root:x:0:0::/:/none\nresident:x:{USER}:{USER}::/var/lib/resident:/none\n",
    "etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\n",  # NVIDIA's hook adds the driver there.
}

CONFIG = {
    "User": f"{USER}:{USER}",
    "Entrypoint": ["residentd", "--state-dir=/var/lib/resident", "--log-format=json"],
    "Env": [
        "PATH=/opt/resident/bin",
        "RESIDENT_SOCKET=/run/resident/resident.sock",
        "NVIDIA_DRIVER_CAPABILITIES=compute,utility",
        # Where GKE and Debian-like nodes mount the driver. Others use /usr/lib64.
        "LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/lib/x86_64-linux-gnu",
    ],
}


class Tar:
    """A tar file whose bytes depend only on what is added."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self._tar = tarfile.TarFile(fileobj=self._buffer, mode="w")
        self._directories = {Path()}

    def file(self, path: str, data: bytes, mode: int = 0o644) -> None:
        self._add(path, data, mode=mode, size=len(data))

    def link(self, path: str, target: str) -> None:
        self._add(path, type=tarfile.SYMTYPE, mode=0o777, linkname=target)

    def directory(self, path: str, mode: int = 0o755, owner: int = 0) -> None:
        self._add(path, type=tarfile.DIRTYPE, mode=mode, uid=owner, gid=owner)
        self._directories.add(Path(path))

    def finish(self) -> bytes:
        self._tar.close()
        return self._buffer.getvalue()

    def _add(self, path: str, data: bytes = b"", **attributes: object) -> None:
        if Path(path).parent not in self._directories:
            self.directory(str(Path(path).parent))
        entry = tarfile.TarInfo(path)
        for name, value in attributes.items():
            setattr(entry, name, value)
        self._tar.addfile(entry, io.BytesIO(data))


def file_system(bundle: Path, environment: Path) -> bytes:
    tar = Tar()
    for path in sorted(path for path in bundle.rglob("*") if path.is_file()):
        mode = 0o755 if path.parent.name == "bin" else 0o644
        tar.file(f"opt/resident/{path.relative_to(bundle)}", path.read_bytes(), mode)
    for name in GLIBC:
        library = environment / "x86_64-conda-linux-gnu/sysroot/lib64" / name
        tar.file(f"usr/lib64/{name}", library.read_bytes(), 0o755)
    tar.link("lib64", "usr/lib64")
    (sysroot,) = environment.glob("conda-meta/sysroot_linux-64-*.json")
    tar.file("usr/share/licenses/glibc", license_of(json.loads(sysroot.read_text())).encode())
    (authorities,) = environment.glob("conda-meta/ca-certificates-*.json")
    tar.file("etc/ssl/certs/ca-certificates.crt", (environment / "ssl/cacert.pem").read_bytes())
    tar.file(
        "usr/share/licenses/ca-certificates",
        license_of(json.loads(authorities.read_text())).encode(),
    )
    for path_name, text in FILES.items():
        tar.file(path_name, text.encode())
    for mount_point in ("dev", "etc/ld.so.conf.d", "mnt", "proc", "sys"):
        tar.directory(mount_point)
    tar.directory("tmp", 0o1777)
    tar.directory("run/resident", owner=USER)
    tar.directory("var/lib/resident", 0o700, USER)
    return tar.finish()


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def archive(layer: bytes, release: str) -> bytes:
    tar = Tar()
    paths = []

    def blob(kind: str, data: bytes) -> dict[str, object]:
        paths.append(f"blobs/{digest(data).replace(':', '/')}")
        tar.file(paths[-1], data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": CONFIG,
        "rootfs": {"type": "layers", "diff_ids": [digest(layer)]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": blob("config.v1+json", json.dumps(config).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, 6, mtime=0))],
    }
    names = {
        "io.containerd.image.name": f"docker.io/library/resident:{release}",
        "org.opencontainers.image.ref.name": release,
    }
    entry = blob("manifest.v1+json", json.dumps(manifest).encode()) | {"annotations": names}
    documents = {
        "oci-layout": {"imageLayoutVersion": "1.0.0"},
        "index.json": {"schemaVersion": 2, "manifests": [entry]},
        "manifest.json": [
            {"Config": paths[0], "Layers": [paths[1]], "RepoTags": [f"resident:{release}"]}
        ],
    }
    for name, document in documents.items():
        tar.file(name, json.dumps(document).encode())
    return tar.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("environment", type=Path)
    parser.add_argument("release")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    layer = file_system(arguments.bundle, arguments.environment)
    arguments.out.write_bytes(archive(layer, arguments.release))


if __name__ == "__main__":
    main()
