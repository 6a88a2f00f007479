// A camera's picture, before and after, and how old it is.

import { onSlide } from "./elements.js";
import { request } from "./service.js";
import { percent } from "./words.js";

const INTERVAL_MS = 100;
const RETRY_MS = 1000;
// A picture that has just come into view gets this long to be replaced before its age counts.
const GRACE_MS = 700;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Picture {
  constructor(element, path) {
    this.element = element;
    this.path = path;
    this.canvas = element.querySelector("canvas");
    this.split = element.querySelector(".split");
    this.takenAt = this.inViewSince = null;
    onSlide(this.split, () => this.draw());
  }

  // The next picture is asked for only once the last has arrived, so a slow link builds up no delay.
  async follow() {
    while (this.element.isConnected) {
      const pause = sleep(INTERVAL_MS);
      this.inViewSince = this.isInView() ? (this.inViewSince ?? performance.now()) : null;
      // It is marked while still out of view, so that it never shows as live before it is replaced.
      if (this.inViewSince === null) this.element.classList.add("outdated");
      if (this.inViewSince !== null) await this.fetch().catch(() => sleep(RETRY_MS));
      await pause;
    }
    this.clear();
  }

  isInView() {
    const { top, bottom } = this.element.getBoundingClientRect();
    const dialog = document.querySelector("dialog[open]");
    return !document.hidden && bottom > 0 && top < innerHeight && (!dialog || dialog.contains(this.element));
  }

  // In seconds. With no picture, it is how long one has been missing.
  get age() {
    return (performance.now() - (this.takenAt ?? this.inViewSince)) / 1000;
  }

  // One that nobody can see is not fetched, so its age means nothing.
  isOlderThan(seconds) {
    return this.inViewSince !== null && performance.now() - this.inViewSince > GRACE_MS && this.age > seconds;
  }

  async fetch() {
    const response = await request(`${this.path}.jpg${this.element.closest("dialog") ? "?full" : ""}`);
    if (response.status === 204) return;
    const takenAt = performance.now() - 1000 * response.headers.get("Picture-Age");
    const pair = await createImageBitmap(await response.blob());
    this.pair?.close();
    Object.assign(this, { pair, takenAt });
    this.element.classList.remove("outdated");
    this.draw();
  }

  clear() {
    this.pair?.close();
    this.pair = this.takenAt = this.inViewSince = null;
    this.canvas.getContext("2d").clearRect(0, 0, this.canvas.width, this.canvas.height);
  }

  draw() {
    const share = this.split.value / 100;
    this.element.style.setProperty("--split", percent(share));
    if (!this.pair) return;
    const [width, height] = [this.pair.width / 2, this.pair.height];
    if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, { width, height });
    this.element.closest("section").style.setProperty("--aspect", width / height);
    const context = this.canvas.getContext("2d");
    const split = Math.round(share * width);
    context.drawImage(this.pair, -width, 0);
    context.drawImage(this.pair, 0, 0, split, height, 0, 0, split, height);
  }
}
