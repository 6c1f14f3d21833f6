"""Running a script in a page, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync", "--dump-dom"]
if hasattr(os, "geteuid") and os.geteuid() == 0:
    FLAGS.append("--no-sandbox")

needs_browser = pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on the PATH")


def run_in_page(page, script):
    """What the body of this function returns. It runs in a copy of the page, which must raise no error."""
    watch = "<script>const errors = []; addEventListener('error', (event) => errors.push(event.message));</script>"
    run = f"""<script>
    const all = (selector) => [...document.querySelectorAll(selector)];
    let result = null;
    try {{ result = (() => {{ {script} }})(); }} catch (error) {{ errors.push(error.stack); }}
    document.documentElement.textContent = `RESULT${{JSON.stringify([errors, result])}}END`;
    </script>"""
    copy = page.with_name("probed.html")
    copy.write_text(page.read_text("utf-8").replace("<head>", f"<head>{watch}") + run, "utf-8")
    command = [BROWSER, *FLAGS, f"--user-data-dir={page.parent / 'profile'}", copy.resolve().as_uri()]
    said = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    errors, result = json.loads(html.unescape(re.search("RESULT(.*)END", said, re.DOTALL)[1]))
    assert not errors
    return result
