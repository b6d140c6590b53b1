// What is shown lives in the address after #, so every state has a link. The data comes in named parts.

const served = "served" in document.documentElement.dataset;
const PAGE_SIZE = 200;
const STATUSES = { passed: "✓", failed: "✕", error: "!", running: "▸", pending: "·" };
// An optimization that tested nothing has findings, and no run.
const NO_RUN = { counts: {}, variants: [], tasks: [], trials: [], causes: [], checks: [], stages: {} };
const parts = new Map();
let run;
let parsed = {};

function state() {
  const { hash } = location;
  if (hash !== parsed.hash) parsed = { hash, state: Object.fromEntries(new URLSearchParams(hash.slice(1))) };
  return parsed.state;
}

// It outlives the address, since an earlier entry of the browser's history may hold another theme.
let theme = state().theme;

const viewName = () => (Object.hasOwn(VIEWS, state().view) ? state().view : "overview");

function address(wanted) {
  const given = Object.entries(wanted).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(given)}`.replaceAll("%2F", "/");
}

const amended = (changes) => address({ ...state(), ...changes });
const elsewhere = (wanted) => address({ theme, ...wanted });
const replaceAddress = (changes) => history.replaceState(null, "", amended(changes));
const listAddress = (filters) => elsewhere({ view: "trials", ...filters });

// It keeps the present view's filters, and its name, so that the reader can go back to it.
function trialAddress(a, b) {
  return amended({ view: "trial", from: viewName() === "trials" ? null : viewName(), a: a.id, b: b?.id });
}

// For filters and the like, which should not fill the browser's history.
function adjust(changes) {
  replaceAddress(changes);
  draw();
}

// Returns whether the part has changed.
async function load(name) {
  const known = parts.get(name);
  const carried = document.getElementById(`part-${name}`);
  if (!served || (carried && !known)) {
    if (!known) parts.set(name, { data: carried && JSON.parse(carried.textContent), carried });
    return !known;
  }
  const response = await fetch(name, { headers: known?.tag ? { "If-None-Match": known.tag } : {} });
  if (response.status === 304) return false;
  if (!response.ok) throw new Error(await response.text());
  const text = await response.text();
  // What came with the page has no tag, and drawing a large run a second time is slow.
  const same = text === known?.carried?.textContent;
  parts.set(name, { data: same ? known.data : JSON.parse(text), tag: response.headers.get("ETag") });
  return !same;
}

const part = (name) => parts.get(name)?.data;

const trialId = (task, variant, repeat) => `${encodeURIComponent(task)}/${variant}/${repeat}`;

function readSummary() {
  run = { ...NO_RUN, ...part("summary") };
  run.variants.forEach((variant, place) => (variant.colour = `var(--series-${place % 8})`));
  run.trials = run.trials.map(([number, taskPlace, variantPlace, repeat, status, cause, figures, rare], order) => {
    const [task, variant] = [run.tasks[taskPlace], run.variants[variantPlace]];
    const names = { id: trialId(task, variant.name, repeat), part: `trial-${number}`, order, taskPlace };
    return { ...names, task, variant, repeat, status, cause, figures, ...rare };
  });
  run.byId = new Map(run.trials.map((trial) => [trial.id, trial]));
  run.byTask = Map.groupBy(run.trials, (trial) => trial.task);
}

function choice(key, label, options) {
  const chosen = state()[key] ?? "";
  // A link may ask for a value that no trial has yet, and the menu must still say what is being filtered.
  const listed = !chosen || options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const onchange = (event) => adjust({ [key]: event.target.value, rows: null });
  const items = listed.map(([value, text]) => html("option", { value, selected: value === chosen }, text));
  return html("select", { id: `choose-${key}`, "aria-label": label, onchange }, items);
}

function search() {
  const changed = (event) => event.isComposing || adjust({ q: event.target.value, rows: null });
  const words = { placeholder: "Filter tasks", "aria-label": "Filter tasks", value: state().q };
  return html("input", { id: "search", type: "search", ...words, oninput: changed, oncompositionend: changed });
}

const contains = (text, query = "") => text.toLowerCase().includes(query.trim().toLowerCase());

// Draws the first of many items, with a button for more.
function paged(items, noun, drawItems) {
  const rows = Math.max(Number(state().rows) || PAGE_SIZE, 1);
  if (!items.length) return nothing(`No ${noun} matches.`);
  const more = html("button", { id: `more-${noun}`, onclick: () => adjust({ rows: rows * 3 }) }, "Show more");
  const rest = caption(`${rows.toLocaleString("en")} of ${count(items.length, noun)} `, more);
  return [drawItems(items.slice(0, rows)), items.length > rows && rest];
}

function variantName({ name, colour }) {
  return html("span.variant", {}, html("i", { style: { background: colour } }), name);
}

const badge = (status) => html(`span.badge.${status}`, {}, `${STATUSES[status] ?? ""} ${status}`.trim());
const handoffBadge = (trial) => trial.trigger && html("span.badge.handoff", {}, "handed off");
