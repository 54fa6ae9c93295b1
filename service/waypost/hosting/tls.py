"""How a gateway reaches the service over TLS."""

import ssl
from pathlib import Path

from waypost.settings import Settings, StartupError, is_loopback
from waypost_gateway.upstream import Upstream


def own_service(settings: Settings, target: str) -> Upstream:
    """The service in this process. Its certificate is pinned, whoever signed it and whatever host it names."""
    if settings.tls_cert is None or settings.tls_key is None:
        return Upstream(target)
    return Upstream(target, tls=True, roots=settings.tls_cert.read_bytes(), name=_subject_name(settings.tls_cert))


def remote_service(settings: Settings, target: str) -> Upstream:
    roots = settings.service_tls_root
    if roots:
        try:
            ssl.create_default_context(cafile=roots)
        except OSError as error:
            raise StartupError(f"WAYPOST_SERVICE_TLS_ROOT is not a readable PEM certificate: {error}") from None
        return Upstream(target, tls=True, roots=roots.read_bytes())
    local = is_loopback(target.rpartition(":")[0].strip("[]"))
    if not (settings.service_tls or local or settings.allow_plaintext):
        raise StartupError(
            f"reaching {target} without TLS would send tokens in the clear: "
            "set WAYPOST_SERVICE_TLS=true, or WAYPOST_ALLOW_PLAINTEXT=true"
        )
    return Upstream(target, tls=settings.service_tls)


def check_certificate(settings: Settings) -> None:
    """gRPC reports a bad certificate as a port that it cannot bind, so the pair is tried here first."""
    if settings.tls_cert is None:
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise StartupError(
            f"WAYPOST_TLS_CERT and WAYPOST_TLS_KEY must be a PEM certificate and its unencrypted key: {error}"
        ) from None


def _subject_name(chain: Path) -> str | None:
    # Imported late: it costs memory that a server without TLS need not spend.
    from cryptography import x509

    leaf = x509.load_pem_x509_certificates(chain.read_bytes())[0]
    names = [
        str(name.value)
        for extension in leaf.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ] or [str(name.value) for name in leaf.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    return names[0].replace("*", "gateway") if names else None
