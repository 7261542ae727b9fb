"""Stream protocols, TLS verification and webcams, against loopback servers and a mock camera."""

import io
import shutil
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from contextlib import ExitStack
from fractions import Fraction
from functools import partial
from http.server import BaseHTTPRequestHandler

import av
import certifi
import cv2
import numpy as np
import pytest

from vadbench.datamodules.video import live
from vadbench.datamodules.video.live import LiveSource
from vadbench.datamodules.video.network import STREAM_SCHEMES
from vadbench.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HOST = "127.0.0.1"
FRAME_SIZE = (64, 48)
RTP_PAYLOAD_BYTES = 7 * 188
MPEGTS_PAYLOAD_TYPE = 33
PLAYLIST_HEADER = "#EXTM3U\n#EXT-X-TARGETDURATION:10\n#EXTINF:10,\n"
SESSION_DESCRIPTION = (
    f"v=0\r\no=- 0 0 IN IP4 {HOST}\r\ns=test\r\nc=IN IP4 {HOST}\r\nt=0 0\r\n"
    f"m=video 0 RTP/AVP {MPEGTS_PAYLOAD_TYPE}\r\na=control:track\r\n"
)


@pytest.fixture(scope="module")
def transport_stream():
    return encode_transport_stream()


def encode_transport_stream(sample_aspect_ratio=1):
    """Return ten seconds of MPEG-TS, which is longer than FFmpeg's probing period."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mpegts") as container:
        stream = container.add_stream("libx264", rate=10, options={"g": "5", "tune": "zerolatency"})
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        stream.codec_context.sample_aspect_ratio = Fraction(sample_aspect_ratio)
        for frame_index in range(100):
            image = np.full((*FRAME_SIZE[::-1], 3), frame_index, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def split_rtp_packets(transport_stream):
    for sequence_number, offset in enumerate(range(0, len(transport_stream), RTP_PAYLOAD_BYTES)):
        header = struct.pack("!BBHII", 0x80, MPEGTS_PAYLOAD_TYPE, sequence_number, sequence_number * 9000, 1)
        yield header + transport_stream[offset : offset + RTP_PAYLOAD_BYTES]


class HttpHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.transport_stream
        if self.path.endswith(".m3u8"):
            body = self.server.playlist.encode()
        self.server.requested_ranges.append(self.headers["Range"])
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class TcpHandler(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(self.server.transport_stream)


class RtspHandler(socketserver.StreamRequestHandler):
    """Serves MPEG-TS over RTP, on the transports in `server.transports`."""

    client_port = None  # None if RTP is interleaved in the TCP connection

    def handle(self):
        while request_line := self.rfile.readline():
            method = request_line.split()[0]
            header_lines = iter(lambda: self.rfile.readline().decode().strip(), "")
            headers = dict(line.split(": ", 1) for line in header_lines)
            if method == b"DESCRIBE":
                self.send_response(headers, "Content-Type: application/sdp\r\n", SESSION_DESCRIPTION)
            elif method == b"SETUP":
                self.negotiate_transport(headers)
            else:
                self.send_response(headers)
            if method == b"PLAY":
                self.send_packets()

    def send_response(self, request_headers, extra_headers="", body="", status="200 OK"):
        self.wfile.write(
            f"RTSP/1.0 {status}\r\nCSeq: {request_headers['CSeq']}\r\nSession: 1\r\n{extra_headers}"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )

    def negotiate_transport(self, headers):
        transport = "tcp" if "/TCP" in headers["Transport"] else "udp"
        if transport not in self.server.transports:
            self.send_response(headers, status="461 Unsupported Transport")
            return
        self.server.selected_transport = transport
        if transport == "udp":
            self.client_port = int(headers["Transport"].partition("client_port=")[2].partition("-")[0])
        self.send_response(headers, f"Transport: {headers['Transport']}\r\n")

    def send_packets(self):
        with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
            for packet in split_rtp_packets(self.server.transport_stream):
                if self.client_port is None:
                    self.wfile.write(struct.pack("!cBH", b"$", 0, len(packet)) + packet)
                else:
                    udp_socket.sendto(packet, (HOST, self.client_port))


class LoopbackServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, request, client_address):
        """Clients disconnect in the middle of a response."""


@pytest.fixture
def start_server(transport_stream, monkeypatch):
    monkeypatch.setenv("no_proxy", f"{HOST},localhost")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with ExitStack() as stack:

        def start_server(handler, certificate_path=None, transports=("tcp", "udp")):
            server = stack.enter_context(LoopbackServer((HOST, 0), handler))
            server.transport_stream = transport_stream
            server.playlist = f"{PLAYLIST_HEADER}segment.ts\n#EXT-X-ENDLIST\n"
            server.requested_ranges = []
            server.transports = transports
            server.port = server.server_address[1]
            if certificate_path:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(certificate_path, certificate_path.with_suffix(".key"))
                server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start_server


@pytest.fixture
def create_certificate(tmp_path):
    if shutil.which("openssl") is None:
        pytest.skip("requires the openssl program")

    def create_certificate(subject_name=f"IP:{HOST}"):
        path = tmp_path / "certificate.pem"
        command = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=test"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        command += ["-addext", f"subjectAltName={subject_name}", "-out", path, "-keyout", path.with_suffix(".key")]
        subprocess.run(command, check=True, capture_output=True)
        return path

    return create_certificate


def read_first_frame(source_name):
    with LiveSource(source_name) as source:
        return next(frame for batch in source.iterate_batches() for frame in batch)


def get_error_message(source_name):
    with pytest.raises(InputError) as error_info:
        read_first_frame(source_name)
    return str(error_info.value)


def build_url(scheme, server, path="secret"):
    return f"{scheme}://user:secret@{HOST}:{server.port}/{path}"


TLS_SERVERS = pytest.mark.parametrize(("scheme", "handler"), [("https", HttpHandler), ("rtsps", RtspHandler)])


@pytest.mark.parametrize(
    ("scheme", "handler"), [("http", HttpHandler), ("HTTP", HttpHandler), ("rtsp", RtspHandler), ("tcp", TcpHandler)]
)
def test_plaintext_stream_opens(start_server, scheme, handler):
    assert read_first_frame(build_url(scheme, start_server(handler))).size == FRAME_SIZE


def test_rtsp_server_that_offers_only_udp_opens(start_server):
    server = start_server(RtspHandler, transports=("udp",))
    assert read_first_frame(build_url("rtsp", server)).size == FRAME_SIZE


def test_rtsp_prefers_tcp(start_server):
    server = start_server(RtspHandler)
    read_first_frame(build_url("rtsp", server))
    assert server.selected_transport == "tcp"


@TLS_SERVERS
def test_tls_stream_opens_with_default_ca_bundle(start_server, create_certificate, monkeypatch, scheme, handler):
    certificate_path = create_certificate()
    monkeypatch.setattr(certifi, "where", partial(str, certificate_path))
    assert read_first_frame(build_url(scheme, start_server(handler, certificate_path))).size == FRAME_SIZE


@TLS_SERVERS
def test_tls_stream_opens_with_ssl_cert_file(start_server, create_certificate, monkeypatch, scheme, handler):
    certificate_path = create_certificate()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    assert read_first_frame(build_url(scheme, start_server(handler, certificate_path))).size == FRAME_SIZE


@pytest.fixture
def hls_server(start_server, create_certificate, monkeypatch):
    certificate_path = create_certificate()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    return start_server(HttpHandler, certificate_path)


def test_hls_segments_use_the_same_ca_bundle(hls_server):
    assert read_first_frame(build_url("https", hls_server, "playlist.m3u8")).size == FRAME_SIZE


def test_hls_byte_range_is_requested(hls_server, transport_stream):
    hls_server.playlist = f"{PLAYLIST_HEADER}#EXT-X-BYTERANGE:{len(transport_stream)}@0\nall.ts\n#EXT-X-ENDLIST\n"
    read_first_frame(build_url("https", hls_server, "playlist.m3u8"))
    assert hls_server.requested_ranges[-1] == f"bytes=0-{len(transport_stream) - 1}"


def test_untrusted_hls_certificate_is_reported(hls_server, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    message = get_error_message(build_url("https", hls_server, "playlist.m3u8"))
    assert "TLS certificate verification failed" in message
    assert HOST not in message


@pytest.mark.parametrize(("scheme", "handler"), [("https", HttpHandler), ("rtsps", RtspHandler), ("rtmps", TcpHandler)])
def test_untrusted_certificate_is_reported_without_the_url(start_server, create_certificate, scheme, handler):
    message = get_error_message(build_url(scheme, start_server(handler, create_certificate())))
    assert "TLS certificate verification failed" in message
    assert "SSL_CERT_FILE" in message
    assert "secret" not in message
    assert HOST not in message


@TLS_SERVERS
def test_certificate_for_another_host_is_rejected(start_server, create_certificate, monkeypatch, scheme, handler):
    certificate_path = create_certificate("DNS:camera.invalid")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    message = get_error_message(build_url(scheme, start_server(handler, certificate_path)))
    assert "different host name" in message
    assert HOST not in message


def test_missing_ssl_cert_file_is_reported(start_server, create_certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    message = get_error_message(build_url("https", start_server(HttpHandler, create_certificate())))
    assert "SSL_CERT_FILE=missing.pem" in message


@pytest.mark.parametrize("scheme", [scheme for scheme in STREAM_SCHEMES if not scheme.startswith("rtsp")])
def test_ffmpeg_has_a_protocol_for_each_scheme(scheme):
    """RTSP is a demuxer and not a protocol. The whitelist rejects a known protocol before it opens a socket."""
    with pytest.raises(av.FFmpegError) as error_info:
        av.open(f"{scheme}://{HOST}", format="mpegts", container_options={"protocol_whitelist": "none"})
    assert not isinstance(error_info.value, av.ProtocolNotFoundError)


def test_stream_has_its_display_aspect_ratio(start_server):
    server = start_server(HttpHandler)
    server.transport_stream = encode_transport_stream(sample_aspect_ratio=2)
    assert read_first_frame(build_url("http", server)).size == (2 * FRAME_SIZE[0], FRAME_SIZE[1])


def test_is_connected_follows_the_connection(start_server):
    with LiveSource(build_url("http", start_server(HttpHandler))) as source:
        source.fps()  # the recording is longer than the queue, so the reader now waits for the consumer
        assert source.is_connected
        list(source.iterate_batches())
        assert not source.is_connected


def test_srt_is_not_offered():
    with pytest.raises(InputError, match="scheme must be one of") as error_info:
        LiveSource(f"srt://{HOST}")
    assert "srt" not in str(error_info.value)


class MockCapture:
    def __init__(self, is_opened=True):
        self.is_opened = is_opened

    def isOpened(self):
        return self.is_opened

    def read(self):
        return True, np.zeros((*FRAME_SIZE[::-1], 3), np.uint8)

    def release(self):
        pass


def test_webcam_is_first_opened_on_the_main_thread(monkeypatch):
    opening_threads = []

    def open_capture(camera_index):
        opening_threads.append(threading.current_thread())
        return MockCapture()

    monkeypatch.setattr(cv2, "VideoCapture", open_capture)
    read_first_frame("0")
    assert opening_threads == [threading.main_thread()]


def test_fps_returns_if_the_source_fails_after_its_first_frame(monkeypatch):
    capture = MockCapture()
    results = [capture.read()]
    capture.read = lambda: results.pop() if results else (False, None)
    monkeypatch.setattr(cv2, "VideoCapture", lambda camera_index: capture)
    monkeypatch.setattr(live, "RATE_ESTIMATION_TIMEOUT_SECONDS", 0)
    with LiveSource("0") as source:
        assert source.fps() is None


def test_unavailable_webcam_mentions_the_camera_permission(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", lambda camera_index: MockCapture(is_opened=False))
    assert "camera permission" in get_error_message("0")
