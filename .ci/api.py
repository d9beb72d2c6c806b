#!/usr/bin/env python3
"""Print the public API of the crates that users import, as `cargo doc` has described it.

    cargo doc --workspace --no-deps --lib && .ci/api.py target/doc > api.txt

It reads rustdoc's pages, since rustdoc's JSON needs a nightly compiler.
"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

CRATES = ["datafusion_pipes", "datafusion_pipes_server", "dfpipe_cluster"]
# Nobody has to write these, so they can be lost without notice.
AUTO_TRAITS = re.compile(r" !?(Send|Sync) for ")


def text(markup: str) -> str:
    """A declaration on one line."""
    markup = re.sub(r"<summary.*?</summary>|<a [^>]*notable-ty.*?</a>", "", markup, flags=re.DOTALL)
    words = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("</div>", " ").replace("<div", " <div")))
    return re.sub(r"(?<=\() |, (?=\))", "", " ".join(words.split()))


def headers(page: str, section: str, level: str) -> list[str]:
    body = page.partition(f'<div id="{section}-list">')[2].partition('<h2 id="')[0]
    return [text(header) for header in re.findall(f'<{level} class="code-header">(.*?)</{level}>', body, re.DOTALL)]


def describe(page: str) -> Iterator[str]:
    yield from map(text, re.findall(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL))
    yield from sorted(headers(page, "implementations", "h4"))
    yield from sorted(headers(page, "trait-implementations", "h3"))
    yield from filter(AUTO_TRAITS.search, headers(page, "synthetic-implementations", "h3"))


def listing(crate: Path) -> Iterator[str]:
    for path in sorted(re.findall(r'<code>(pub use .*?)</code>', (crate / "index.html").read_text())):
        yield f"{crate.name}: {text(path)}"
    items = re.findall(r'<li><a href="([^"#]+)">([^<]+)</a></li>', (crate / "all.html").read_text())
    for file, name in sorted(items, key=lambda item: item[1]):
        yield f"\n{crate.name}::{name}"
        yield from (f"    {line}" for line in describe((crate / file).read_text()))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    print("\n".join(line for crate in CRATES for line in listing(Path(sys.argv[1]) / crate)))
