import random
from urllib.parse import quote, unquote, urlsplit

import pytest

from kernelsight.io.urls import Url, hide_secrets


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("rtsp://admin:pw@cam:554/1", "rtsp://***@cam:554/1"),
        (" RTSP://key@10.0.0.2/a\n", "rtsp://***@10.0.0.2/a"),
        ("http://cam/v.cgi?user=a&pwd=b&c=d&channel=2", "http://cam/v.cgi?user=***&channel=2"),
        ("http://cam/v?channel=1&subtype=0", "http://cam/v?channel=1&subtype=0"),
        ("http://cam/v?abc123", "http://cam/v?***"),
        ("rtsp://cam/user=a_password=b_channel=1_stream=0.sdp", "rtsp://cam/user=***_channel=1_stream=0.sdp"),
        ("http://10.0.0.2:80/v?password=a@b", "http://10.0.0.2:80/v?password=***"),
        ("http://cam:80/v?password=a@b", "http://***"),
        ("http://cam/clip@2x.mp4", "http://cam/clip@2x.mp4"),
        ("rtsp:/admin:pw@cam/1", "rtsp:/***@cam/1"),
        ("admin:pw@cam/1", "***@cam/1"),
        ("data/day=3/a@b.mp4", "data/day=3/a@b.mp4"),
        (r"C:\me@work\a.mp4", r"C:\me@work\a.mp4"),
    ],
)
def test_what_is_shown(typed, shown):
    assert hide_secrets(typed) == shown
    assert hide_secrets(shown) == shown


@pytest.mark.parametrize("host", ["10.0.0.2:554", "cam.example", "cam", "[::1]:8554"])
def test_any_password_reaches_the_camera_and_nothing_else(host):
    choose = random.Random(0)
    for _ in range(300):
        password = "".join(choose.choices(["Q", "Z", "7", "é", *"@:/#?&=+ ]["], k=choose.randint(1, 9)))
        for typed in password, quote(password, safe=""):
            url = Url.parse(f"rtsp://admin:{typed}@{host}/live")
            parts = urlsplit(url.target)
            assert (unquote(parts.password), parts.netloc.rpartition("@")[2]) == (password, host)
            shown = repr(url)
            for start in "rtsp:/admin:", "rtsp//admin:", "admin:", "rstp://admin:":
                shown += hide_secrets(f"{start}{typed}@{host}/live")
            for start in "http://", "http:/", "":
                shown += hide_secrets(f"{start}{host}/live?user=admin&password={typed}")
            assert not set(shown) & set("QZ7é"), (password, shown)
