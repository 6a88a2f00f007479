// Drawing and deleting a camera's regions.

import { mark, onSingleClick, shape, write } from "./elements.js";
import { List } from "./list.js";
import { percent } from "./words.js";

export class Regions {
  // `save` takes all regions, and resolves to whether the service took them.
  constructor(card, pad, save) {
    Object.assign(this, { card, pad, save });
    this.part = (selector) => card.querySelector(`.regions ${selector}`);
    this.list = new List(this.part(".list"), "region", save, (marked) => this.draw(marked));
    this.corners = null; // of the region that is being drawn
    this.keys = { Enter: () => this.finish(), Backspace: () => this.undo() };
    onSingleClick(this.part(".draw"), () => this.begin());
    this.part(".save").onclick = () => this.finish();
    this.part(".undo").onclick = () => this.undo();
    this.part(".cancel").onclick = () => this.end();
  }

  begin() {
    this.change([]);
    this.pad.open(this);
  }

  end() {
    this.pad.close();
    this.change(null);
    this.part(".draw").focus();
  }

  pick(dragFrom) {
    const { cursor } = this.pad;
    if (dragFrom && !this.corners.length) {
      this.change(box(dragFrom, cursor));
      this.finish();
    } else if (String(this.corners.at(-1)) !== String(cursor)) {
      this.change([...this.corners, cursor]);
    }
  }

  undo() {
    this.change(this.corners.slice(0, -1));
  }

  change(corners) {
    [this.corners, this.refusal] = [corners, null];
    this.draw();
  }

  // A region that was not saved stays on the picture, to be tried again.
  async finish() {
    if (this.corners.length < 3 || this.saving) return;
    if (crossesItself(this.corners)) {
      this.refusal = "The outline crosses itself. Undo a corner, and go round the region in order.";
      return this.draw();
    }
    this.saving = true;
    if ((await this.save([...this.list.items, this.corners])) && this.corners) this.end();
    this.saving = false;
  }

  draw(marked) {
    const { corners, pad } = this;
    const polygons = this.list.entries.map(([number, points]) => ({ points, class: number === marked ? "marked" : "" }));
    if (corners && pad.cursor) {
      const points = pad.dragFrom && !corners.length ? box(pad.dragFrom, pad.cursor) : [...corners, pad.cursor];
      polygons.push({ points, class: "new" });
    }
    this.card.querySelector(".shapes").replaceChildren(...polygons.map((polygon) => shape("polygon", polygon)));
    const numbers = this.list.entries.map(([number, points]) => mark(number, middle(points)));
    this.card.querySelector(".numbers").replaceChildren(...numbers);
    for (const part of [".hint", ".save", ".undo", ".cancel"]) this.part(part).hidden = !corners;
    for (const part of [".draw", ".list"]) this.part(part).hidden = Boolean(corners);
    this.part("h3").parentNode.classList.toggle("active", Boolean(corners));
    if (!corners || !pad.cursor) return;
    const [x, y] = pad.cursor.map(percent);
    write(this.part(".place"), this.refusal ?? `Corners: ${corners.length}. At ${x} across, ${y} down.`);
    this.part(".place").classList.toggle("refused", Boolean(this.refusal));
    this.part(".save").disabled = corners.length < 3;
  }
}

const box = ([left, top], [right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];
const middle = (points) => [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);

function crossesItself(corners) {
  const sides = corners.map((corner, index) => [corner, corners[(index + 1) % corners.length]]);
  const turn = ([ax, ay], [bx, by], [x, y]) => (bx - ax) * (y - ay) - (by - ay) * (x - ax);
  const parts = ([a, b], [c, d]) => turn(a, b, c) * turn(a, b, d) < 0;
  return sides.some((one) => sides.some((other) => parts(one, other) && parts(other, one)));
}
