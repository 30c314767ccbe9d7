"""Certificates for mutual TLS, made by openssl."""

import grpc


class Authority:
    def __init__(self, machine, name):
        self.machine, self.name = machine, name
        self.path, self._key = self._make(name)

    def _make(self, name, *options):
        certificate, key = (self.machine.directory / f"{name}.{kind}" for kind in ("crt", "key"))
        self.machine.run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-nodes"),
            *("-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}", "-days", 2),
            *("-out", certificate, "-keyout", key, *options),
        )
        return certificate, key

    def issue(self, name):
        """The paths of a certificate for that DNS name, and of its key."""
        return self._make(
            f"{self.name}-{name}",
            *("-CA", self.path, "-CAkey", self._key, "-addext", f"subjectAltName=DNS:{name}"),
            *("-addext", "basicConstraints=CA:FALSE"),
        )

    def channel(self, address, certificate=None, key=None):
        """It trusts this authority."""
        pems = (path and path.read_bytes() for path in (self.path, key, certificate))
        options = [("grpc.enable_http_proxy", 0)]
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems), options)
