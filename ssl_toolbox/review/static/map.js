// The map of all images: drawing it, moving it, and choosing images on it.

import { $, clipped, el, patch } from "./dom.js";
import { chip } from "./labels.js";
import { bytesOf, COLOURINGS } from "./map_colours.js";
import { commands, model } from "./model.js";
import { get } from "./server.js";
import { addressOf } from "./views.js";

const SIDE = 10000; // of the server's layout
const MOST_DISCS = 5000; // more points in sight are set as pixels, which is far faster
const PICTURES = { side: 56, leastZoom: 1.4, mostPoints: 2500, after: 150 };
const LARGEST_ZOOM = 200, CORNERS = 60, REACH = 14;

const canvas = $("canvas");
const context = canvas.getContext("2d");
const camera = { x: SIDE / 2, y: SIDE / 2, zoom: 1 };
const chosen = { colouring: "class", tool: "move", only: null };
const pictures = new Map();
const pointers = new Map();
let points, loadedAt, scheme, pixels, frame, resting, lasso, travelled;

export const mapCommands = {
  colouring: ({ value }) => choose({ colouring: value, only: null }),
  tool: ({ value }) => choose({ tool: value }),
  only: ({ value }) => choose({ only: chosen.only === Number(value) ? null : Number(value) }),
  wholeMap: () => (Object.assign(camera, { x: SIDE / 2, y: SIDE / 2, zoom: 1 }), repaint()),
};

function choose(change) {
  Object.assign(chosen, change);
  colour();
  commands.draw();
}

export function mapTools() {
  const segments = (command, label, choices) =>
    el("div.segments", { role: "group", "aria-label": label }, Object.entries(choices).map(([value, text]) =>
      el("button", { "data-do": command, "data-value": value, "aria-current": chosen[command] === value && "true" }, text)));
  return [segments("colouring", "Colour by", { class: "Class", doubt: "Doubt", split: "Split" }), segments("tool", "Dragging", { move: "Move", lasso: "Lasso" })];
}

const moment = () => [model.state.version, model.state.refits].join();

export async function loadMap() {
  loadedAt = moment();
  const reply = await get("map");
  if (reply.waiting) return reply;
  points = reply;
  colour();
  return { groups: [] };
}

export function drawMap() {
  $("hovered").hidden ||= $("atlas").hidden;
  if ($("atlas").hidden) return;
  if (loadedAt !== moment()) loadMap().then(drawMap);
  canvas.className = chosen.tool;
  patch($("colours"), scheme.legend.map(({ text, colour, hidden }, position) => {
    const swatch = el("span.dot");
    swatch.style.background = colour;
    return !hidden && el("button.quiet", { "data-do": "only", "data-value": position, "aria-pressed": String(chosen.only === position) }, swatch, clipped(text));
  }), scheme.note && el("p", {}, scheme.note));
}

/** Gives each point a shade, and an order in which those that matter most are drawn last. */
function colour() {
  const { legend, kindOf, faint, note } = COLOURINGS[chosen.colouring](points, chosen.only);
  const kinds = Uint32Array.from(points.ids, (_, point) => kindOf(point));
  const colours = [...legend.map(({ colour }) => `color-mix(in oklab, ${colour} 42%, transparent)`), ...legend.map(({ colour }) => colour), "oklch(0.72 0.01 250 / 0.16)"];
  const isOut = (point) => chosen.only !== null && kinds[point] !== chosen.only;
  const shades = kinds.map((kind, point) => (isOut(point) ? colours.length - 1 : kind + legend.length * !faint?.(point)));
  const rank = (point) => (isOut(point) ? -1 : faint ? Number(!faint(point)) : kinds[point]);
  const ranks = Int32Array.from(kinds, (_, point) => rank(point));
  const order = kinds.map((_, point) => point).sort((one, other) => ranks[one] - ranks[other]);
  const bytes = bytesOf(colours);
  const inOrder = [points.x, points.y, shades.map((shade) => bytes[shade])].map((column) => order.map((point) => column[point]));
  scheme = { legend, note, shades, colours, order, inOrder, spare: order.slice(), names: namesOn(legend, kinds) };
  repaint();
}

