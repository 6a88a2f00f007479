// Placing and deleting a camera's landmarks, and which of them the alarm sees.

import { mark, onSingleClick } from "./elements.js";
import { List } from "./list.js";
import { distance } from "./words.js";

export class Landmarks {
  // `save` takes all landmarks, and resolves to whether the service took them.
  constructor(card, pad, save) {
    Object.assign(this, { card, pad, save });
    this.part = (selector) => card.querySelector(`.landmarks ${selector}`);
    this.list = new List(this.part(".list"), "landmark", save, () => this.draw());
    this.seen = [];
    this.at = null; // of the new one
    this.keys = { Enter: () => this.pick() };
    onSingleClick(this.part(".add"), () => this.pad.open(this));
    this.part(".cancel").onclick = () => this.end();
    this.part("form").onsubmit = (event) => {
      event.preventDefault();
      this.finish();
    };
    this.part("form").onkeydown = (event) => {
      if (event.key !== "Escape") return;
      event.preventDefault(); // It would close the full-size view.
      this.end();
    };
  }

  show({ landmarks, landmarks_seen: seen }) {
    this.seen = seen.length === landmarks.length ? seen : [];
    this.list.show(landmarks);
    this.draw();
  }

  pick() {
    this.at = this.pad.cursor;
    this.draw();
    this.part(".metres").focus();
  }

  end() {
    this.at = null;
    this.part("form").reset();
    this.pad.close();
    this.draw();
    this.part(".add").focus();
  }

  async finish() {
    if (!this.at || this.saving) return;
    this.saving = true;
    const landmark = { at: this.at, metres: this.part(".metres").valueAsNumber, lamp: this.part(".lamp").checked };
    if ((await this.save([...this.list.items, landmark])) && this.at) this.end();
    this.saving = false;
  }

  draw() {
    const pins = this.list.entries.map(([number, { at, metres }], index) => {
      const pin = mark(`${number}: ${distance(metres)}${this.seen[index] === false ? ", lost" : ""}`, at);
      pin.dataset.seen = this.seen[index] ?? null;
      return pin;
    });
    this.card.querySelector(".pins").replaceChildren(...pins, ...(this.at ? [mark("New", this.at)] : []));
    const isActive = this.pad.editor === this;
    this.part("form").hidden = !isActive;
    this.part("form").parentNode.classList.toggle("active", isActive);
    this.part(".add").parentNode.hidden = isActive;
    this.part(".keep").disabled = !this.at;
  }
}
