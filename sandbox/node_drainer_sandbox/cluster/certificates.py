"""A CA and a serving certificate for loopback."""

import datetime
import ipaddress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass(frozen=True)
class Certificates:
    ca: str
    certificate: Path
    key: Path


def issue(folder: Path, address: str = "127.0.0.1") -> Certificates:
    """Like the CAs of old EKS clusters, these lack key identifiers, which Python 3.13 refuses by default."""
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def sign(name: str, subject_key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> str:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=kubernetes"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=subject_key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - day,
            not_valid_after=now + 365 * day,
        )
        signed = builder.add_extension(extension, critical=False).sign(ca_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM).decode()

    ca = sign("kubernetes", ca_key, x509.BasicConstraints(ca=True, path_length=None))
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    issued = Certificates(ca, folder / "server.crt", folder / "server.key")
    issued.certificate.write_text(sign("kube-apiserver", key, names))
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    issued.key.write_bytes(key.private_bytes(encoding, form, serialization.NoEncryption()))
    return issued