/** Each class's name stands where its points are densest. */
function namesOn(legend, kinds) {
  const [cells, best] = [new Map(), []];
  kinds.forEach((kind, point) => {
    const cell = (kind * 16 + (points.x[point] >> 10)) * 16 + (points.y[point] >> 10);
    const own = cells.get(cell) ?? cells.set(cell, { count: 0, x: 0, y: 0, text: legend[kind].text }).get(cell);
    Object.assign(own, { count: own.count + 1, x: own.x + points.x[point], y: own.y + points.y[point] });
    if (legend[kind].named && (chosen.only ?? kind) === kind && !(best[kind]?.count > own.count)) best[kind] = own;
  });
  return best.filter(Boolean).map(({ count, x, y, text }) => ({ x: x / count, y: y / count, text }));
}

const scaleOf = () => camera.zoom * 0.9 * Math.min(canvas.clientWidth / points.spans[0], canvas.clientHeight / points.spans[1]);
const placeAt = (x, y) => [camera.x + (x - canvas.clientWidth / 2) / scaleOf(), camera.y + (y - canvas.clientHeight / 2) / scaleOf()];

function repaint() {
  frame ??= requestAnimationFrame(() => ((frame = null), $("atlas").hidden || paint()));
}

function paint() {
  const [ratio, width, height, scale] = [devicePixelRatio, canvas.clientWidth, canvas.clientHeight, scaleOf()];
  if (pixels?.width !== Math.round(ratio * width) || pixels.height !== Math.round(ratio * height)) {
    pixels = new ImageData((canvas.width = Math.round(ratio * width)), (canvas.height = Math.round(ratio * height)));
  }
  const [[left, top], [right, bottom], [x, y, bytes]] = [placeAt(0, 0), placeAt(width, height), scheme.inOrder];
  let count = 0;
  for (let n = 0; n < x.length; n++) if (x[n] > left && x[n] < right && y[n] > top && y[n] < bottom) scheme.spare[count++] = n;
  const inSight = scheme.spare.subarray(0, count); // positions in the order
  context.setTransform(ratio, 0, 0, ratio, 0, 0);
  if (count > MOST_DISCS) {
    const [buffer, across, size] = [new Uint32Array(pixels.data.buffer).fill(0), pixels.width, Math.round(ratio * (count > 4 * MOST_DISCS ? 2 : 3))];
    for (const n of inSight) {
      const start = ((ratio * scale * (y[n] - top)) | 0) * across + Math.min((ratio * scale * (x[n] - left)) | 0, across - size);
      for (let row = 0; row < size; row++) for (let column = 0; column < size; column++) buffer[start + row * across + column] = bytes[n];
    }
    context.putImageData(pixels, 0, 0);
  } else {
    context.clearRect(0, 0, width, height);
    for (const n of inSight) {
      context.fillStyle = scheme.colours[scheme.shades[scheme.order[n]]];
      context.beginPath();
      context.arc(scale * (x[n] - left), scale * (y[n] - top), count > 1500 ? 2.6 : 4, 0, 7);
      context.fill();
    }
  }
  const onScreen = (across, down) => [scale * (across - left), scale * (down - top)];
  if (camera.zoom > PICTURES.leastZoom && count <= PICTURES.mostPoints) paintPictures(inSight.map((n) => scheme.order[n]), onScreen);
  else paintNames(onScreen);
  if (lasso) paintLasso();
}

/** As many as have room. Those that are missing are asked for once the map rests. */
function paintPictures(inSight, onScreen) {
  const [{ side }, taken, wanted] = [PICTURES, [], []];
  for (const point of inSight.toReversed()) {
    const [[x, y], picture] = [onScreen(points.x[point], points.y[point]), pictures.get(points.ids[point])];
    if (taken.some((other) => Math.max(Math.abs(other[0] - x), Math.abs(other[1] - y)) < side + 8)) continue;
    taken.push([x, y]);
    if (!picture) wanted.push(points.ids[point]);
    if (!picture?.naturalWidth) continue;
    const { naturalWidth: wide, naturalHeight: high } = picture;
    const square = Math.min(wide, high);
    context.fillStyle = scheme.colours[scheme.shades[point]];
    context.fillRect(x - side / 2 - 3, y - side / 2 - 3, side + 6, side + 6);
    context.drawImage(picture, (wide - square) / 2, (high - square) / 2, square, square, x - side / 2, y - side / 2, side, side);
  }
  clearTimeout(resting);
  resting = setTimeout(() => {
    for (const id of wanted) pictures.set(id, el("img", { fetchpriority: "low", src: `image/${id}/tiny`, onload: repaint }));
  }, PICTURES.after);
}

