import base64
import io
import json
import re
import shutil
import signal
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from fractions import Fraction
from functools import cache
from itertools import islice, pairwise

import av
import cv2
import numpy as np
import pytest

from kernelsight.errors import InputError
from kernelsight.io import decoding
from kernelsight.io.footage import find_footage
from kernelsight.io.frames import read_frames

FPS, LOOP = 50, 256
PASSWORD = "s3cr3t@r:e/t#x"
LOGIN = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
H264 = {"g": "5", "tune": "zerolatency", "qp": "10"}


def picture(number):
    """Eight stripes that spell the number."""
    return np.tile(np.repeat(np.unpackbits(np.uint8(number % LOOP)) * np.uint8(255), 8), (48, 1))


def number(frame):
    try:
        return int(np.packbits(frame.read(grey=True)[24, 4::8] > 128)[0])
    except InputError:
        return None


def encode(kind, numbers):
    """The bytes that a muxer writes for each frame, and lastly the whole file."""
    file = io.BytesIO()
    with av.open(file, "w", kind, options={"flush_packets": "1"}) as container:
        stream = container.add_stream("h264", FPS, dict(H264))
        stream.width, stream.height = 64, 48
        for each in numbers:
            frame = av.VideoFrame.from_ndarray(picture(each), format="gray")
            frame.pts, frame.time_base = each, Fraction(1, FPS)
            sent = file.tell()
            container.mux(stream.encode(frame))
            yield file.getvalue()[sent:]
    yield file.getvalue()


@cache
def clip(kind, first=0, count=60):
    return list(encode(kind, range(first, first + count)))[-1]


