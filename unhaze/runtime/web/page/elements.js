// Small things that the page's parts do to elements.

const DRAG_PIXELS = 10;

// Setting the same text again would make a screen reader repeat it, and drop a selection.
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function shape(kind, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", kind);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// A label at a place on the picture, given in fractions of its size.
export function mark(text, [x, y]) {
  const element = Object.assign(document.createElement("span"), { className: "mark", textContent: text });
  Object.assign(element.style, { left: `${100 * x}%`, top: `${100 * y}%` });
  return element;
}

export const isDrag = (from, to) => Math.hypot(to.clientX - from.clientX, to.clientY - from.clientY) > DRAG_PIXELS;

// The second click of a double click would land on whatever the first has left under the pointer.
export function onSingleClick(button, action) {
  button.onclick = ({ detail }) => detail > 1 || action();
}

// A finger that lands on a slider may mean to scroll, so it moves nothing until it has gone sideways or lifts.
export function onSlide(slider, changed) {
  let undecided = null;
  slider.addEventListener("pointerdown", ({ pointerType, clientX, clientY }) => {
    undecided = pointerType === "mouse" ? null : { clientX, clientY, value: slider.value };
  });
  // A finger that scrolls ends in pointercancel instead.
  slider.addEventListener("pointerup", (event) => {
    if (!undecided || isDrag(undecided, event)) return;
    const [box, grip] = [slider.getBoundingClientRect(), parseFloat(getComputedStyle(slider).getPropertyValue("--grip"))];
    slider.value = (slider.max * (event.clientX - box.left - grip / 2)) / (box.width - grip);
    undecided.value = slider.value;
    changed();
  });
  slider.addEventListener("pointermove", ({ clientX, clientY }) => {
    if (!undecided) return;
    const [across, down] = [Math.abs(clientX - undecided.clientX), Math.abs(clientY - undecided.clientY)];
    if (across > DRAG_PIXELS && across > 2 * down) undecided = null;
  });
  // The slider's own handling of the lifted finger comes after this event.
  for (const end of ["touchend", "touchcancel", "pointerup"]) {
    slider.addEventListener(end, () => setTimeout(() => (undecided = null)));
  }
  slider.addEventListener("input", () => (undecided ? (slider.value = undecided.value) : changed()));
}
