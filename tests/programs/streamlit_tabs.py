"""Opens a Streamlit app in three browsers at once, and waits until each shows its image."""

import contextlib
import sys
from urllib.parse import urlsplit

from chromium import open_page

url = sys.argv[1]
with contextlib.ExitStack() as browsers:
    for _ in range(3):
        page = browsers.enter_context(open_page(urlsplit(url).hostname))
        page.visit(url)
        page.wait_for("document.querySelector('img[src*=media]')?.naturalWidth === 64")