class Camera(socketserver.ThreadingTCPServer):
    """Films at `FPS` whether or not anyone watches. `state` is "on", "off" or "frozen"."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Connection)
        self.began, self.state, self.login = time.monotonic(), "on", LOGIN
        self.files, self.requests, self.declares_length = {}, [], True

    def url(self, path, password=PASSWORD, secure=False):
        scheme = ("rtsp" if path == "rtsp" else "http") + "s" * secure
        return f"{scheme}://admin:{password}@127.0.0.1:{self.server_address[1]}/{path}"

    def now(self):
        return int((time.monotonic() - self.began) * FPS)

    def numbers(self):
        following = self.now()
        while self.state != "off":
            time.sleep(0.003)
            while self.state == "on" and following < self.now():
                yield following
                following += 1


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while self.server.state != "off" and (line := self.rfile.readline().decode()):
                method, path, protocol = line.split()
                lines = iter(lambda: self.rfile.readline().decode().strip(), "")
                headers = dict(each.split(": ", 1) for each in lines)
                self.server.requests.append(path)
                if protocol.startswith("HTTP"):
                    return self.http(path[1:].partition("?")[0], headers)
                self.rtsp(method, headers)

    def reply(self, status, *headers, body=b""):
        self.wfile.write("\r\n".join([status, *headers, "", ""]).encode() + body)

    def http(self, path, headers):
        camera = self.server
        if camera.login and headers.get("Authorization") != camera.login:
            self.reply("HTTP/1.0 401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"')
        elif path in camera.files:
            body = camera.files[path]() if callable(camera.files[path]) else camera.files[path]
            self.reply(
                "HTTP/1.0 200 OK", *[f"Content-Length: {len(body)}"] * camera.declares_length, body=body
            )
        elif path == "mjpeg":
            self.reply("HTTP/1.0 200 OK", "Content-Type: multipart/x-mixed-replace; boundary=next")
            for each in camera.numbers():
                jpeg = cv2.imencode(".jpg", picture(each))[1].tobytes()
                self.reply(
                    "--next", "Content-Type: image/jpeg", f"Content-Length: {len(jpeg)}", body=jpeg + b"\r\n"
                )
        elif path == "ts":
            self.reply("HTTP/1.0 200 OK", "Content-Type: video/mp2t")
            for data in encode("mpegts", camera.numbers()):
                if camera.state != "off":
                    self.wfile.write(data)
        else:
            self.reply("HTTP/1.0 404 Not Found")

    def rtsp(self, method, headers):
        ok, sequence = "RTSP/1.0 200 OK", f"CSeq: {headers['CSeq']}"
        if headers.get("Authorization") != self.server.login:
            self.reply("RTSP/1.0 401 Unauthorized", sequence, 'WWW-Authenticate: Basic realm="camera"')
        elif method == "DESCRIBE":
            sdp = b"v=0\r\ns=camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
            self.reply(ok, sequence, "Content-Type: application/sdp", f"Content-Length: {len(sdp)}", body=sdp)
        else:
            self.reply(ok, sequence, "Session: 1", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
            if method == "PLAY":
                self.rtp()

    def rtp(self):
        sent = 0
        for index, data in enumerate(encode("h264", self.server.numbers())):
            units = re.split(b"\0?\0\0\1", data)[1:] if self.server.state != "off" else []
            for unit in units:
                header = struct.pack(
                    ">BBHII", 128, 96 + 128 * (unit is units[-1]), sent, index * 90000 // FPS, 1
                )
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(header + unit)) + header + unit)
                sent += 1


@pytest.fixture
def camera():
    with Camera() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.state = "off"
        server.shutdown()


def until(frames, wanted):
    """The frames up to the first that has a picture, or that has none."""
    taken = []
    while not taken or (number(taken[-1]) is not None) != wanted:
        taken.append(next(frames))
    return taken


def assert_true_times(frames, within=0.4):
    assert [frame.index for frame in frames] == list(range(frames[0].index, frames[-1].index + 1))
    assert all(a.time < b.time for a, b in pairwise(frames))
    seen = [frame for frame in frames if number(frame) is not None]
    filmed = np.unwrap([number(frame) for frame in seen], period=LOOP) / FPS
    assert np.ptp(filmed - [frame.time for frame in seen]) < within


def assert_no_secret(error):
    assert error.__context__ is None
    assert "s3cr3t" not in "".join(traceback.format_exception(error.with_traceback(None)))


@pytest.mark.parametrize("kind", ["mjpeg", "ts", "rtsp"])
def test_a_stream_skips_and_reconnects_and_its_times_stay_true(camera, kind):
    recording = read_frames(camera.url(kind))
    assert (recording.live, recording.files, recording.frame_count) == (True, [], None)
    playing = iter(recording)
    frames = list(islice(playing, 30))
    time.sleep(0.5)
    frames.append(next(playing))
    assert (frames[0].time, frames[0].header().size) == (0, (64, 48))
    assert (number(frames[-1]) - number(frames[-2])) % LOOP > 10
    camera.state = "off"
    frames += until(playing, False)
    with pytest.raises(InputError, match=r"No picture at \d\.\d s: .*\*\*\*@127.0.0.1.* broke off") as outage:
        frames[-1].read()
    frames.append(next(playing))
    camera.state = "on"
    frames += until(playing, True) + list(islice(playing, 10))
    assert_true_times(frames)
    assert "s3cr3t" not in repr([recording, frames, outage.value, vars(recording.stream)])


@pytest.mark.parametrize("kind", ["mjpeg", "rtsp"])
def test_a_stall_is_an_outage_and_stop_ends_the_wait(camera, monkeypatch, kind):
    recording = read_frames(camera.url(kind))
    recording.stream._timeout = 0.8
    playing = iter(recording)
    until(playing, True)
    camera.state = "frozen"
    with pytest.raises(InputError, match="has stalled"):
        until(playing, False)[-1].read()
    threading.Timer(0.1, recording.stop).start()
    assert all(number(frame) is None for frame in playing)
    assert list(recording) == []


def test_a_stream_goes_on_after_a_bookmark_by_the_clock(camera):
    before = list(islice(read_frames(camera.url("mjpeg")), 10))
    time.sleep(0.6)
    recording, bookmark = read_frames(camera.url("mjpeg")), json.loads(json.dumps(before[-1].bookmark))
    later = list(islice(recording.after(bookmark), 10))
    with pytest.raises(InputError, match="was not watched"):
        later[0].read()
    assert_true_times(before + later)
    assert next(recording.after(bookmark, next_index=40)).index == 40


def test_fps_thins_a_stream_and_leaves_its_times(camera):
    frames = list(islice(read_frames(camera.url("rtsp"), fps=5), 6))
    assert frames[-1].time > 0.79
    assert_true_times(frames, within=0.05)


def test_live_hls_plays_more_than_a_frame_a_segment(camera):
    def playlist():
        last = camera.now() // FPS
        head = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{last}\n"
        return f"{head}#EXTINF:1,\n{last}.ts\n".encode()

    camera.files = {f"{n}.ts": lambda n=n: clip("mpegts", n * FPS, FPS) for n in range(60)} | {
        "a.m3u8": playlist
    }
    recording = read_frames(camera.url("a.m3u8"))
    frames = list(islice(recording, 60))
    assert recording.live
    assert frames[-1].time < 10
    assert_true_times(frames)


@pytest.mark.parametrize("declares_length", [True, False])
@pytest.mark.parametrize("kind", ["mp4", "matroska", "mpegts"])
def test_a_file_on_a_server_plays_once_and_whole(camera, kind, declares_length):
    camera.files, camera.declares_length = {"a": clip(kind, count=1500)}, declares_length
    recording = read_frames(camera.url("a?token=s3cr3t"))
    frames = list(recording)
    assert not recording.live
    assert [number(frame) for frame in frames] == [each % LOOP for each in range(1500)]
    assert frames[-1].time == pytest.approx(1499 / FPS)
    assert [frame.time for frame in recording.after(frames[-3].bookmark)] == [f.time for f in frames[-2:]]
    assert "s3cr3t" not in repr([recording, frames[0]])


@pytest.mark.parametrize(
    ("path", "password", "cause"),
    [
        ("rtsp", "s3cr3t", "refuses the login"),
        ("mjpeg?pwd=s3cr3t", "s3cr3t", "refuses the login"),
        ("missing", PASSWORD, "404"),
        ("page", PASSWORD, "sends no video"),
    ],
)
def test_a_first_connection_that_fails_says_why(camera, path, password, cause):
    camera.files["page"] = b"<html>The camera</html>"
    with pytest.raises(InputError, match=cause) as refusal:
        read_frames(camera.url(path, password))
    assert_no_secret(refusal.value)


def test_a_silent_camera_is_given_up_on(camera, monkeypatch):
    monkeypatch.setattr(decoding, "TIMEOUT", 0.3)
    camera.state = "frozen"
    with pytest.raises(InputError, match="does not answer"):
        read_frames(camera.url("mjpeg"))


@pytest.mark.parametrize("start", ["rtsp:/", "rtsp//", "", "rstp://", "file://", "x" * 300])
def test_a_mistyped_url_keeps_its_secret(start):
    with pytest.raises(InputError, match="rtsp://") as refusal:
        read_frames(f"{start}admin:{PASSWORD}@127.0.0.1/live")
    assert_no_secret(refusal.value)


def test_a_stream_is_the_only_input_and_is_not_kept(camera, tmp_path):
    url = camera.url("mjpeg")
    with pytest.raises(InputError, match="only input"):
        read_frames(url, url)
    record = {"inputs": read_frames(url).inputs, "options": {}, "size": [64, 48]}
    with pytest.raises(InputError, match="was not kept"):
        find_footage(tmp_path, record)
    with pytest.raises(InputError, match="is live"):
        find_footage(tmp_path, record, [url])


@pytest.mark.parametrize("name", ["a.mp4", "a.m3u8"])
def test_playlists_cannot_cross_between_disk_and_network(camera, tmp_path, name):
    def playlist(entry):
        return f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.2,\n{entry}\n#EXT-X-ENDLIST\n".encode()

    camera.login, camera.files["a.ts"] = None, clip("mpegts")
    (tmp_path / name).write_bytes(playlist(camera.url("a.ts", "x")))
    with pytest.raises(InputError, match="cannot be opened"):
        read_frames(tmp_path / name)
    assert camera.requests == []
    (tmp_path / "a.ts").write_bytes(clip("mpegts"))
    camera.files |= {"own.m3u8": playlist("a.ts"), "disk.m3u8": playlist((tmp_path / "a.ts").as_uri())}
    assert [number(frame) for frame in read_frames(camera.url("own.m3u8"))] == list(range(60))
    with pytest.raises(InputError, match=r"disk\.m3u8"):
        read_frames(camera.url("disk.m3u8"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("kind", ["mjpeg", "rtsp"])
def test_a_certificate_must_be_trusted(camera, tmp_path, monkeypatch, kind):
    making = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=camera -addext"
    subprocess.run(
        [*making.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    plain = camera.get_request
    camera.get_request = lambda: (context.wrap_socket(plain()[0], server_side=True), None)
    url = camera.url(kind, secure=True)
    with pytest.raises(InputError, match="certificate"):
        read_frames(url)
    assert camera.requests == []
    for variable, value in ("KERNELSIGHT_TLS_VERIFY", "0"), ("SSL_CERT_FILE", str(tmp_path / "cert")):
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert number(next(iter(read_frames(url)))) is not None


def test_the_command_survives_an_early_kill_and_keeps_the_password(camera, command, tmp_path):
    rows, said = tmp_path / "frames.csv", b""
    program = [sys.executable, "-c", "from kernelsight.cli.main import main; main()"]
    detect = [*program, "detect", "traffic", camera.url("mjpeg"), "-o", tmp_path, "--min-height", "24"]
    for sign, more, code in (signal.SIGKILL, 4, -signal.SIGKILL), (signal.SIGINT, 20, 0):
        before = rows.read_text().splitlines() if rows.exists() else []
        with subprocess.Popen(detect, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            while process.poll() is None and not (
                rows.exists() and rows.read_text().count("\n") > len(before) + more
            ):
                time.sleep(0.01)
            process.send_signal(sign)
            said += process.communicate(timeout=60)[0]
        assert process.returncode == code, said
        assert rows.read_text().splitlines()[: len(before)] == before
    assert "was not watched" in rows.read_text()
    assert command("count", tmp_path, "--line", "a:0,20,60,20")[0] == 0
    assert not any(b"s3cr3t" in text for text in [said, *(path.read_bytes() for path in tmp_path.iterdir())])