function paintNames(onScreen) {
  const { color, backgroundColor } = getComputedStyle(document.body);
  Object.assign(context, { font: "600 13px system-ui", textAlign: "center", lineWidth: 4, lineJoin: "round", fillStyle: color, strokeStyle: backgroundColor });
  for (const { x, y, text } of scheme.names) for (const way of ["strokeText", "fillText"]) context[way](text, ...onScreen(x, y), 180);
}

function paintLasso() {
  const outline = new Path2D(`M${lasso.join("L")}Z`);
  Object.assign(context, { lineWidth: 2, strokeStyle: "#2570d8", fillStyle: "#2570d822" });
  context.fill(outline);
  context.stroke(outline);
}

export function panMap(across, down) {
  const within = (place) => Math.max(0, Math.min(SIDE, place));
  Object.assign(camera, { x: within(camera.x - across / scaleOf()), y: within(camera.y - down / scaleOf()) });
  $("hovered").hidden = true;
  repaint();
}

/** Keeps the point under the pointer still, or else the centre. */
export function zoomMap(factor, at = [canvas.clientWidth / 2, canvas.clientHeight / 2]) {
  if ($("atlas").hidden) return;
  const before = placeAt(...at);
  camera.zoom = Math.max(1, Math.min(LARGEST_ZOOM, camera.zoom * factor));
  panMap(...placeAt(...at).map((after, axis) => (after - before[axis]) * scaleOf()));
}

function pointNear(at) {
  const [x, y] = placeAt(...at);
  let [best, least] = [null, (REACH / scaleOf()) ** 2];
  for (let point = 0; point < points.ids.length; point++) {
    const distance = (points.x[point] - x) ** 2 + (points.y[point] - y) ** 2;
    if (distance < least) [best, least] = [point, distance];
  }
  return best;
}

function hover(at) {
  const [point, card] = [pointNear(at), $("hovered")];
  card.hidden = point === null;
  if (card.hidden) return;
  const label = points.sets[points.codes[point]];
  const caption = label ? [chip(label), !points.splits[point] && el("span.count", {}, "predicted")] : "No class";
  patch(card, el("img", { src: `image/${points.ids[point]}/small`, alt: "" }), el("figcaption", {}, caption));
  const beside = (place, size, room) => (place + size + 24 > room ? place - size - 16 : place + 16);
  card.style.translate = `${beside(at[0], card.offsetWidth, canvas.clientWidth)}px ${beside(at[1], card.offsetHeight, canvas.clientHeight)}px`;
}

const positionOf = (event) => [event.offsetX, event.offsetY];

canvas.addEventListener("pointerdown", (event) => {
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, positionOf(event));
  travelled = pointers.size > 1 ? Infinity : 0;
  lasso = pointers.size === 1 && (chosen.tool === "lasso" || event.shiftKey) ? [positionOf(event)] : null;
});

canvas.addEventListener("pointermove", (event) => {
  const [at, before] = [positionOf(event), pointers.get(event.pointerId)];
  if (!before) return hover(at);
  pointers.set(event.pointerId, at);
  travelled += Math.hypot(at[0] - before[0], at[1] - before[1]);
  const other = [...pointers.values()].find((each) => each !== at);
  const span = (from) => Math.max(1, Math.hypot(from[0] - other[0], from[1] - other[1]));
  if (other) zoomMap(span(at) / span(before), other); // a pinch
  else if (lasso) lasso.push(at), panMap(0, 0);
  else panMap(at[0] - before[0], at[1] - before[1]);
});

canvas.addEventListener("pointerup", (event) => {
  if (!pointers.has(event.pointerId)) return;
  const point = travelled < 5 ? pointNear(positionOf(event)) : null;
  const corners = travelled >= 5 && lasso?.filter((_, position) => position % Math.ceil(lasso.length / CORNERS) === 0);
  if (point !== null) location.hash = addressOf({ queue: "similar", number: points.ids[point] });
  else if (corners?.length > 2) location.hash = addressOf({ queue: "lasso", outline: corners.flatMap((at) => placeAt(...at).map(Math.round)).join(" ") });
});

canvas.addEventListener("lostpointercapture", (event) => (pointers.delete(event.pointerId), (lasso = null), repaint()));
canvas.addEventListener("pointerleave", () => ($("hovered").hidden = true));
canvas.addEventListener("wheel", (event) => (event.preventDefault(), zoomMap(Math.exp(-event.deltaY / 400), positionOf(event))), { passive: false });
new ResizeObserver(repaint).observe(canvas);
