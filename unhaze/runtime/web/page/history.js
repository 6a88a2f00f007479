// The chart of a camera's last day.

import { shape, write } from "./elements.js";
import { duration, fogName, isAlarm, percent } from "./words.js";

const DAY_SECONDS = 24 * 3600;
const STEP_SECONDS = 300;
// The chart's height, and that of a step without haze, as readings.
const TOP = 0.7;
const LEAST = 0.08;
// On a phone a step is one pixel wide, so a finger means the nearest one within this.
const REACH_SECONDS = 1800;

const clock = (time) => new Date(1000 * time).toLocaleTimeString([], { timeStyle: "short" });

export class History {
  constructor(figure) {
    [this.chart, this.totals, this.moment] = ["svg", ".totals", ".moment"].map((s) => figure.querySelector(s));
    this.chart.setAttribute("viewBox", `0 0 ${DAY_SECONDS / STEP_SECONDS} ${TOP}`);
    this.steps = [];
    this.chart.onpointerdown = this.chart.onpointermove = (event) => this.point(event);
    // What a finger has pointed at stays once it lifts, until it touches something else.
    this.chart.onpointerleave = ({ pointerType }) => pointerType === "mouse" && this.say(null);
    this.chart.onpointercancel = () => this.say(null);
    figure.closest("section").addEventListener("pointerdown", () => this.say(null), { capture: true });
  }

  // From the service's clock alone, since the browser's may differ.
  get start() {
    return this.steps.at(-1).time + STEP_SECONDS - DAY_SECONDS;
  }

  show(steps) {
    this.steps = steps;
    this.chart.replaceChildren(...steps.map((step) => bar(step, Math.round((step.time - this.start) / STEP_SECONDS))));
    const foggy = steps.filter(({ fog }) => isAlarm(fog)).length;
    const seen = steps.some(({ fog }) => ["clear", "haze", "dirty"].includes(fog));
    write(this.totals, foggy ? `Fog for up to ${duration(foggy * STEP_SECONDS)}` : seen ? "No fog seen" : "No readings");
  }

  point({ clientX }) {
    if (!this.steps.length) return;
    const box = this.chart.getBoundingClientRect();
    const time = this.start + (DAY_SECONDS * (clientX - box.left)) / box.width - STEP_SECONDS / 2;
    const away = (step) => Math.abs(step.time - time);
    const step = this.steps.reduce((nearest, other) => (away(other) < away(nearest) ? other : nearest));
    const reading = step.haze === null ? "" : `, ${percent(step.haze)}`;
    this.say(away(step) > REACH_SECONDS ? `${clock(time)}: not running` : `${clock(step.time)}: ${fogName(step.fog)}${reading}`);
  }

  say(text) {
    write(this.moment, text ?? "");
    [this.moment.hidden, this.totals.hidden] = [!text, Boolean(text)];
  }
}

function bar({ fog, haze }, x) {
  const height = Math.min(TOP, Math.max(LEAST, haze ?? 0));
  return shape("rect", { x, y: TOP - height, width: 1, height, "data-fog": fog });
}
