// The page as a whole: which cameras there are, the login, and the full-size view.

import { Card } from "./card.js";
import { write } from "./elements.js";
import { sleep } from "./picture.js";
import { Unauthorised, hasToken, request, takeTokenFromLink, useToken } from "./service.js";
import { isAlarm } from "./words.js";

const STATUS_INTERVAL_MS = 1000;
const STATUS_TIMEOUT_SECONDS = 5;
const SHOW_INTERVAL_MS = 100;

const [main, dialog, summary, login] = ["main", "dialog", "#summary", "#login"].map((s) => document.querySelector(s));
let cards = new Map(); // by name, in the service's order
let lost = null; // why there is no news
let newestAskedAt = -Infinity;

function takeCameras(cameras, askedAt) {
  const earlier = cards;
  cards = new Map(cameras.map(({ name }) => [name, earlier.get(name) ?? addCard(name)]));
  for (const [name, card] of earlier) if (!cards.has(name)) card.element.remove();
  if (!dialog.firstChild) dialog.close();
  arrange();
  for (const camera of cameras) cards.get(camera.name).update(camera, askedAt);
}

function addCard(name) {
  const card = new Card(name);
  main.append(card.element);
  card.picture.follow();
  card.part(".enlarge").onclick = () => enlarge(card);
  card.part(".close").onclick = () => dialog.close();
  return card;
}

// Only what is out of place is moved, since a move takes away the focus.
function arrange() {
  const elements = [...cards.values()].map((card) => card.element).filter((e) => e.parentNode === main);
  elements.forEach((element, index) => {
    if (main.children[index] !== element) main.insertBefore(element, main.children[index]);
  });
}

function enlarge(card) {
  card.controls.endEditing();
  dialog.append(card.element);
  dialog.showModal();
  dialog.onclose = () => {
    if (!card.element.isConnected) return;
    card.controls.endEditing();
    main.append(card.element);
    arrange();
    card.part(".enlarge").focus();
  };
}

function show() {
  if (newestAskedAt < 0) return;
  const all = [...cards.values()];
  for (const card of all) card.show(lost);
  const foggy = all.filter(({ fog }) => isAlarm(fog)).length;
  const live = `${all.filter((card) => card.isLive).length} of ${all.length} live`;
  write(summary, lost ?? (foggy ? `${live}, ${foggy} in fog` : live));
  summary.classList.toggle("lost", Boolean(lost));
}

function showLogin(isNeeded) {
  if (isNeeded && login.hidden) {
    login.hidden = false;
    login.elements.token.focus();
  }
  login.hidden = !isNeeded;
  document.querySelector("#refusal").hidden = !hasToken();
  login.elements.token.setAttribute("aria-invalid", hasToken());
}

async function refresh() {
  const askedAt = performance.now();
  const answer = await request("cameras", { seconds: STATUS_TIMEOUT_SECONDS })
    .then((response) => response.json())
    .catch((error) => error);
  if (askedAt < newestAskedAt) return;
  newestAskedAt = askedAt;
  showLogin(answer instanceof Unauthorised);
  if (Array.isArray(answer)) {
    lost = null;
    takeCameras(answer, askedAt);
  } else if (answer instanceof Unauthorised) {
    lost = hasToken() ? "That token is wrong" : "This view needs its token";
    takeCameras([], askedAt);
  } else {
    lost = "Cannot reach unhaze; retrying";
  }
  show();
}

login.onsubmit = (event) => {
  event.preventDefault();
  useToken(document.querySelector("#token").value);
  refresh();
};

addEventListener("hashchange", () => {
  takeTokenFromLink();
  refresh();
});

takeTokenFromLink();
setInterval(show, SHOW_INTERVAL_MS);
for (;;) {
  await refresh();
  await sleep(STATUS_INTERVAL_MS);
}
