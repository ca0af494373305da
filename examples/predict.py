"""Draw what a model saved by train.py finds in any image, tiled as in training.

python examples/predict.py weights.pt photo.jpg -o found.png
"""

import click
import torch
from PIL import Image, ImageDraw, ImageOps
from train import Detector

import yolo_encode as ye


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("weights", type=click.Path(exists=True, dir_okay=False))
@click.argument("image", type=click.Path(exists=True, dir_okay=False))
@click.option("-o", "--output", default="found.png")
@click.option("--min-score", default=0.25)
def main(weights: str, image: str, output: str, min_score: float) -> None:
    saved = torch.load(weights, map_location="cpu")
    recipe = ye.Recipe.from_json(saved["recipe"])
    model = Detector(recipe)
    model.load_state_dict(saved["weights"])
    (found,) = recipe.predict(model, image, min_score=min_score)

    with Image.open(image) as file:
        drawing = (ImageOps.exif_transpose(file) if recipe.exif == "apply" else file).convert("RGB")
    pen, width = ImageDraw.Draw(drawing), max((recipe.tile or max(drawing.size)) // 300, 1)
    for box, label, score in zip(*(column.tolist() for column in found), strict=True):
        text = f"{recipe.classes[label]} {score:.2f}"
        pen.rectangle(box, outline="red", width=width)
        corner = box[0], max(box[1] - 13 * width, 0)  # above the box, so as not to hide a small one
        pen.text(corner, text, font_size=10 * width, stroke_width=width, stroke_fill="red")
        print(text, [round(side) for side in box])
    drawing.save(output)


if __name__ == "__main__":
    main()
