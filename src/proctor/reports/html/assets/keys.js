// The keyboard. Each shortcut works a control that Tab reaches too.

const press = (id) => document.getElementById(id)?.click();

function stepThrough(by) {
  if (viewName() === "trial") return press(by > 0 ? "next" : "previous");
  const stops = all(".open, .grid .mark");
  stops[Math.max(stops.indexOf(document.activeElement) + by, 0)]?.focus();
}

function toggleFolds() {
  const folds = all("main details:not(#more-notes)");
  const open = folds.some((one) => !one.open);
  for (const one of folds) one.open = open;
}

const SHORTCUTS = new Map([
  ["1", ["Overview", () => press("tab-overview")]],
  ["2", ["Trials", () => press("tab-trials")]],
  ["3", ["Tables", () => press("tab-tables")]],
  ["/", ["Filter tasks", () => document.getElementById("search")?.focus()]],
  ["j", ["Next trial", () => stepThrough(1)]],
  ["k", ["Previous trial", () => stepThrough(-1)]],
  ["c", ["Two trials side by side, or one", () => press("compare")]],
  ["f", ["Next failed call", () => press("failure")]],
  ["e", ["Open or close all folds", toggleFolds]],
  ["Escape", ["Close a trial, or clear the filter box", () => press("back")]],
  ["t", ["Light or dark", () => press("theme")]],
  ["?", ["These keys", () => press("keys")]],
]);

function keysDialog() {
  const listed = [...SHORTCUTS].map(([key, [text]]) => [html("kbd", {}, key), text]);
  const close = html("button", { onclick: () => dialog.close() }, "Close");
  const dialog = html(
    "dialog",
    { "aria-label": "Keys" },
    terms([...listed, [html("kbd", {}, "← ↑ → ↓"), "Move in the grid"]]),
    close,
  );
  return dialog;
}

function gridNeighbour(from, key) {
  const row = from.closest("tr");
  const place = all(".mark", row).indexOf(from);
  const rows = { ArrowUp: row.previousElementSibling, ArrowDown: row.nextElementSibling };
  if (key in rows) return rows[key] && (all(".mark", rows[key])[place] ?? all(".mark", rows[key]).at(-1));
  return all(".mark", row)[place + (key === "ArrowRight" ? 1 : -1)];
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (target.matches("input") && key === "Escape" && !event.isComposing) {
    // Some browsers would empty the box themselves, and some would not.
    event.preventDefault();
    target.blur();
    adjust({ q: null, rows: null });
  } else if (target.matches("input, select")) {
    if (key === "Escape" || (key === "Enter" && target.matches("input"))) target.blur();
  } else if (key.startsWith("Arrow") && target.matches(".grid .mark")) {
    event.preventDefault();
    gridNeighbour(target, key)?.focus();
  } else if (SHORTCUTS.has(key)) {
    event.preventDefault();
    SHORTCUTS.get(key)[1]();
  }
}
