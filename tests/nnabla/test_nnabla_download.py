import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError

import pytest

from nnrt import NnrtError
from nnrt.nnabla.utils.download import download

CONTENT = bytes(range(256)) * 2000


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/absent.bin":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT) + (self.path == "/cut.bin")))
        self.end_headers()
        self.wfile.write(CONTENT)


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name, value in {"HOME": tmp_path, "USERPROFILE": tmp_path, "no_proxy": "*"}.items():
        monkeypatch.setenv(name, str(value))
    with HTTPServer(("127.0.0.1", 0), Files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_file_is_fetched_once_unless_asked(site, tmp_path):
    with download(f"{site}/data.bin") as file:
        assert file.read() == CONTENT
    (kept := tmp_path / "nnabla_data" / "data.bin").write_bytes(b"mine")
    assert download(f"{site}/data.bin", open_file=False) is None
    assert kept.read_bytes() == b"mine"
    download(f"{site}/data.bin", open_file=False, allow_overwrite=True)
    assert kept.read_bytes() == CONTENT


@pytest.mark.parametrize(("name", "error"), [("cut.bin", NnrtError), ("absent.bin", HTTPError)])
def test_a_failed_download_leaves_the_old_file(site, tmp_path, name, error):
    (path := tmp_path / "old").write_bytes(b"old")
    with pytest.raises(error, match=name):
        download(f"{site}/{name}", path, allow_overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
