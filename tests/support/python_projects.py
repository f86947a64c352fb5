"""A Python project in a `src` folder, and virtual environments that have it installed editable."""

import subprocess
import sys

from tests.support.repositories import write

# A build backend that needs no network. Its editable wheel has a .pth file and a command.
_BACKEND = """\
import os, zipfile

def build_editable(folder, *_, **__):
    name, info = "shop-1-py3-none-any.whl", "shop-1.dist-info/"
    files = {
        "shop.pth": os.path.abspath("src") + "\\n",
        info + "METADATA": "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\n",
        info + "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        info + "entry_points.txt": "[console_scripts]\\nshop = shop:main\\n",
    }
    files[info + "RECORD"] = "".join(f"{path},,\\n" for path in [*files, info + "RECORD"])
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return name
"""
FILES = {
    ".gitignore": ".venv\n__pycache__\nuv.lock\n",
    "pyproject.toml": (
        '[project]\nname = "shop"\nversion = "1"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    ),
    "backend.py": _BACKEND,
    "src/shop/__init__.py": "from shop.price import PRICE\n\ndef main():\n    print(PRICE)\n",
    "src/shop/price.py": "PRICE = 'old'\n",
}
CHANGED = {"src/shop/price.py": "PRICE = 'newer'\n"}
_VERSION = f"python{sys.version_info.major}.{sys.version_info.minor}"
# As setuptools writes it for a project whose packages are not in one folder.
_FINDER = """\
import sys
from importlib.util import spec_from_file_location
MAPPING = {{'shop': {package!r}}}

class Finder:
    def find_spec(name, *_):
        if name in MAPPING:
            return spec_from_file_location(name, MAPPING[name] + '/__init__.py')

sys.meta_path.append(Finder)
"""


def site_packages(venv):
    return venv / "lib" / _VERSION / "site-packages"


def make_venv(venv, checkout, form="pth"):
    """Make an environment with the project, its command, and a dependency that it lacks."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site, package = site_packages(venv), checkout / "src" / "shop"
    forms = {
        "pth": {"shop.pth": f"{package.parent}\n"},
        "finder": {
            "__editable__.shop-1.pth": "import __editable___shop_1_finder\n",
            "__editable___shop_1_finder.py": _FINDER.format(package=str(package)),
        },
    }
    write(site, {"dependency.py": "", **forms.get(form, {})})
    if form == "link":
        (site / "shop").symlink_to(package)
    write(venv, {"bin/shop": f"#!{venv}/bin/python\nimport dependency, shop\nshop.main()\n"})
    (venv / "bin/shop").chmod(0o755)
    return venv


def contents(venv):
    """Return all that is in an environment, without caches."""
    files = (path for path in venv.rglob("*") if "__pycache__" not in path.parts)
    return {path: path.read_bytes() for path in files if path.is_file() and not path.is_symlink()}
