import sys

from tools.reference.pages import existing, generate

pages, undocumented = generate()
for path in existing():
    path.unlink()
for path, text in pages.items():
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
sys.exit("\n".join(undocumented) or 0)
