// The filters and the paging of a list.

const PAGE_SIZE = 200;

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
