"""Take a picture for the manual from an executed notebook.

python scripts/gallery_pictures.py build/mnist.ipynb docs/images/gallery-mnist.png
"""

import argparse
import base64
import io

import nbformat
from PIL import Image


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("notebook")
    parser.add_argument("picture")
    parser.add_argument("--index", type=int, default=0, help="which of the notebook's pictures, from 0")
    arguments = parser.parse_args()

    cells = nbformat.read(arguments.notebook, as_version=4).cells
    shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    pictures = [data["image/png"] for data in shown if "image/png" in data]
    if arguments.index >= len(pictures):
        parser.error(f"{arguments.notebook} has {len(pictures)} pictures. Was it executed?")
    picture = Image.open(io.BytesIO(base64.b64decode(pictures[arguments.index])))
    picture.convert("RGB").quantize(128).save(arguments.picture, optimize=True)


if __name__ == "__main__":
    main()
