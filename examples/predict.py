"""Draw what a model saved by train.py finds in any picture. No store is needed.

python examples/predict.py weights.pt photo.jpg -o found.png
"""

import click
import torch
from PIL import Image, ImageDraw, ImageOps
from train import Detector

import yolo_encode as ye


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("weights", type=click.Path(exists=True, dir_okay=False))
@click.argument("picture", type=click.Path(exists=True, dir_okay=False))
@click.option("-o", "--output", default="found.png")
@click.option("--min-score", default=0.25)
def main(weights: str, picture: str, output: str, min_score: float) -> None:
    saved = torch.load(weights, map_location="cpu")
    recipe = ye.Recipe.from_json(saved["recipe"])
    model = Detector(recipe).eval()
    model.load_state_dict(saved["weights"])

    images, sizes = recipe.prepare([picture])
    with torch.no_grad():
        (found,) = recipe.decode(model(images), sizes, min_score=min_score)

    with Image.open(picture) as file:
        drawing = (ImageOps.exif_transpose(file) if recipe.exif == "apply" else file).convert("RGB")
    pen, thickness = ImageDraw.Draw(drawing), max(max(drawing.size) // 300, 1)
    for box, label, score in zip(*(column.tolist() for column in found), strict=True):
        text = f"{recipe.classes[label]} {score:.2f}"
        pen.rectangle(box, outline="red", width=thickness)
        pen.text(box[:2], text, font_size=10 * thickness, stroke_width=thickness, stroke_fill="red")
        print(text, [round(side) for side in box])
    drawing.save(output)


if __name__ == "__main__":
    main()
