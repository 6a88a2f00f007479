// A cursor on the picture, moved by a pointer or the keyboard, for one editor at a time.

import { isDrag } from "./elements.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const [STEP, FINE_STEP] = [0.05, 0.005];
// A pointer cannot hit the very edge, so a place this near it lies on it.
const SNAP = 0.015;

const within = (share) => Math.round(1000 * Math.min(1, Math.max(0, share))) / 1000;
const snapped = (share) => (share < SNAP ? 0 : share > 1 - SNAP ? 1 : share);

export class Pad {
  constructor(card) {
    this.card = card;
    this.element = card.querySelector(".pad");
    this.editor = null;
    this.dragFrom = null; // while the pointer drags
    this.element.onpointerdown = (event) => this.press(event);
    this.element.onpointermove = (event) => this.point(event);
    this.element.onpointerup = (event) => this.release(event);
    this.element.onpointercancel = () => (this.pressed = this.dragFrom = null);
    // So that the editor may move the focus on.
    this.element.onmousedown = (event) => event.preventDefault();
    this.element.onkeydown = (event) => this.type(event);
  }

  // An editor has `draw()`, `pick(dragFrom)` and `end()`, and may have more `keys`.
  open(editor) {
    this.editor = editor;
    this.element.hidden = false;
    this.card.classList.add("editing");
    this.moveTo(0.5, 0.5);
    this.element.focus();
  }

  close() {
    this.editor = this.pressed = this.dragFrom = null;
    this.element.hidden = true;
    this.card.classList.remove("editing");
  }

  press(event) {
    if (event.button || !event.isPrimary) return;
    this.element.focus({ preventScroll: true });
    this.element.setPointerCapture(event.pointerId);
    this.point(event);
    this.pressed = { clientX: event.clientX, clientY: event.clientY, at: this.cursor };
  }

  point(event) {
    if (!this.editor || !event.isPrimary) return;
    const box = this.element.getBoundingClientRect();
    this.dragFrom = this.pressed && isDrag(this.pressed, event) ? this.pressed.at : null;
    this.moveTo(snapped((event.clientX - box.left) / box.width), snapped((event.clientY - box.top) / box.height));
  }

  release(event) {
    if (!this.pressed || !event.isPrimary) return;
    this.point(event);
    const from = this.dragFrom;
    this.pressed = this.dragFrom = null;
    this.editor.pick(from);
  }

  type(event) {
    const actions = { " ": () => this.editor.pick(null), Escape: () => this.editor.end(), ...this.editor.keys };
    const [arrow, step] = [ARROWS[event.key], event.shiftKey ? FINE_STEP : STEP];
    if (arrow) this.moveTo(...this.cursor.map((share, axis) => share + step * arrow[axis]));
    else if (actions[event.key]) actions[event.key]();
    else return;
    event.preventDefault();
  }

  moveTo(x, y) {
    this.cursor = [within(x), within(y)];
    const [left, top] = this.cursor.map((share) => `${100 * share}%`);
    Object.assign(this.element.querySelector(".cursor").style, { left, top });
    this.editor.draw();
  }
}
