"use strict";
// Names reach the page only through textContent and value, and the command only through quote.
const { box, folder, lines, options } = JSON.parse(document.getElementById("line-data").textContent);
const [overlay, list, command, copy, problem, folderField] =
  ["overlay", "lines", "command", "copy", "problem", "folder"].map((id) => document.getElementById(id));
const SHORTEST_DRAG = 8; // screen pixels
let drag = null;

const quote = (word) => (/^[\w\/.,:+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const percent = (value, axis) => `${(100 * (value - box[axis])) / box[axis + 2]}%`;
const clone = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);

function pointAt(event) {
  const { left, top, width, height } = overlay.getBoundingClientRect();
  const shares = [(event.clientX - left) / width, (event.clientY - top) / height];
  return shares.map((share, axis) => Math.round(box[axis] + Math.min(Math.max(share, 0), 1) * box[axis + 2]));
}

function freeName() {
  for (let number = 1; ; number++) {
    if (!lines.some((line) => line.name === `Line ${number}`)) return `Line ${number}`;
  }
}

function findProblem() {
  const names = lines.map((line) => line.name.trim());
  if (!lines.length) return "No lines yet.";
  if (names.includes("")) return "Give every line a name.";
  if (new Set(names).size < names.length) return "Two lines have the same name. Rename one.";
  if (lines.some(({ ends }) => !ends.every(Number.isFinite))) return "Give every line four numbers.";
  if (lines.some(({ ends }) => ends[0] === ends[2] && ends[1] === ends[3])) return "A line has no length.";
  return "";
}

function drawLine({ name, ends }, index) {
  const mark = clone("line-mark").firstElementChild;
  if (!ends.every(Number.isFinite)) return mark;
  const set = (element, names, values) => names.forEach((key, at) => element.setAttribute(key, percent(values[at], at % 2)));
  mark.dataset.line = index;
  mark.querySelectorAll("line").forEach((stroke) => set(stroke, ["x1", "y1", "x2", "y2"], ends));
  mark.querySelectorAll("circle").forEach((end, at) => set(end, ["cx", "cy"], ends.slice(2 * at)));
  const label = mark.querySelector("text");
  const middle = [(ends[0] + ends[2]) / 2, (ends[1] + ends[3]) / 2];
  const [across, down] = middle.map((value, axis) => (value - box[axis]) / box[axis + 2]);
  set(label, ["x", "y"], middle);
  label.setAttribute("text-anchor", across < 0.1 ? "start" : across > 0.9 ? "end" : "middle");
  label.setAttribute("dy", down < 0.1 ? 22 : -11);
  label.textContent = name;
  return mark;
}

function showScene() {
  overlay.replaceChildren(...lines.map(drawLine));
  problem.textContent = findProblem();
  const given = lines.flatMap(({ name, ends }) => ["--line", `${name.trim()}:${ends.join(",")}`]);
  const place = folderField.value.replace(/^-/, "./-");
  command.textContent = ["kernelsight", "count", place, ...given, ...options].map(quote).join(" ");
  command.hidden = copy.hidden = problem.textContent !== "";
  copy.textContent = "Copy command";
}

function listLine(line) {
  const row = clone("line-row");
  const [name, ...numbers] = row.querySelectorAll("input");
  name.value = line.name;
  numbers.forEach((field, at) => (field.value = line.ends[at]));
  row.addEventListener("input", () => {
    Object.assign(line, { name: name.value, ends: numbers.map((field) => field.valueAsNumber) });
    showScene();
  });
  row.querySelector("button").addEventListener("click", () => {
    lines.splice(lines.indexOf(line), 1);
    showAll();
  });
  return row;
}

function showAll() {
  list.replaceChildren(...lines.map(listLine));
  showScene();
}

overlay.addEventListener("pointerdown", (event) => {
  if (event.button !== 0 || drag) return;
  event.preventDefault();
  overlay.setPointerCapture(event.pointerId);
  const from = pointAt(event);
  const held = lines[event.target.closest("[data-line]")?.dataset.line];
  const line = held ?? { name: freeName(), ends: [...from, ...from] };
  const end = held ? event.target.dataset.end : "1"; // undefined moves both ends
  drag = { line, from, end, ends: line.ends, screen: [event.clientX, event.clientY] };
});

overlay.addEventListener("pointermove", (event) => {
  if (!drag) return;
  const { line, from, end, ends, screen } = drag;
  if (!lines.includes(line)) {
    if (Math.hypot(event.clientX - screen[0], event.clientY - screen[1]) < SHORTEST_DRAG) return;
    lines.push(line);
  }
  const to = pointAt(event);
  const moves = (at) => end === undefined || Number(end) === Math.floor(at / 2);
  line.ends = ends.map((value, at) => (moves(at) ? Math.round(value + to[at % 2] - from[at % 2]) : value));
  showAll();
});

overlay.addEventListener("lostpointercapture", () => (drag = null));
folderField.addEventListener("input", showScene);
copy.addEventListener("click", async () => {
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    copy.textContent = "Copied";
  } catch {
    copy.textContent = "Selected: press Ctrl+C";
  }
});

folderField.value = folder;
showAll();
