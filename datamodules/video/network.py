"""Opening a network stream with PyAV: URL schemes, transports and TLS.

A URL may contain a password in any component, so no message includes any part of it.
"""

__lazy_modules__ = ["requests"]

import errno
import io
import os
import socket
import ssl
import warnings
from functools import partial
from urllib.parse import urlsplit

import av
import certifi
import requests
from av.container import InputContainer

from vadbench.errors import InputError

STREAM_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "tcp", "udp")
TLS_DEFAULT_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322}
READ_TIMEOUT_SECONDS = 10.0
# OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH, whose messages quote the host.
HOST_MISMATCH_CODES = (62, 64)


def normalize_stream_url(url: str) -> str:
    """Return `url` with its scheme in lowercase, as FFmpeg requires. Raise `InputError` for an unsupported scheme."""
    scheme, separator, remainder = url.partition("://")
    if not separator or scheme.lower() not in STREAM_SCHEMES:
        raise InputError(f"a stream's URL scheme must be one of {', '.join(STREAM_SCHEMES)}")
    return f"{scheme.lower()}://{remainder}"


def open_stream(url: str) -> InputContainer:
    """Connect to a normalized `url`. TLS peers are verified against $SSL_CERT_FILE, else certifi's CA bundle.

    Raises:
        OSError, av.FFmpegError: The connection failed. Only the `strerror` attribute is free of the URL.
    """
    # The FFmpeg in PyAV's wheel cannot locate the system's CA store. Every scheme gets the bundle, because a
    # plaintext URL may redirect to a TLS one.
    ca_file = os.environ.get("SSL_CERT_FILE") or certifi.where()
    options = {"tls_verify": "1", "ca_file": ca_file, "rtsp_flags": "prefer_tcp"}
    # Each protocol uses only some of the options.
    warnings.filterwarnings("ignore", category=av.error.UnusedOptionWarning, module=__name__)
    try:
        if url.startswith("https://") and urlsplit(url).path.lower().endswith(".m3u8"):
            return _open_hls_over_tls(url, ca_file)
        return av.open(url, container_options=options, timeout=READ_TIMEOUT_SECONDS)
    except OSError as error:
        certificate_error = _diagnose_certificate(url, ca_file)
        if certificate_error is None:
            raise
        raise OSError(error.errno, certificate_error) from None


def _open_hls_over_tls(url: str, ca_file: str) -> InputContainer:
    """FFmpeg's HLS demuxer does not pass `ca_file` on to its segment requests, so `requests` makes them."""
    session = requests.Session()
    playlist_url = _send_request(session, ca_file, url, {}).url  # after redirects, as the base of relative URLs
    return av.open(
        playlist_url,
        format="hls",
        container_options={"http_persistent": "0", "http_multiple": "0"},  # both require FFmpeg's own HTTP client
        io_open=partial(_fetch_hls_resource, session, ca_file),
        timeout=READ_TIMEOUT_SECONDS,
    )


def _fetch_hls_resource(
    session: requests.Session, ca_file: str, url: str, flags: int, options: dict[str, str]
) -> io.BytesIO:
    """Return a playlist or a segment. `options` has FFmpeg's byte range for a segment that is part of a file."""
    headers = {}
    if "end_offset" in options:
        headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
    return io.BytesIO(_send_request(session, ca_file, url, headers).content)


def _send_request(session: requests.Session, ca_file: str, url: str, headers: dict[str, str]) -> requests.Response:
    response = session.get(url, headers=headers, verify=ca_file, timeout=READ_TIMEOUT_SECONDS)
    if not response.ok:
        raise OSError(errno.EIO, f"HTTP status {response.status_code}")
    return response


def _diagnose_certificate(url: str, ca_file: str) -> str | None:
    """Return why the server's certificate fails verification, or None if that is not the cause of a failure.

    FFmpeg reports every TLS failure as EIO, so this repeats the handshake. It sends no request and no credentials.
    """
    scheme = url.partition("://")[0]
    if scheme not in TLS_DEFAULT_PORTS:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(ca_file)
    except OSError:
        return f"SSL_CERT_FILE={ca_file} is not a readable PEM certificate file"
    try:
        components = urlsplit(url)
        address = (components.hostname, components.port or TLS_DEFAULT_PORTS[scheme])
        with socket.create_connection(address, READ_TIMEOUT_SECONDS) as connection:
            context.wrap_socket(connection, server_hostname=components.hostname).close()
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in HOST_MISMATCH_CODES:
            return "TLS certificate verification failed: the certificate is for a different host name"
        return (
            f"TLS certificate verification failed: {error.verify_message}; "
            "to trust a private CA or a self-signed certificate, set SSL_CERT_FILE to its PEM file"
        )
    except (OSError, ValueError):
        return None
    return None
