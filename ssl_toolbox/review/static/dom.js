// Building elements. A string always becomes a text node, so no name is ever read as markup.

export const $ = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.min(99, Math.round(100 * share))}%`;

/** `spec` is a tag with classes, as in "p.note". Attributes and children that are false or null are left out. */
export function el(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** As `fill`, but children that would look the same stay, and with them the focus and a click that has begun. */
export function patch(element, ...children) {
  const wanted = [...fill(el("div"), ...children).childNodes];
  wanted.forEach((node, position) => {
    const old = element.childNodes[position];
    if (old?.isEqualNode(node)) return;
    const hadFocus = old?.contains(document.activeElement);
    old ? old.replaceWith(node) : element.append(node);
    if (hadFocus) (node.querySelector?.("[aria-current]") ?? node).focus?.();
  });
  while (element.childNodes.length > wanted.length) element.lastChild.remove();
  return element;
}

/** Without control codes and direction overrides, with which one name could pass for another. */
export const plain = (text) => text.replace(/[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069]/gu, "\ufffd");
export const name = (text) => el("bdi", {}, plain(text));
export const key = (text) => text && el("kbd", { "aria-hidden": "true" }, text);

/** A name that may be cut short. Its end stays, as that may be all that tells it from the next. */
export function clipped(text) {
  const ends = [/^(.{6,})([ _-][^ _-]{1,9}|[A-Z][a-z]{1,9})$/su, /^(.{9,})([!-~]{5})$/su, /^(.*)()$/su];
  const [, head, tail] = ends.map((end) => plain(text).match(end)).find(Boolean);
  return el("bdi.clipped", { title: plain(text) }, el("span.clip", {}, head), tail);
}

const ICONS = {
  check: "m5 12.5 4.5 4.5L19 7.5",
  suspects: "M5 21V4m0 1h13l-3 4.5 3 4.5H5",
  next: "M4 4h8l8.5 8.5-8 8L4 12zm4.5 4.5h.01",
  duplicates: "M9 9h11v11H9zM15 5V4H4v11h1",
  unknown: "M12 21a9 9 0 1 0 0-18 9 9 0 0 0 0 18zM9.5 9.5a2.5 2.5 0 1 1 3.5 2.3c-.7.4-1 .9-1 1.7m0 3h.01",
  answers: "m3 7 2 2 3-4M3 17l2 2 3-4m4-8h9m-9 10h9",
  dropped: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  search: "M11 18a7 7 0 1 0 0-14 7 7 0 0 0 0 14zm5-2 5 5",
  disputed: "M3 5h12v8H8l-3 3v-3H3zm15 4h3v8h-2v3l-3-3h-5v-1",
  annotators: "M9 11a3.5 3.5 0 1 0 0-7 3.5 3.5 0 0 0 0 7zm-6 9a6 6 0 0 1 12 0m1-15.5a3.5 3.5 0 0 1 0 6m2 4a6 6 0 0 1 3 5.5",
  tests: "M9 3h6m-5 0v6L4.5 19.5 5.5 21h13l1-1.5L14 9V3M7.5 15h9",
  leaks: "M12 3s6 6.5 6 11.5a6 6 0 0 1-12 0C6 9.5 12 3 12 3z",
  outliers: "M5 15h.01M9 13h.01M8 19h.01M12 17h.01M4 19h.01M17.5 9a2.5 2.5 0 1 0 0-5 2.5 2.5 0 0 0 0 5z",
  flaws: "M4 4h16v16H4zm0 13 5-5 4 4m1.5-9.5 3 3m0-3-3 3",
  map: "m3 6 6-2 6 2 6-2v14l-6 2-6-2-6 2zm6-2v14m6-12v14",
  skipped: "m6 6 7 6-7 6M18 6v12",
  enlarge: "M14 4h6v6m0-6-6 6M10 20H4v-6m0 6 6-6",
  plus: "M12 5v14M5 12h14",
};

export function icon(which) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  path.setAttribute("d", ICONS[which]);
  svg.append(path);
  return svg;
}
