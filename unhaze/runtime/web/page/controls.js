// A camera's settings. What they show is what the service has, or what is on its way there.

import { onSlide, write } from "./elements.js";
import { Landmarks } from "./landmarks.js";
import { Pad } from "./pad.js";
import { Regions } from "./regions.js";
import { Refused, Unauthorised, request } from "./service.js";
import { percent } from "./words.js";

const NAMES = {
  strength: "Strength",
  defog: "Defog",
  enabled: "Enabled",
  size: "Output size",
  regions: "Regions",
  landmarks: "Landmarks",
};
// A change may have to wait for a camera to stop, or for a reload. To give up on it would not take it back.
const ANSWER_SECONDS = 120;
const SLOW_MS = 700;
const NOT_KEPT = "unhaze cannot write its state file, so changes here will not last past a restart. Its log says why.";

export class Controls {
  constructor(card, path) {
    this.part = (selector) => card.querySelector(selector);
    this.path = path;
    this.waiting = {};
    this.sending = null; // a promise, while changes are on their way
    this.unanswered = null; // changes that may or may not have arrived
    this.answeredAt = -Infinity;
    this.pad = new Pad(card);
    this.regions = new Regions(card, this.pad, (regions) => this.change({ regions }));
    this.landmarks = new Landmarks(card, this.pad, (landmarks) => this.change({ landmarks }));
    const [strength, size] = [this.part(".strength"), this.part(".size")];
    onSlide(strength, () => {
      write(this.part(".percent"), percent(strength.value / 100));
      this.change({ strength: strength.value / 100 });
    });
    this.part(".defog").onchange = ({ target }) => this.change({ defog: target.value });
    this.part(".enabled").onchange = ({ target }) => this.change({ enabled: target.checked });
    size.onfocus = () => (this.untyped = size.value);
    size.oninput = () => (this.typing = true);
    size.onblur = () => (this.typing = false);
    size.onchange = () => {
      if (this.typing) this.change({ size: (this.untyped = size.value.trim()) || null });
      this.typing = false;
    };
    size.onkeydown = (event) => {
      if (event.key !== "Escape" || !this.typing) return;
      event.preventDefault(); // It would close the full-size view, and leaving the field applies it.
      this.typing = false;
      size.value = this.untyped;
    };
  }

  // An answer to a question from before the last change must not take that change back.
  show(camera, askedAt) {
    if (this.sending || askedAt < this.answeredAt) return;
    this.camera = camera;
    this.part(".strength").value = 100 * camera.strength;
    write(this.part(".percent"), percent(camera.strength));
    this.part(".defog").elements.defog.value = camera.defog;
    this.part(".enabled").checked = camera.enabled;
    if (!this.typing) this.part(".size").value = this.untyped = camera.size ?? "";
    this.regions.list.show(camera.regions);
    this.landmarks.show(camera);
    this.say(".notice", camera.controls_kept ? "" : NOT_KEPT);
    const hasArrived = ([key, value]) => JSON.stringify(camera[key]) === JSON.stringify(value);
    if (this.unanswered && Object.entries(this.unanswered).every(hasArrived)) this.say(".error", "");
  }

  // A browser takes the focus from what is disabled, so it is given back afterwards.
  disable(isDisabled) {
    const fields = this.part(".controls");
    if (fields.disabled === isDisabled) return;
    if (isDisabled) this.focused = fields.querySelector(":focus");
    fields.disabled = isDisabled;
    if (!isDisabled && document.activeElement === document.body) this.focused?.focus({ preventScroll: true });
  }

  endEditing() {
    this.pad.editor?.end();
    for (const { list } of [this.regions, this.landmarks]) list.forgetDeleted();
  }

  // Resolves to whether all was taken.
  change(changes) {
    Object.assign(this.waiting, changes);
    return (this.sending ??= this.send());
  }

  // One request at a time, so that a slider's last position is also the last to arrive.
  async send() {
    let [camera, failure] = [this.camera, ""];
    this.unanswered = null;
    while (Object.keys(this.waiting).length) {
      const changes = this.waiting;
      const names = Object.keys(changes).map((key) => NAMES[key]).join(", ");
      const slow = setTimeout(() => this.say(".notice", `${names}: waiting for unhaze to apply it…`), SLOW_MS);
      this.waiting = {};
      try {
        const options = { method: "PUT", body: JSON.stringify(changes), seconds: ANSWER_SECONDS };
        camera = await (await request(this.path, options)).json();
      } catch (error) {
        const refusal = explain(error);
        this.unanswered = refusal ? null : changes;
        failure = refusal
          ? `${names} could not be changed: ${refusal}`
          : `${names} may not have changed: unhaze did not answer. This shows what it last reported.`;
      }
      clearTimeout(slow);
    }
    this.sending = null;
    this.say(".error", failure);
    this.show(camera, (this.answeredAt = performance.now()));
    if (failure || !camera.controls_kept) this.part(failure ? ".error" : ".notice").scrollIntoView({ block: "nearest" });
    return !failure;
  }

  say(selector, text) {
    write(this.part(selector), text);
    this.part(selector).hidden = !text;
  }
}

// Why the service refused, or null if it gave no answer.
function explain(error) {
  if (error instanceof Refused) return error.message.replace(/^request: ([\w.]+: )?/, "");
  return error instanceof Unauthorised ? "the token is wrong" : null;
}
