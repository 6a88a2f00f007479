// Numbered things, each with a button that deletes it and then brings it back.
// A deleted one keeps its place, so that no other moves under the pointer or changes its number.

import { onSingleClick, write } from "./elements.js";

export class List {
  // `save` takes all items. `draw` is called when they look different, with the number that is pointed at.
  constructor(element, noun, save, draw) {
    Object.assign(this, { element, noun, save, draw });
    this.slots = [];
  }

  // Pairs of a number and an item.
  get entries() {
    return this.slots.flatMap(({ item, isDeleted }, index) => (isDeleted ? [] : [[index + 1, item]]));
  }

  get items() {
    return this.entries.map(([, item]) => item);
  }

  // Takes what the service has.
  show(items) {
    const texts = items.map((item) => JSON.stringify(item));
    if (String(texts) === String(this.items.map((item) => JSON.stringify(item)))) return;
    let next = 0;
    for (const slot of this.slots) {
      slot.isDeleted = JSON.stringify(slot.item) !== texts[next];
      if (!slot.isDeleted) next++;
    }
    this.slots.push(...items.slice(next).map((item) => ({ item, isDeleted: false })));
    this.update();
  }

  forgetDeleted() {
    this.slots = this.slots.filter(({ isDeleted }) => !isDeleted);
    this.update();
  }

  // The buttons stay the same elements, and so keep the focus.
  update() {
    const buttons = this.element.children;
    while (buttons.length > this.slots.length) this.element.lastChild.remove();
    while (buttons.length < this.slots.length) this.element.append(this.button(buttons.length));
    this.slots.forEach(({ isDeleted }, index) => {
      write(buttons[index], `${isDeleted ? "Restore" : "Delete"} ${this.noun} ${index + 1}`);
      buttons[index].classList.toggle("deleted", isDeleted);
    });
    this.draw();
  }

  button(index) {
    const button = document.createElement("button");
    button.onfocus = button.onmouseenter = () => this.draw(index + 1);
    button.onblur = button.onmouseleave = () => this.draw();
    onSingleClick(button, () => {
      this.slots[index].isDeleted = !this.slots[index].isDeleted;
      this.update();
      this.save(this.items);
    });
    return button;
  }
}
