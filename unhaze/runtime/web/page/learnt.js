// What the alarm has learnt of a camera, beside what the camera sees now.

import { onSingleClick, write } from "./elements.js";
import { request } from "./service.js";
import { percent } from "./words.js";

export class LearntView {
  constructor(element, path) {
    this.part = (selector) => element.querySelector(selector);
    this.path = path;
    const button = this.part(".relearn");
    onSingleClick(button, () => (this.isAsking ? this.relearn() : this.ask(true)));
    button.onblur = () => this.ask(false);
  }

  // A day's learning is at stake, so it takes a second press.
  ask(isAsking) {
    this.isAsking = isAsking;
    write(this.part(".relearn"), isAsking ? "Yes, forget this view" : "Learn again");
  }

  async relearn() {
    this.ask(false);
    await request(`${this.path}/view`, { method: "DELETE" }).catch(() =>
      write(this.part(".relearn"), "No answer; learn again"),
    );
  }

  show(camera) {
    write(this.part(".method"), explain(camera));
    if (camera.fog && this.part("figure").closest("dialog")) {
      this.fetching ??= this.fetch()
        .catch(() => (this.part("figure").hidden = true))
        .finally(() => (this.fetching = null));
    } else {
      this.part("figure").hidden = true;
    }
  }

  // An image element could not send the token by itself.
  async fetch() {
    const response = await request(`${this.path}/view.jpg`);
    if (response.status !== 204) {
      const bytes = Array.from(new Uint8Array(await response.arrayBuffer()), (byte) => String.fromCharCode(byte));
      this.part("img").src = `data:image/jpeg;base64,${btoa(bytes.join(""))}`;
    }
    this.part("figure").hidden = response.status === 204;
  }
}

function explain({ method, moving, learnt }) {
  if (method === "learnt view") return "The reading is the share of this view's edges that is missing now.";
  if (moving) return "The camera is moving, so the network gives the reading.";
  return `${percent(learnt)} learnt. It takes a day, and until then the network gives the reading.`;
}
