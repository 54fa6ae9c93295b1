"""Makes TLS certificates for tests."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass(frozen=True)
class Certificates:
    root: Path
    cert: Path
    key: Path


def issue_certificates(folder, name="localhost"):
    """A private authority, and the certificate that it signed for `name`: a host name or an `ipaddress` value."""
    root_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    alternative = x509.DNSName(name) if isinstance(name, str) else x509.IPAddress(name)
    made = Certificates(folder / "root.pem", folder / "cert.pem", folder / "key.pem")
    made.root.write_bytes(_sign(root_key, "root", root_key, x509.BasicConstraints(ca=True, path_length=None)))
    made.cert.write_bytes(_sign(root_key, "server", key, x509.SubjectAlternativeName([alternative])))
    made.key.write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return made


def _sign(root_key, subject, key, extension):
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .issuer_name(x509.Name.from_rfc4514_string("CN=root"))
        .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(extension, critical=False)
        .sign(root_key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
