// One camera: its state and figures, around its picture, history and controls.

import { Controls } from "./controls.js";
import { write } from "./elements.js";
import { History } from "./history.js";
import { LearntView } from "./learnt.js";
import { Picture } from "./picture.js";
import { request } from "./service.js";
import { duration, fogName, percent, rate, visibility } from "./words.js";

const HISTORY_INTERVAL_MS = 60000;

export class Card {
  constructor(name) {
    // By name, since a reload may give its number to another camera between two requests.
    this.path = `cameras/${encodeURIComponent(name)}`;
    this.element = document.querySelector("template").content.firstElementChild.cloneNode(true);
    this.element.setAttribute("aria-label", name);
    this.part("h2").textContent = name;
    this.picture = new Picture(this.part(".picture"), this.path);
    this.controls = new Controls(this.element, this.path);
    this.history = new History(this.part(".history"));
    this.learnt = new LearntView(this.part(".learnt"), this.path);
    this.historyDue = 0;
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  update(camera, askedAt) {
    if (camera.fog && (camera.fog !== this.camera?.fog || askedAt > this.historyDue)) this.fetchHistory();
    this.camera = camera;
    this.controls.show(camera, askedAt);
    this.learnt.show(camera);
    if (!camera.enabled) this.picture.clear();
  }

  async fetchHistory() {
    this.historyDue = performance.now() + HISTORY_INTERVAL_MS;
    try {
      this.history.show(await (await request(`${this.path}/history`)).json());
    } catch {
      this.historyDue = 0;
    }
  }

  // Called often, since a picture grows old without any news. `lost` says why there is none, if so.
  show(lost) {
    const { camera, picture } = this;
    const stale =
      camera.state === "live" && (camera.picture_age > camera.timeout || picture.isOlderThan(camera.timeout));
    this.isLive = camera.state === "live" && !stale && !lost;
    this.element.classList.toggle("live", this.isLive);
    this.element.classList.toggle("lost", Boolean(lost));
    this.controls.disable(Boolean(lost));
    write(this.part(".state"), lost ? "no contact" : stale ? "stale" : camera.state);

    const problem = lost || (stale ? "The picture has stopped" : camera.problem);
    this.part(".problem").hidden = !problem;
    write(this.part(".problem [role]"), problem ?? "");
    write(this.part(".age"), picture.pair && !this.isLive ? `Last picture ${duration(picture.age)} ago` : "");

    // The alarm's state is held through a short outage, but must not pass for a present reading.
    this.fog = this.isLive ? camera.fog : null;
    for (const part of [".fog", ".history", ".learnt", ".landmarks"]) this.part(part).hidden = !camera.fog;
    this.part(".fog").dataset.fog = this.fog;
    write(this.part(".fog"), fogName(this.fog));
    this.part(".visibility").hidden = !(this.isLive && camera.visibility);
    if (camera.visibility) write(this.part(".visibility"), `Visibility ${visibility(camera.visibility)}`);
    write(this.part(".source"), camera.method === "network" ? "Haze (network)" : "Haze (learnt)");
    write(this.part(".haze"), camera.reading === null ? "No reading" : percent(camera.reading));
    write(this.part(".fps"), rate(camera.recent_fps));
    const latency = camera.recent_latency_ms;
    write(this.part(".latency"), latency === null ? "–" : `${Math.ceil(latency)} ms`);
    write(this.part(".dropped"), camera.frames_dropped.toLocaleString());
  }
}
