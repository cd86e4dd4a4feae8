from http.server import SimpleHTTPRequestHandler

import pytest

from tests.catalog.kit import serving


@pytest.fixture
def web(tmp_path):
    """The URL of the test's folder. Paths under /private need the query ``sig=SECRET``."""

    class Files(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path)

        def do_GET(self):
            if self.path.startswith("/private") and not self.path.endswith("?sig=SECRET"):
                self.send_error(403)
            else:
                super().do_GET()

        def log_message(self, *arguments):
            pass

    with serving(Files) as url:
        yield url
