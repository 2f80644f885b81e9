"""Adds the README, the changelog and the examples to the site, though they lie outside docs/.

Links are written for the repository. Here they are pointed at the pages that those files become.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
EXAMPLES = [f"examples/{path.name}" for path in sorted(ROOT.glob("examples/*.py"))]
PAGE_OF = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
PAGE_OF |= {path: path.removesuffix(".py") + ".md" for path in EXAMPLES}
SOURCE_OF = {page: path for path, page in PAGE_OF.items()}
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path, page in PAGE_OF.items():
        text = (ROOT / path).read_text(encoding="utf-8")
        if path in EXAMPLES:
            text = f"# {path}\n\n```python\n{text}```\n"
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    source = SOURCE_OF.get(page.file.src_uri, f"docs/{page.file.src_uri}")
    if source in EXAMPLES:
        return markdown

    def on_the_site(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
        return PAGE_OF.get(path, path.removeprefix("docs/"))

    return RELATIVE_LINK.sub(on_the_site, markdown)
