"""Gathers the pages of the site in build/site-source, for `make docs` to build.

The pages keep their places in the repository, so the links between them need no change. A link to any other
file or folder gets a page that shows it. The API reference gets a page for each package that has exports.
"""

import re
import shutil
import sys
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "build/site-source"
IMAGES = {".png", ".svg"}
LANGUAGES = {".py": "python", ".toml": "toml", ".yaml": "yaml", ".json": "json"}
# Code comes first, so that what looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(r"(?s)```.*?```|`[^`\n]*`|\]\((?!\w+:|#)(?P<path>[^)#\s]+)")


def write(name: Path, text: str) -> None:
    (SOURCE / name).parent.mkdir(parents=True, exist_ok=True)
    (SOURCE / name).write_text(text, encoding="utf-8")


def page_name(path: Path) -> Path:
    """Where the site has this file or folder of the repository."""
    name = path.relative_to(ROOT)
    if path.is_dir():
        return name / "README.md"
    if path.suffix in {".md", *IMAGES}:
        return name
    return name.with_name(f"{name.name.lstrip('.')}.md")


def markdown_for(path: Path) -> str:
    title = f"# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        if (path / "README.md").exists():
            return markdown_for(path / "README.md")
        names = sorted(item.name for item in path.iterdir() if not item.name.startswith((".", "__pycache__")))
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    try:
        text = path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        return f"{title}This file is not text. You will find it in the repository.\n"
    if path.suffix == ".md":
        return text
    return f"{title}``````{LANGUAGES.get(path.suffix, 'text')}\n{text}\n``````\n"


def gather(path: Path) -> None:
    """Add a file or folder to the site, with all that it links to."""
    name = page_name(path)
    if (SOURCE / name).exists():
        return
    write(name, "")  # Pages may link to each other in a circle.
    if path.suffix in IMAGES:
        shutil.copyfile(path, SOURCE / name)
        return

    def follow(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = (ROOT / name.parent / match["path"]).resolve()
        if not target.exists() or not target.is_relative_to(ROOT):
            sys.exit(f"{name} links to {match['path']}, which is not in the repository.")
        gather(target)
        return "](" + "../" * len(name.parent.parts) + page_name(target).as_posix()

    text = markdown_for(path)
    is_prose = path.is_dir() or path.suffix == ".md"
    write(name, CODE_OR_LINK.sub(follow, text) if is_prose else text)


def entry_for(package: griffe.Module, name: str) -> str:
    """What a constructor assigns to an attribute is private code, so it is left out."""
    export = package[name]
    has_constructor = export.is_class and "__init__" in export.members
    options = "    options: {show_attribute_values: false}\n" if has_constructor else ""
    return f"::: {package.path}.{name}\n{options}\n"


def write_reference() -> list[str]:
    """Write a page for each package, and list them all on docs/api.md. Returns the exports' full names."""
    top = griffe.load("surefoot", search_paths=[ROOT / "src"])
    packages = [top, *(module for _, module in sorted(top.modules.items()) if module.exports)]
    index, exports = (SOURCE / "docs/api.md").read_text(encoding="utf-8"), []
    for package in packages:
        names = sorted(map(str, package.exports), key=str.lower)
        page = f"reference/{package.path}.md"
        entries = "".join(entry_for(package, name) for name in names)
        write(Path("docs", page), f"# {package.path}\n\n{package.docstring.value}\n\n{entries}")
        links = ", ".join(f"[`{name}`][{package.path}.{name}]" for name in names)
        index += f"\n## [{package.path}]({page})\n\n{links}\n"
        exports += [f"{package.path}.{name}" for name in names]
    write(Path("docs/api.md"), index)
    return exports


def main() -> None:
    shutil.rmtree(SOURCE, ignore_errors=True)
    images = [path for path in ROOT.glob("docs/images/*") if path.suffix in IMAGES]
    pages = sorted(ROOT.glob("docs/*.md"))
    menu = (ROOT / "zensical.toml").read_text(encoding="utf-8")
    if missing := [page.name for page in pages if f'"docs/{page.name}"' not in menu]:
        sys.exit(f"Add {', '.join(missing)} to the nav in zensical.toml.")
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *pages, *images]:
        gather(path)
    print(f"The reference has {len(write_reference())} exports.")


if __name__ == "__main__":
    main()
