import sys
from pathlib import Path

from tools.site.build import BrokenSite, build

ROOT = Path(__file__).parents[2]

try:
    build(ROOT, ROOT / "build")
except BrokenSite as error:
    sys.exit(str(error))
print("Open build/site/index.html. Search needs a server:")
print("    python3 -m http.server --bind 127.0.0.1 --directory build/site")
