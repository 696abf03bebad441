// Keeps the page up to date, and adds keys. Everything else works without this script.
"use strict";

const RETRY_MS = 3000;
const live = document.getElementById("live");
const stale = document.getElementById("stale");

// The cookie has the token now, and an address that is copied should not.
const address = new URL(location.href);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

// Changes only what differs, so that focus, selection and opened sections stay as they are.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = new Map();
  for (const child of old.childNodes) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  children.forEach((child, index) => {
    // An element that moves loses the focus, so text gives way to it.
    while (child.parentNode === old && old.childNodes[index] !== child && old.childNodes[index].nodeType === Node.TEXT_NODE) {
      old.append(old.childNodes[index]);
    }
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
}

let lastText = "";

async function refresh() {
  const url = new URL(location.href);
  url.searchParams.set("whole", "1");
  const response = await fetch(url);
  const text = await response.text();
  if (response.status === 401) return "The page was restarted. Open the new address that surefoot ui printed.";
  const page = text === lastText ? null : new DOMParser().parseFromString(text, "text/html");
  if (!response.ok) return `Not up to date. ${page.querySelector("main p")?.textContent ?? ""}`;
  if (page) {
    const isAtEnd = scrollY > 0 && innerHeight + scrollY >= document.documentElement.scrollHeight - 40;
    morph(live, page.getElementById("live"));
    if (isAtEnd && "follow" in live.dataset) scrollTo(0, document.documentElement.scrollHeight);
    lastText = text;
  }
  return "";
}

async function keepUpToDate() {
  let problem = "";
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, problem ? RETRY_MS : Number(live.dataset.every)));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    problem = await refresh().catch(() => "Not up to date. Is surefoot ui still running?");
    stale.textContent = problem;
    stale.hidden = !problem;
  }
}

if (live && "every" in live.dataset) keepUpToDate();

// Some entries are drawn inside a step, or not at all. A link to one leads to what is nearest.
function showTarget() {
  const wanted = /^#at-(\d+)$/.exec(location.hash);
  if (!wanted || document.getElementById(location.hash.slice(1))) return;
  const items = [...document.querySelectorAll("#items > ol > li")];
  const position = (item) => Number(item.id.slice("at-".length));
  const next = items.find((item) => position(item) === Number(wanted[1]) + 1 && item.matches(".step"));
  (next ?? items.findLast((item) => position(item) < Number(wanted[1])))?.focus();
}

showTarget();
addEventListener("hashchange", showTarget);

function move(by) {
  const stops = [...document.querySelectorAll("[data-stop]")].filter((stop) => stop.checkVisibility());
  const index = stops.indexOf(document.activeElement.closest("[data-stop]"));
  stops[index < 0 ? 0 : index + by]?.focus();
}

const KEYS = {
  "/": () => document.getElementById("search")?.focus(),
  j: () => move(1),
  k: () => move(-1),
  "[": () => document.querySelector("a[rel=prev]")?.click(),
  "]": () => document.querySelector("a[rel=next]")?.click(),
};

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (event.key in KEYS && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

// Empty fields would clutter an address that people bookmark.
document.querySelector(".filters")?.addEventListener("formdata", ({ formData }) => {
  const filled = [...formData].filter(([, value]) => value);
  for (const name of new Set(formData.keys())) formData.delete(name);
  for (const [name, value] of filled) formData.append(name, value);
});
