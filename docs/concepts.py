"""Draw concepts.png from the sample data: run `python docs/concepts.py` in the repository."""

import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

import yolo_encode as ye

BOX, ANCHOR, CELL = "#c2185b", "#1146a6", "#ffd600"

with tempfile.TemporaryDirectory() as folder:
    ye.build("coco", "sample_data/coco/train.json", Path(folder, "s"), assign="best")
    cache = ye.open(Path(folder, "s"))
    (x1, y1, x2, y2), rows = cache.boxes.xyxy[0], cache.rows([0])
    first_slot = rows.grid.levels[-1].first
    row = rows.table[(rows.label == 1) & (rows.slot >= first_slot)][0]
    image = Image.open("sample_data/images/scene00.png")

cell, anchor = divmod(int(row[0]) - first_slot, 3)
(cell_row, cell_col), (anchor_w, anchor_h) = divmod(cell, 13), cache.anchors[32][anchor]
across, down = 416 / image.width, 416 / image.height
left, top, w, h = x1 * across, y1 * down, (x2 - x1) * across, (y2 - y1) * down
cx, cy = left + w / 2, top + h / 2

figure = Figure((12, 3.3), layout="constrained")
source, view, grid, table = panels = figure.subplots(1, 4, width_ratios=[1.2, 1, 1, 0.75])
titles = ["1. Source: 320 x 240", "2. View: 416x416", "3. Slot: a cell and an anchor", "4. Row"]
for panel, title in zip(panels, titles, strict=True):
    panel.set_title(title, loc="left")
    panel.set_axis_off()
source.imshow(image, extent=(0, image.width, image.height, 0))
source.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=BOX, lw=2))
for panel, alpha in ((view, 1), (grid, 0.45)):
    panel.imshow(image, extent=(0, 416, 416, 0), alpha=alpha)
    panel.add_patch(Rectangle((left, top), w, h, fill=False, color=BOX, lw=2))
    panel.plot(cx, cy, "o", color=BOX, ms=4)
grid.hlines(range(0, 417, 32), 0, 416, "grey", lw=0.5)
grid.vlines(range(0, 417, 32), 0, 416, "grey", lw=0.5)
grid.add_patch(Rectangle((cell_col * 32, cell_row * 32), 32, 32, color=CELL))
corner = cx - anchor_w / 2, cy - anchor_h / 2
grid.add_patch(Rectangle(corner, anchor_w, anchor_h, fill=False, color=ANCHOR, lw=1.5, ls="--"))
grid.text(corner[0], corner[1] - 8, f"anchor {anchor_w:g} x {anchor_h:g}", color=ANCHOR)
names = ["slot", "label", "conf", "tx", "ty", "ln(w / 156)", "ln(h / 198)"]
cells = [[name, f"{round(float(value), 3):g}"] for name, value in zip(names, row, strict=True)]
table.table(cells, cellLoc="left", bbox=(0, 0.05, 1, 0.9))
figure.savefig("docs/concepts.png", dpi=100, metadata={"Software": None})
