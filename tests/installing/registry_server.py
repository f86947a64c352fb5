"""A registry of agents on loopback, and archives to put in it."""

import contextlib
import io
import json
import stat
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def entry(id, **distribution):
    about = {"name": id.title(), "description": "Writes code", "license": "MIT"}
    return {"id": id, "version": "1.2.3", **about, "distribution": distribution}


def tar_of(*members, compression="gz"):
    """Pack pairs of a name and its bytes, or triples of a name, a type and a link's target."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, *rest in members:
            info, content = tarfile.TarInfo(name), b""
            if len(rest) == 2:
                info.type, info.linkname = rest
            else:
                content, info.size, info.mode = rest[0], len(rest[0]), 0o4777
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def zip_of(*members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, *rest in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = (stat.S_IFLNK if len(rest) == 2 else stat.S_IFREG | 0o4777) << 16
            archive.writestr(info, rest[-1])
    return packed.getvalue()


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {}  # Each path's bytes, or the URL that it redirects to.
        self.url = self.add("/registry.json", b"")

    def add(self, path, content):
        self.files[path] = content
        return f"http://127.0.0.1:{self.server_port}{path}"

    def lists(self, *entries):
        index = {"version": "1.0.0", "agents": entries, "extensions": []}
        self.add("/registry.json", json.dumps(index).encode())


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        found = self.server.files.get(self.path)
        self.send_response({bytes: 200, str: 302}.get(type(found), 404))
        if isinstance(found, str):
            self.send_header("location", found)
        self.end_headers()
        if isinstance(found, bytes):
            self.wfile.write(found)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=(0.01,), daemon=True).start()
        yield registry
        registry.shutdown()
